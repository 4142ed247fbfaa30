//! Which processes live, and what a daemon does about each unfinished run.
//!
//! Taking a live owner for dead is safe: its next write to the run fails, and without that write it sends nothing.

use std::time::Duration;

use super::RunId;
use crate::api::State;

/// A submitter that has not written its run by then never will, and no two working clocks differ by as much.
pub const LONG_AGO: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    /// Its heartbeat looks old, but that may be its clock, or an outage that has only just ended.
    Unsure,
    Gone,
}

/// What this process has seen of another one's heartbeat.
pub struct Pulse {
    /// By this process's own steady clock, since it first saw the present heartbeat.
    pub unchanged_for: Duration,
    /// Whether it saw an earlier heartbeat too.
    pub has_changed: bool,
    /// By the time in the heartbeat, which the other process's clock gave.
    pub stated_age: Duration,
}

impl Pulse {
    /// With `same_clock`, both processes run on one machine.
    pub fn liveness(&self, longest_silence: Duration, same_clock: bool) -> Liveness {
        let looks_old = self.stated_age >= longest_silence;
        if self.unchanged_for >= longest_silence || (looks_old && same_clock) {
            Liveness::Gone
        } else if self.has_changed || !looks_old {
            Liveness::Alive
        } else if self.stated_age > LONG_AGO {
            Liveness::Gone
        } else {
            Liveness::Unsure
        }
    }
}

/// Whether a run is there for the taking. `owner` is None if it has none.
pub fn is_orphan(state: State, owner: Option<Liveness>) -> bool {
    match owner {
        Some(liveness) => liveness == Liveness::Gone,
        // Such a run waits for a person, not for a process.
        None => state != State::NeedsAttention,
    }
}

/// What stands behind an entry in the index of open runs.
#[derive(Clone, Copy, Debug)]
pub enum Found {
    Run { state: State, owner: Option<Liveness>, can_drive: bool },
    Missing { listed_for: Duration },
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    Adopt,
    /// An orphan whose account, pool or key this process lacks.
    ReportStranded,
    /// Removes what a submitter wrote before it died.
    RemoveLeftovers,
}

/// Keeps the order of `open`. A run that cannot be read is left alone, with its lock and its slot.
pub fn plan<'a>(open: impl IntoIterator<Item = (&'a RunId, Found)>) -> Vec<(RunId, Recovery)> {
    let recovery = |found| match found {
        Found::Run { state, owner, .. } if !is_orphan(state, owner) => None,
        Found::Run { can_drive: true, .. } => Some(Recovery::Adopt),
        Found::Run { can_drive: false, .. } => Some(Recovery::ReportStranded),
        Found::Missing { listed_for } => (listed_for > LONG_AGO).then_some(Recovery::RemoveLeftovers),
        Found::Unreadable => None,
    };
    open.into_iter().filter_map(|(id, found)| recovery(found).map(|recovery| (id.clone(), recovery))).collect()
}
