//! What is stored of each schedule. The runs are the truth about its ticks; this says where to go on.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{Engine, key};
use crate::api::{Error, Run, ScheduleStatus};

const MOST_SCHEDULES: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScheduleRecord {
    /// The times and pool for which `handled` holds. None while the schedule is not in the config.
    pub definition: Option<String>,
    /// Every tick up to here has its run.
    pub handled: DateTime<Utc>,
    pub last_run_id: Option<String>,
    /// The run of the last tick that was neither missed nor left out.
    pub last_rollout_id: Option<String>,
    pub last_success: Option<DateTime<Utc>>,
    pub missed: u64,
}

impl ScheduleRecord {
    pub fn note_outcome(&mut self, rollout: Option<&Run>) {
        let success = rollout.filter(|run| run.state.is_good()).and_then(|run| run.finished_at);
        self.last_success = self.last_success.max(success);
    }
}

impl Engine {
    /// Gives the record as changed. `change` may be called again, also on its own work.
    pub async fn update_schedule(
        &self,
        name: &str,
        mut change: impl FnMut(&mut ScheduleRecord),
    ) -> Result<ScheduleRecord, Error> {
        let change = |doc: &mut Option<ScheduleRecord>| {
            let record = doc.get_or_insert_default();
            change(record);
            record.clone()
        };
        self.documents().update(&key::schedule(name), change).await
    }

    pub async fn last_rollout(&self, schedule: &ScheduleRecord) -> Result<Option<Run>, Error> {
        let Some(id) = &schedule.last_rollout_id else { return Ok(None) };
        Ok(self.find_record(id).await?.map(|record| record.view(None, false)))
    }

    /// So that one which comes back does not catch up on the time that it was away.
    pub async fn retire_removed_schedules(&self) -> Result<(), Error> {
        for (key, _) in self.documents().scan::<ScheduleRecord>(key::SCHEDULES, None, MOST_SCHEDULES).await? {
            let name = &key[key::SCHEDULES.len()..];
            if self.config().schedules.iter().all(|schedule| schedule.name != name) {
                self.update_schedule(name, |record| record.definition = None).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn schedule_statuses(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let mut statuses = Vec::new();
        for schedule in &self.config().schedules {
            let cron = &schedule.cron;
            let mut record: ScheduleRecord =
                self.documents().get(&key::schedule(&schedule.name)).await?.unwrap_or_default();
            record.note_outcome(self.last_rollout(&record).await?.as_ref());
            statuses.push(ScheduleStatus {
                name: schedule.name.clone(),
                pool: schedule.pool.clone(),
                action: schedule.action.clone(),
                cron: cron.as_str().to_owned(),
                timezone: cron.timezone().to_string(),
                next: cron.times_after(self.now()).take(5).collect(),
                last_run_id: record.last_run_id,
                last_success: record.last_success,
                missed: record.missed,
            });
        }
        Ok(statuses)
    }
}
