//! Which notifications are about the same firing of an alert.
//!
//! An alert's fingerprint stays the same for as long as its labels do. Its start does not: Alertmanager gives the
//! earliest start among its senders, and forgets it when it restarts. So a firing is named by the start that was heard
//! first, and lasts until the alert resolves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{RunId, Time, age};
use crate::api::Trigger;

/// An alert that begins this long after it was last heard of fires anew, although nobody said that it had resolved.
/// Alertmanager repeats a firing alert every four hours by default.
const LONGEST_SILENCE: Duration = Duration::from_hours(6);
/// By this much, the sender of a resolution may be behind the one that reported the start.
const CLOCKS_DIFFER: Duration = Duration::from_mins(1);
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
}

impl Firing {
    pub fn of(trigger: &Trigger) -> Option<Self> {
        let (rule, alert) = (trigger.name.clone()?, trigger.alert.as_ref()?);
        Some(Self { alert: AlertId { rule, fingerprint: alert.fingerprint.clone() }, started_at: alert.started_at })
    }

    /// The idempotency key of its run. Users' stores hold runs under it, so its form never changes.
    pub fn key(&self) -> String {
        format!("{}:{}@{}", self.alert.rule, self.alert.fingerprint, self.started_at.timestamp_millis())
    }

    pub fn run_id(&self) -> RunId {
        RunId::of_key(&self.key())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertRecord {
    /// Of the latest firing.
    pub started_at: Time,
    /// When it was last heard to fire.
    pub heard_at: Time,
    /// Whatever began before this has resolved.
    resolved_before: Option<Time>,
}

impl AlertRecord {
    pub fn new(started_at: Time, now: Time) -> Self {
        Self { started_at, heard_at: now, resolved_before: None }
    }

    pub fn has_resolved(&self, started_at: Time) -> bool {
        self.resolved_before.is_some_and(|limit| started_at < limit)
    }

    /// Gives the start that names the firing. None for a late notification of one that has resolved.
    pub fn fire(&mut self, starts_at: Time, now: Time) -> Option<Time> {
        if self.has_resolved(starts_at) {
            return None;
        }
        if self.has_resolved(self.started_at) || age(self.heard_at, starts_at) > LONGEST_SILENCE {
            self.started_at = starts_at;
        }
        self.heard_at = now;
        Some(self.started_at)
    }

    /// A late notification about an earlier firing leaves the present one alone.
    pub fn resolve(&mut self, starts_at: Time, ends_at: Option<Time>, now: Time) {
        let is_known = self.has_resolved(starts_at);
        let is_about_earlier_firing = match ends_at {
            Some(ends_at) if is_known => ends_at <= self.started_at,
            Some(ends_at) => ends_at + CLOCKS_DIFFER <= self.started_at,
            None => is_known,
        };
        if !is_about_earlier_firing {
            // An end in the future would hide the next firing.
            let ends_at = ends_at.map(|ends_at| ends_at.min(now));
            let after_every_start = starts_at.max(self.started_at) + INSTANT;
            self.resolved_before = self.resolved_before.max(ends_at).max(Some(after_every_start));
        }
    }
}
