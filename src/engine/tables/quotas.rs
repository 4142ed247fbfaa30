//! `quota.<sink>.<topic>`: the runs that a receiver was lately told of.

use std::sync::Arc;

use super::Sink;
use super::documents::{Document, Documents};
use crate::api::Error;
use crate::engine::model::quota::{Grant, Quota, Topic};
use crate::engine::model::{Run, Time};

pub(super) const PREFIX: &str = "quota.";

impl Document for Quota {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Quotas(pub(super) Arc<Documents>);

impl Quotas {
    pub async fn take(&self, sink: Sink<'_>, topic: Topic, run: &Run, now: Time) -> Result<Grant, Error> {
        let take = |quota: &mut Option<Quota>| quota.get_or_insert_default().take(run, now);
        match self.0.update(&format!("{PREFIX}{sink}.{topic}"), take).await {
            // Too many notifications are better than none.
            Err(Error::Unreadable(_)) => Ok(Grant::Granted),
            grant => grant,
        }
    }
}
