//! What a notification about an alert means: which firing it belongs to, and which run may stop.

use std::sync::Arc;

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::control::Controls;
use crate::engine::model::Time;
use crate::engine::model::alert::{AlertId, AlertRecord, Firing};
use crate::engine::model::run::{Event, Withdrawal};
use crate::engine::tables::{Alerts, Runs};

pub struct AlertNews {
    pub alerts: Alerts,
    pub runs: Runs,
    pub controls: Arc<Controls>,
    pub clock: Clock,
}

impl AlertNews {
    /// The firing that the notification belongs to. None if that has resolved.
    pub async fn fires(&self, alert: AlertId, starts_at: Time) -> Result<Option<Firing>, Error> {
        let now = self.clock.now();
        let started_at = self.alerts.update(&alert, starts_at, now, |record| record.fire(starts_at, now)).await?;
        Ok(started_at.map(|started_at| Firing { alert, started_at }))
    }

    /// The record is written first. A run that is being stored meanwhile is not found here, but its driver reads the record.
    pub async fn resolved(&self, alert: AlertId, starts_at: Time, ends_at: Option<Time>) -> Result<(), Error> {
        let now = self.clock.now();
        let resolve = |record: &mut AlertRecord| {
            record.resolve(starts_at, ends_at, now);
            Some(record.started_at).filter(|started_at| record.has_resolved(*started_at))
        };
        match self.alerts.update(&alert, starts_at, now, resolve).await? {
            Some(started_at) => self.withdraw(Firing { alert, started_at }, Withdrawal::Resolved).await,
            None => Ok(()),
        }
    }

    /// An alert that has no run yet is not recorded, so that it gets one when the monitoring has its data again.
    pub async fn lacks_data(&self, alert: AlertId) -> Result<(), Error> {
        match self.alerts.latest_start(&alert).await? {
            Some(started_at) => self.withdraw(Firing { alert, started_at }, Withdrawal::MonitoringBroken).await,
            None => Ok(()),
        }
    }

    async fn withdraw(&self, firing: Firing, why: Withdrawal) -> Result<(), Error> {
        let Some(run) = self.runs.find(&firing.run_id()).await?.filter(|run| !run.has_ended()) else { return Ok(()) };
        let event = Event::Withdraw { firing, why };
        self.runs.update(&run.id, |run| run.apply(event.clone(), self.clock.now())).await?.ok();
        self.controls.nudge(&run.id).await
    }
}
