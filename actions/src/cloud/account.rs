use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::reader::successful;
use super::{Classify, Cloud, CloudError, CloudKind, Selector, Server, Write, vultr};
use crate::input::{InputError, quote};
use crate::run::Retry;
use crate::{Reply, Transport};

/// How long a look-up outside a run waits out a rate limit.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(120);

/// Where an account acts, on clouds whose credential does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    pub project_id: Option<String>,
    pub region: Option<String>,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct LookupError {
    pub message: String,
    /// The cloud said no, as opposed to not answering.
    pub is_final: bool,
}

impl From<CloudError> for LookupError {
    fn from(error: CloudError) -> Self {
        Self { is_final: error.is_final(), message: error.to_string() }
    }
}

/// A named credential for one cloud. Clones share one watcher and one request budget.
#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub kind: CloudKind,
    pub(crate) cloud: Arc<Cloud>,
    classify: Classify,
    unsent_writes: Arc<Semaphore>,
    transport: Arc<dyn Transport>,
}

impl Account {
    pub fn new(name: &str, kind: CloudKind, scope: &Scope, transport: Arc<dyn Transport>) -> Self {
        let (cloud, classify) = Cloud::connect(kind, transport.clone(), scope);
        let unsent = if kind == CloudKind::Vultr { vultr::MOST_UNSENT_WRITES } else { Semaphore::MAX_PERMITS };
        let unsent_writes = Arc::new(Semaphore::new(unsent));
        Self { name: name.to_owned(), kind, cloud: Arc::new(cloud), classify, unsent_writes, transport }
    }

    /// One server has one id, so that two spellings cannot take two locks.
    pub fn canonical_id(&self, id: &str) -> Result<String, InputError> {
        self.cloud.servers().canonical_id(id).map_err(|form| {
            let (id, cloud) = (quote(id), self.kind.title());
            InputError::new(format!("{id} is not a {cloud} server id, which is {form}; for a name, use `server_name`"))
        })
    }

    /// `id` is canonical.
    pub async fn server(&self, id: &str) -> Result<Option<Server>, LookupError> {
        retried(|| self.cloud.servers().get(id)).await
    }

    /// In the order of their names. The cloud's own filter is not trusted.
    pub async fn select(&self, selector: &Selector) -> Result<Vec<Server>, LookupError> {
        let mut servers = retried(|| self.cloud.servers().select(selector)).await?;
        servers.retain(|server| selector.matches(server));
        servers.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        // A server can show on two pages when the list shifts between them.
        servers.dedup_by(|a, b| a.id == b.id);
        Ok(servers)
    }

    /// Tries the credential, once.
    pub async fn ping(&self) -> Result<(), LookupError> {
        Ok(self.cloud.servers().ping().await?)
    }

    pub(crate) fn no_such_server(&self, id: &str) -> CloudError {
        let name = &self.name;
        CloudError::NotFound(format!("account {name} has no server {id}; check the id, and the credential's project"))
    }

    pub(crate) fn scarcity(&self) -> f64 {
        self.transport.scarcity()
    }

    /// Held from before a write is reserved until it is sent. The budget counts a write when it is reserved, so those
    /// that then wait for one merged reading would go out together, on top of the allowance.
    pub(crate) async fn turn_to_write(&self) -> Option<SemaphorePermit<'_>> {
        self.unsent_writes.acquire().await.ok()
    }

    pub(crate) async fn reserve_write(&self) -> Result<(), CloudError> {
        Ok(self.transport.reserve(true).await?)
    }

    /// For durable steps only. Handlers and cloud modules never see an `Account`.
    pub(crate) async fn write(&self, write: &Write) -> Result<Reply, CloudError> {
        successful(self.transport.send(write.0.clone()).await?, self.classify)
    }
}

async fn retried<T, F: Future<Output = Result<T, CloudError>>>(read: impl Fn() -> F) -> Result<T, LookupError> {
    let mut retry = Retry::new(LOOKUP_PATIENCE, false);
    loop {
        let error = match read().await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if !retry.pause_after(&error).await {
            return Err(error.into());
        }
    }
}
