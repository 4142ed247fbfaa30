//! One client per account, so that all of its runs share a watcher and a budget.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};

use rekindle_actions::{Account, Scope};

use super::record::Order;
use super::{Engine, locked};
use crate::api::{AccountStatus, Error};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::transport::{CloudTransport, Wire};

pub struct Accounts {
    wire: Arc<dyn Wire>,
    daemons: Arc<AtomicUsize>,
    metrics: Metrics,
    clients: Mutex<BTreeMap<String, (Account, Arc<CloudTransport>)>>,
}

impl Accounts {
    pub fn new(wire: Arc<dyn Wire>, daemons: Arc<AtomicUsize>, metrics: Metrics) -> Self {
        Self { wire, daemons, metrics, clients: Mutex::default() }
    }

    pub fn configure(&self, config: &Config) {
        let mut clients = locked(&self.clients);
        clients
            .retain(|name, (_, transport)| config.accounts.get(name).is_some_and(|account| transport.serves(account)));
        for (name, account) in &config.accounts {
            if clients.contains_key(name) {
                continue;
            }
            let (wire, daemons, metrics) = (self.wire.clone(), self.daemons.clone(), self.metrics.clone());
            let transport = Arc::new(CloudTransport::new(name, account.clone(), wire, daemons, metrics));
            let scope = Scope { project_id: account.project_id.clone(), region: account.region.clone() };
            clients.insert(name.clone(), (Account::new(name, account.cloud, &scope, transport.clone()), transport));
        }
    }

    pub fn statuses(&self) -> Vec<AccountStatus> {
        let status = |(account, transport): &(Account, Arc<CloudTransport>)| AccountStatus {
            name: account.name.clone(),
            cloud: account.kind,
            allowance: transport.allowance(),
        };
        locked(&self.clients).values().map(status).collect()
    }
}

impl Engine {
    /// The account of this name, or the only one.
    pub(super) fn account(&self, name: Option<&str>) -> Result<Account, Error> {
        let clients = locked(&self.0.accounts.clients);
        let found = match name {
            Some(name) => clients.get(name),
            None => clients.values().next().filter(|_| clients.len() == 1),
        };
        found.map(|(account, _)| account.clone()).ok_or_else(|| {
            let names = clients.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Error::Invalid(match name {
                _ if clients.is_empty() => "there is no cloud account; set HCLOUD_TOKEN, LATITUDESH_AUTH_TOKEN, \
                    VULTR_API_KEY or STACKIT_SERVICE_ACCOUNT_KEY_PATH, or add [accounts] to the config file"
                    .into(),
                Some(name) => format!("there is no account {name:?}; choose one of {names}"),
                None => format!("there are several accounts; choose one of {names} with `account`"),
            })
        })
    }

    /// The account that a stored run began with.
    pub(super) fn account_of(&self, order: &Order) -> Result<Account, Error> {
        let Order { account: name, cloud, endpoint, .. } = order;
        match self.config().accounts.get(name) {
            Some(account) if account.cloud == *cloud && account.endpoint == *endpoint => self.account(Some(name)),
            _ => Err(Error::Conflict(format!(
                "the run needs the account {name} at {endpoint}, which is not configured here; set that up, or end the \
                 run with `rekindle runs cancel` or `rekindle runs resolve --abandon`"
            ))),
        }
    }

    /// Tries the account's credential with one read.
    pub async fn check_account(&self, name: &str) -> Result<(), Error> {
        Ok(self.account(Some(name))?.ping().await?)
    }
}
