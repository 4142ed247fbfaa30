//! `join.<fingerprint>`: the unfinished run that an equal request joins.

use std::sync::Arc;

use super::documents::{Document, Documents, unless_unreadable};
use crate::api::Error;
use crate::engine::model::RunId;

pub(super) const PREFIX: &str = "join.";

#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct Join(RunId);

impl Document for Join {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Joins(pub(super) Arc<Documents>);

impl Joins {
    /// Names `id`, unless another run than `stale` is named already. Returns the run that is named.
    pub async fn claim(&self, fingerprint: &str, id: &RunId, stale: Option<&RunId>) -> Result<RunId, Error> {
        let claim = |join: &mut Option<Join>| {
            join.take_if(|Join(named)| Some(&*named) == stale);
            join.get_or_insert_with(|| Join(id.clone())).0.clone()
        };
        self.0.update(&format!("{PREFIX}{fingerprint}"), claim).await
    }

    /// Does nothing if another run is named by now.
    pub async fn release(&self, fingerprint: &str, id: &RunId) -> Result<(), Error> {
        let release = |join: &mut Option<Join>| drop(join.take_if(|Join(named)| named == id));
        unless_unreadable(self.0.update(&format!("{PREFIX}{fingerprint}"), release).await)
    }
}
