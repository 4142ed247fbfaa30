//! Reading one kind of resource. Lists have no pages, so one request serves any number of runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde::de::DeserializeOwned;

use super::wire::List;
use crate::cloud::{Cadence, Merged, Reader};
use crate::model::CloudError;
use crate::model::url_text::segment;
use crate::run::Due;

pub(super) struct Collection<T> {
    by_id: Merged<String, T>,
    whole: Merged<(), Arc<Vec<T>>>,
}

impl<T: DeserializeOwned + Clone + Send + Sync + 'static> Collection<T> {
    pub(super) fn new(reader: &Reader, path: String, query: &'static str, id_of: fn(&T) -> &String) -> Self {
        let list = format!("{path}{query}");
        let whole = Merged::new(reader, Cadence::AS_ASKED, move |reader, _| {
            let list = list.clone();
            async move { Ok(HashMap::from([((), Arc::new(reader.get::<List<T>>(&list).await?.items))])) }
        });
        let cadence =
            Cadence { least: |watched| Duration::from_millis(if watched > 2 { 500 } else { 50 }), fleet: |_| None };
        let by_id = Merged::new(reader, cadence, move |reader, ids| fetch(reader, path.clone(), query, id_of, ids));
        Self { by_id, whole }
    }

    pub(super) async fn get(&self, id: &str) -> Result<Option<T>, CloudError> {
        self.by_id.get(id.to_owned()).await
    }

    pub(super) async fn poll(&self, id: &str, due: Due) -> Result<Option<T>, CloudError> {
        self.by_id.poll(id.to_owned(), due).await
    }

    pub(super) async fn all(&self) -> Result<Arc<Vec<T>>, CloudError> {
        Ok(self.whole.get(()).await?.unwrap_or_default())
    }
}

async fn fetch<T: DeserializeOwned>(
    reader: Reader,
    path: String,
    query: &'static str,
    id_of: fn(&T) -> &String,
    ids: Vec<String>,
) -> Result<HashMap<String, T>, CloudError> {
    let keyed = |item: T| (id_of(&item).clone(), item);
    let list = format!("{path}{query}");
    let listed = || async { Ok(reader.get::<List<T>>(&list).await?.items.into_iter().map(keyed).collect()) };
    let mut found: HashMap<_, _> = if ids.len() > 1 { listed().await? } else { HashMap::new() };
    // What the list lacks is asked for by its id, since a list may lag.
    let paths: Vec<_> =
        ids.iter().filter(|id| !found.contains_key(*id)).map(|id| format!("{path}/{}{query}", segment(id))).collect();
    match try_join_all(paths.iter().map(|path| reader.find::<T>(path))).await {
        // What was deleted may answer 403, which alone proves nothing. A list that may be read settles it.
        Err(CloudError::Forbidden(_)) => return listed().await,
        singles => found.extend(singles?.into_iter().flatten().map(keyed)),
    }
    Ok(found)
}
