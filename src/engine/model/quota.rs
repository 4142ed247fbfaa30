//! How many refusals and waiting approvals a receiver is told of by default, so that a storm of alerts is no flood.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Run, RunId, Time, age, to_the_second};
use crate::api::State;

const PERIOD: Duration = Duration::from_hours(1);
const MOST_IN_ALL: usize = 10;
const MOST_FOR_ONE_SERVER: usize = 3;

/// Each has a quota of its own, so that alerts about unknown hosts cannot hide a refused repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Topic {
    Approval,
    Refusal,
    /// A refusal that came before any server was found.
    UnknownServer,
}

/// What a `[[notify]]` table without `on` does about a state of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByDefault {
    Silent,
    Tell,
    TellWithinQuota(Topic),
}

pub fn by_default(run: &Run, state: State) -> ByDefault {
    let request = &run.request;
    // A rollout speaks for its members.
    let is_news = request.parent.is_none() && !request.dry_run;
    match state {
        State::Failed | State::NeedsAttention => ByDefault::Tell,
        // Nobody chose this, and the server keeps its slot until a person has seen to it.
        State::Cancelled if run.withdrawal().is_some() && run.disrupted() => ByDefault::Tell,
        State::AwaitingApproval if is_news => ByDefault::TellWithinQuota(Topic::Approval),
        State::Refused if is_news && request.is_unattended() => {
            let is_unknown =
                run.target().is_some_and(|target| target.name.is_none()) && request.still_firing_after.is_none();
            ByDefault::TellWithinQuota(if is_unknown { Topic::UnknownServer } else { Topic::Refusal })
        }
        _ => ByDefault::Silent,
    }
}

/// What one receiver was told on one topic within the period.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quota {
    told: Vec<Told>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Told {
    run: RunId,
    server: Option<String>,
    at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Grant {
    Denied,
    Granted,
    /// Granted, and the next will not be.
    Last {
        until: Time,
        for_one_server: bool,
    },
}

impl Quota {
    /// Asking again for the same run uses nothing up.
    pub fn take(&mut self, run: &Run, now: Time) -> Grant {
        let server = run.shown_server_id().or_else(|| run.shown_server_name());
        self.told.retain(|told| age(told.at, now) < PERIOD);
        if self.told.iter().all(|told| told.run != run.id) {
            if self.limit_reached(server.as_deref()).is_some() {
                return Grant::Denied;
            }
            self.told.push(Told { run: run.id.clone(), server: server.clone(), at: now });
        }
        self.limit_reached(server.as_deref()).unwrap_or(Grant::Granted)
    }

    fn limit_reached(&self, server: Option<&str>) -> Option<Grant> {
        let last = |oldest: &Told, for_one_server| Grant::Last { until: oldest.at + PERIOD, for_one_server };
        if self.told.len() >= MOST_IN_ALL {
            return Some(last(self.told.first()?, false));
        }
        let same: Vec<_> =
            self.told.iter().filter(|told| server.is_some() && told.server.as_deref() == server).collect();
        (same.len() >= MOST_FOR_ONE_SERVER).then(|| last(same[0], true))
    }
}

impl Grant {
    /// What the notification adds to the run's message.
    pub fn postscript(&self, state: State) -> String {
        let Self::Last { until, for_one_server } = self else { return String::new() };
        let about = if *for_one_server { " about this server" } else { "" };
        let until = to_the_second(*until);
        format!(". No more like this{about} will be sent before {until}; see `rekindle runs list --state {state}`")
    }
}
