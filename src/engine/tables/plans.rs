//! `plan.<rollout>.<number>`: what a rollout's check found for each member. It lies apart from the rollout, whose record
//! is written often, and in parts that fit a NATS message.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Expiry;
use super::documents::{Document, Documents, unless_unreadable};
use crate::api::Error;
use crate::engine::model::change::Change;
use crate::engine::model::{Run, RunId, Time};

pub(super) const PREFIX: &str = "plan.";
const SERVERS_IN_A_PART: usize = 100;

/// By server id.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Part(BTreeMap<String, Change>);

impl Document for Part {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Plans(pub(super) Arc<Documents>);

fn key(rollout: &RunId, number: usize) -> String {
    format!("{PREFIX}{rollout}.{number}")
}

impl Plans {
    /// Replaces what an earlier check of the same rollout wrote.
    pub async fn store(&self, rollout: &RunId, changes: &[(String, Change)], until: Time) -> Result<(), Error> {
        for (number, changes) in changes.chunks(SERVERS_IN_A_PART).enumerate() {
            let key = key(rollout, number);
            Expiry(self.0.clone()).add(until, key.clone()).await?;
            self.0.replace(&key, &Part(changes.iter().cloned().collect())).await?;
        }
        Ok(())
    }

    /// Empty for a rollout that an earlier release checked.
    pub async fn get(&self, rollout: &Run) -> Result<BTreeMap<String, Change>, Error> {
        let mut changes = BTreeMap::new();
        for number in 0..rollout.members().len().div_ceil(SERVERS_IN_A_PART) {
            let part = unless_unreadable(self.0.get::<Part>(&key(&rollout.id, number)).await)?;
            changes.extend(part.unwrap_or_default().0);
        }
        Ok(changes)
    }
}
