//! Which notifications are about the same firing of an alert.
//!
//! An alert's fingerprint stays the same for as long as its labels do. Its start does not: Alertmanager gives the
//! earliest start among its senders, and forgets it when it restarts. So a firing is named by the start that was heard
//! first, and lasts until the alert resolves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Time, age};
use crate::api::Trigger;

/// An alert that begins this long after it was last heard of fires anew, although nobody said that it had resolved.
/// Alertmanager repeats a firing alert every four hours by default.
const LONGEST_SILENCE: Duration = Duration::from_hours(6);
/// By this much, the sender of a resolution may be behind the one that reported the start.
const CLOCKS_DIFFER: Duration = Duration::from_mins(1);
/// A notification is retried for this long, by default. An alert that fires later than that after it resolved has come
/// back: Alertmanager lets an alert lapse while it cannot hear Prometheus, which then sends the same start again.
const LONGEST_DELAY: Duration = Duration::from_mins(5);
const INSTANT: Duration = Duration::from_millis(1);

/// An alert as one rule knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AlertId {
    pub rule: String,
    pub fingerprint: String,
}

/// The time from an alert's start until it resolves. It gets one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firing {
    pub alert: AlertId,
    pub started_at: Time,
    /// Set if the alert had resolved then, and has come back without a new start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub returned_after: Option<Time>,
}

impl Firing {
    pub fn of(trigger: &Trigger) -> Option<Self> {
        let (rule, alert) = (trigger.name.clone()?, trigger.alert.as_ref()?);
        let id = AlertId { rule, fingerprint: alert.fingerprint.clone() };
        Some(Self { alert: id, started_at: alert.started_at, returned_after: alert.returned_after })
    }

    /// Tells the firings of one alert apart, and orders them.
    pub fn counts_from(&self) -> Time {
        self.returned_after.unwrap_or(self.started_at)
    }

    /// The idempotency key of its run. Users' stores hold runs under it, so its form never changes.
    pub fn key(&self) -> String {
        format!("{}:{}@{}", self.alert.rule, self.alert.fingerprint, self.counts_from().timestamp_millis())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertRecord {
    pub latest: Firing,
    /// When it was last heard to fire.
    pub heard_at: Time,
    resolution: Option<Resolution>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Resolution {
    /// Whatever began before this has resolved.
    ends_at: Time,
    heard_at: Time,
}

impl AlertRecord {
    pub fn new(alert: AlertId, started_at: Time, now: Time) -> Self {
        Self { latest: Firing { alert, started_at, returned_after: None }, heard_at: now, resolution: None }
    }

    pub fn has_resolved(&self, firing: &Firing) -> bool {
        self.resolution_of(firing.counts_from()).is_some()
    }

    fn resolution_of(&self, start: Time) -> Option<Resolution> {
        self.resolution.filter(|resolution| start < resolution.ends_at)
    }

    /// Gives the firing that the notification belongs to. None for a late notification of one that has resolved.
    pub fn fire(&mut self, starts_at: Time, now: Time) -> Option<Firing> {
        if self.has_resolved(&self.latest) || age(self.heard_at, starts_at) > LONGEST_SILENCE {
            let resolution = self.resolution_of(starts_at);
            if resolution.is_some_and(|resolution| age(resolution.heard_at, now) < LONGEST_DELAY) {
                return None;
            }
            // The end may lie in the future, if a start did.
            let returned_after = resolution.map(|resolution| resolution.ends_at.min(resolution.heard_at + INSTANT));
            if let (Some(resolution), Some(ends_at)) = (&mut self.resolution, returned_after) {
                resolution.ends_at = ends_at;
            }
            self.latest = Firing { alert: self.latest.alert.clone(), started_at: starts_at, returned_after };
        }
        self.heard_at = now;
        Some(self.latest.clone())
    }

    /// A late notification about an earlier firing leaves the present one alone.
    pub fn resolve(&mut self, starts_at: Time, ends_at: Option<Time>, now: Time) {
        let (is_known, present) = (self.resolution_of(starts_at).is_some(), self.latest.counts_from());
        let is_about_earlier_firing = match ends_at {
            Some(ends_at) if is_known => ends_at <= present,
            Some(ends_at) => ends_at + CLOCKS_DIFFER <= present,
            None => is_known && self.latest.returned_after.is_none(),
        };
        if !is_about_earlier_firing {
            // An end in the future would hide the next firing.
            let ends_at = ends_at.map_or(starts_at, |ends_at| ends_at.min(now)).max(starts_at.max(present) + INSTANT);
            let ends_at = self.resolution.map_or(ends_at, |earlier| earlier.ends_at.max(ends_at));
            self.resolution = Some(Resolution { ends_at, heard_at: now });
        }
    }
}
