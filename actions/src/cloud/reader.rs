//! The only client that cloud modules hold. It can only GET: a write is a value, which a durable step sends.

use std::sync::Arc;

use http::Method;
use serde::de::DeserializeOwned;

use crate::model::CloudError;
use crate::ports::{Call, Transport};
use crate::run::{Classify, check_path, successful};
use crate::user_data::Redactor;

#[derive(Clone)]
pub(crate) struct Reader {
    transport: Arc<dyn Transport>,
    classify: Classify,
}

impl Reader {
    pub(crate) fn new(transport: Arc<dyn Transport>, classify: Classify) -> Self {
        Self { transport, classify }
    }

    /// One attempt; the step around it retries.
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, CloudError> {
        check_path(path)?;
        self.transport.reserve(false).await?;
        let reply = self.transport.send(Call { method: Method::GET, path: path.to_owned(), body: None }).await?;
        // Runs share a read, and it carries none of their secrets.
        let reply = successful(reply, self.classify, &Redactor::default())?;
        // A serde message may quote the body, which can hold user data.
        serde_json::from_slice(&reply.body).map_err(|error| {
            let resource = path.split('?').next().unwrap_or(path);
            CloudError::Unclear(format!("the reply to GET {resource} is unreadable at column {}", error.column()))
        })
    }

    /// Like [`Self::get`], with `None` for something that does not exist.
    pub(crate) async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, CloudError> {
        match self.get(path).await {
            Err(CloudError::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    pub(super) fn scarcity(&self) -> f64 {
        self.transport.scarcity()
    }
}

/// `path?name=value&…`, with the values encoded.
pub(crate) fn query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}
