//! Reading one kind of resource. Lists have no pages, so one request serves any number of runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::wire::List;
use crate::cloud::{Cadence, Merged, Reader};
use crate::model::CloudError;
use crate::model::url_text::segment;
use crate::run::Due;

pub(super) struct Collection<T> {
    by_id: Merged<String, T>,
    source: Arc<Source<T>>,
}

struct Source<T> {
    path: String,
    query: &'static str,
    id_of: fn(&T) -> &String,
    whole: Merged<(), Arc<Vec<T>>>,
}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Collection<T> {
    pub(super) fn new(reader: &Reader, path: String, query: &'static str, id_of: fn(&T) -> &String) -> Self {
        let list = format!("{path}{query}");
        let whole = Merged::one_by_one(reader, move |reader, ()| {
            let list = list.clone();
            async move { Ok(Some(Arc::new(reader.get::<List<T>>(&list).await?.items))) }
        });
        let source = Arc::new(Source { path, query, id_of, whole });
        let cadence =
            Cadence { least: |watched| Duration::from_millis(if watched > 2 { 500 } else { 50 }), fleet: |_| None };
        let (for_many, for_one) = (source.clone(), source.clone());
        let many = move |reader, ids| for_many.clone().read_list(reader, ids);
        let one = move |reader, id| for_one.clone().read(reader, id);
        Self { by_id: Merged::with_fallback(reader, cadence, many, one), source }
    }

    pub(super) async fn get(&self, id: &str) -> Result<Option<T>, CloudError> {
        self.by_id.get(id.to_owned()).await
    }

    pub(super) async fn poll(&self, id: &str, due: Due) -> Result<Option<T>, CloudError> {
        self.by_id.poll(id.to_owned(), due).await
    }

    pub(super) async fn all(&self) -> Result<Arc<Vec<T>>, CloudError> {
        self.source.all().await
    }
}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Source<T> {
    async fn all(&self) -> Result<Arc<Vec<T>>, CloudError> {
        Ok(self.whole.get(()).await?.unwrap_or_default())
    }

    async fn read_list(self: Arc<Self>, reader: Reader, ids: Vec<String>) -> Result<HashMap<String, T>, CloudError> {
        if ids.len() < 2 {
            return Ok(HashMap::new());
        }
        let list = reader.get::<List<T>>(&format!("{}{}", self.path, self.query)).await?;
        Ok(list.items.into_iter().map(|item| ((self.id_of)(&item).clone(), item)).collect())
    }

    /// Also for what the list lacks, since a list may lag.
    async fn read(self: Arc<Self>, reader: Reader, id: String) -> Result<Option<T>, CloudError> {
        match reader.find(&format!("{}/{}{}", self.path, segment(&id), self.query)).await {
            // What was deleted may answer 403, which alone proves nothing. A list that may be read settles it.
            Err(CloudError::Forbidden(_)) => {
                Ok(self.all().await?.iter().find(|item| *(self.id_of)(item) == id).cloned())
            }
            found => found,
        }
    }
}
