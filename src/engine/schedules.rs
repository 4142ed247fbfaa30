//! What is stored of each schedule.

use super::Engine;
use crate::api::{Error, ScheduleStatus};

impl Engine {
    pub(super) async fn schedule_statuses(&self) -> Result<Vec<ScheduleStatus>, Error> {
        let status = |schedule: &crate::config::Schedule| ScheduleStatus {
            name: schedule.name.clone(),
            pool: schedule.pool.clone(),
            action: schedule.action.clone(),
            cron: schedule.cron.as_str().to_owned(),
            timezone: schedule.cron.timezone().to_string(),
            next: std::iter::successors(schedule.cron.next_after(self.now()), |time| schedule.cron.next_after(*time))
                .take(5)
                .collect(),
            last_run_id: None,
            last_success: None,
            missed: 0,
        };
        Ok(self.config().schedules.iter().map(status).collect())
    }
}
