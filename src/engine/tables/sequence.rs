//! `sequence`: puts requests in one order, whatever the clocks of the processes that take them say.

use std::sync::Arc;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::documents::{Batched, Document, Documents};
use crate::api::Error;
use crate::engine::model::Time;

pub(super) const KEY: &str = "sequence";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Latest(Time);

impl Document for Latest {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Sequence(Arc<Batched<Latest>>);

impl Sequence {
    pub(super) fn new(documents: Arc<Documents>) -> Self {
        Self(Arc::new(Batched::new(documents, KEY.into())))
    }

    /// Later than every earlier answer, to any process. It is a time and not a count so that it compares with the
    /// runs of earlier releases, which have only their clock's, and so that losing the document costs little.
    pub async fn next(&self, now: Time) -> Result<Time, Error> {
        let next = |Latest(latest): &mut Latest| {
            *latest = now.max(*latest + TimeDelta::microseconds(1));
            *latest
        };
        match self.0.update(next).await {
            Err(Error::Unreadable(_)) => Ok(now),
            next => next,
        }
    }
}
