//! `schedule.<name>`: where a schedule goes on. The runs are the truth about its ticks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents};
use crate::api::{self, Error};
use crate::engine::model::Time;

pub(super) const PREFIX: &str = "schedule.";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// The times and pool for which `handled` holds. None while the schedule is not in the config.
    pub definition: Option<String>,
    /// Every tick up to here has its run.
    pub handled: Time,
    pub last_run_id: Option<String>,
    /// The run of the last tick that was neither missed nor left out.
    pub last_rollout_id: Option<String>,
    pub last_success: Option<Time>,
    pub missed: u64,
}

impl Document for ScheduleRecord {
    const FORMAT: u32 = 1;
}

impl ScheduleRecord {
    pub fn note_outcome(&mut self, rollout: Option<&api::Run>) {
        let were_all_busy = |run: &api::Run| !run.members.is_empty() && run.members.iter().all(|member| member.busy);
        let never_began = |run: &api::Run| run.window_closed && !run.members.iter().any(api::Member::is_done);
        let success = rollout.filter(|run| run.state.is_good() && !were_all_busy(run) && !never_began(run));
        let success = success.and_then(|run| run.finished_at);
        self.last_success = self.last_success.max(success);
    }
}

#[derive(Clone)]
pub struct Schedules(pub(super) Arc<Documents>);

impl Schedules {
    pub async fn get(&self, name: &str) -> Result<ScheduleRecord, Error> {
        Ok(self.0.get(&format!("{PREFIX}{name}")).await?.unwrap_or_default())
    }

    /// Gives the record as changed. `change` may be called again, also on its own work.
    pub async fn update(
        &self,
        name: &str,
        mut change: impl FnMut(&mut ScheduleRecord),
    ) -> Result<ScheduleRecord, Error> {
        let change = |doc: &mut Option<ScheduleRecord>| {
            let record = doc.get_or_insert_default();
            change(record);
            record.clone()
        };
        self.0.update(&format!("{PREFIX}{name}"), change).await
    }

    pub async fn names(&self) -> Result<Vec<String>, Error> {
        let page = self.0.scan::<ScheduleRecord>(PREFIX, None, usize::MAX).await?;
        Ok(page.readable().map(|(key, _)| key[PREFIX.len()..].to_owned()).collect())
    }
}
