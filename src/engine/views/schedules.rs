//! Each schedule's next ticks and last outcome.

use crate::api::{self, Error, ScheduleStatus};
use crate::clock::Clock;
use crate::engine::live_config::LiveConfig;
use crate::engine::tables::{Runs, ScheduleRecord, Schedules, unless_unreadable};

pub struct ScheduleViews {
    pub schedules: Schedules,
    pub runs: Runs,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl ScheduleViews {
    pub async fn all(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let mut statuses = Vec::new();
        for schedule in &self.config.get().schedules {
            let cron = &schedule.cron;
            let mut record = unless_unreadable(self.schedules.get(&schedule.name).await)?;
            record.note_outcome(unless_unreadable(self.last_rollout(&record).await)?.as_ref());
            statuses.push(ScheduleStatus {
                name: schedule.name.clone(),
                pool: schedule.pool.clone(),
                action: schedule.action.clone(),
                cron: cron.as_str().to_owned(),
                timezone: cron.timezone().to_string(),
                next: cron.times_after(self.clock.now()).take(5).collect(),
                last_run_id: record.last_run_id,
                last_success: record.last_success,
                missed: record.missed,
            });
        }
        Ok(statuses)
    }

    pub async fn last_rollout(&self, schedule: &ScheduleRecord) -> Result<Option<api::Run>, Error> {
        let Some(id) = schedule.last_rollout_id.as_deref() else { return Ok(None) };
        Ok(self.runs.find(&id.into()).await?.map(|run| run.view(None, false)))
    }
}
