//! What a notification about an alert means: which firing it belongs to, and which run may stop.

use std::sync::Arc;

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::control::Controls;
use crate::engine::model::alert::{AlertId, AlertRecord, Firing};
use crate::engine::model::run::{Event, Withdrawal};
use crate::engine::model::{RunId, Time};
use crate::engine::tables::{Alerts, Runs};

pub struct AlertNews {
    pub alerts: Alerts,
    pub runs: Runs,
    pub controls: Arc<Controls>,
    pub clock: Clock,
}

impl AlertNews {
    /// The firing that the notification belongs to. None if that has resolved.
    pub async fn fires(&self, alert: &AlertId, starts_at: Time) -> Result<Option<Firing>, Error> {
        let now = self.clock.now();
        self.alerts.update(alert, starts_at, now, |record| record.fire(starts_at, now)).await
    }

    /// The record is written first. A run that is being stored meanwhile is not found here, but its driver reads the record.
    pub async fn resolved(&self, alert: &AlertId, starts_at: Time, ends_at: Option<Time>) -> Result<(), Error> {
        match self.record_resolution(alert, starts_at, ends_at).await? {
            Some(firing) => self.withdraw(firing, Withdrawal::Resolved).await,
            None => Ok(()),
        }
    }

    /// If that stops a run, the firing ends too, so that the alert gets a new run once the monitoring has its data again.
    pub async fn lacks_data(&self, alert: &AlertId) -> Result<(), Error> {
        let Some(firing) = self.alerts.latest_firing(alert).await? else { return Ok(()) };
        // In this order, no driver takes the record for a sign that its server is well.
        self.withdraw(firing.clone(), Withdrawal::MonitoringBroken).await?;
        let run = self.runs.find(&RunId::of_key(&firing.key())).await?;
        if run.is_some_and(|run| run.withdrawal() == Some(Withdrawal::MonitoringBroken)) {
            self.record_resolution(alert, firing.started_at, None).await?;
        }
        Ok(())
    }

    /// Gives the latest firing, if that is now over.
    async fn record_resolution(
        &self,
        alert: &AlertId,
        starts_at: Time,
        ends_at: Option<Time>,
    ) -> Result<Option<Firing>, Error> {
        let now = self.clock.now();
        let resolve = |record: &mut AlertRecord| {
            record.resolve(starts_at, ends_at, now);
            Some(record.latest.clone()).filter(|firing| record.has_resolved(firing))
        };
        self.alerts.update(alert, starts_at, now, resolve).await
    }

    async fn withdraw(&self, firing: Firing, why: Withdrawal) -> Result<(), Error> {
        let Some(run) = self.runs.find(&RunId::of_key(&firing.key())).await?.filter(|run| !run.has_ended()) else {
            return Ok(());
        };
        let event = Event::Withdraw { firing, why };
        self.runs.update(&run.id, |run| run.apply(event.clone(), self.clock.now())).await?.ok();
        self.controls.nudge(&run.id).await
    }
}
