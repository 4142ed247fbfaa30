//! Schedules: each tick is one rollout over a pool, or one skipped run that says why not.
//!
//! Every daemon submits every tick. The key is the schedule's name and the due time, so the first to arrive decides.

mod ticks;

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::{Value, json};

use self::ticks::{Tick, Timetable};
use super::{Scope, event};
use crate::api::{Error, Service, Skip, SkipCause, Submission, Trigger, TriggerKind};
use crate::config::Schedule;
use crate::engine::Engine;

/// A sleep does not notice when the wall clock is set, or the machine is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// A schedule whose times or pool change starts anew, with no misses to catch up on.
#[derive(Clone, PartialEq)]
struct Identity {
    name: String,
    definition: String,
}

impl Identity {
    fn of(schedule: &Schedule) -> Self {
        let definition = format!("{} {} {}", schedule.cron.as_str(), schedule.cron.timezone(), schedule.pool);
        Self { name: schedule.name.clone(), definition }
    }
}

pub(super) fn start(scope: &Scope) {
    scope.follow_config(
        |config| config.schedules.iter().map(Identity::of).collect(),
        |scope, identity| {
            let engine = scope.engine.clone();
            scope.spawn(Keeper { watched_since: engine.now(), engine, identity }.keep());
        },
    );
    let engine = scope.engine.clone();
    scope.spawn(async move {
        let mut configs = engine.config_changes();
        loop {
            while engine.retire_removed_schedules().await.is_err() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            if configs.changed().await.is_err() {
                return;
            }
        }
    });
}

struct Keeper {
    engine: Engine,
    identity: Identity,
    watched_since: DateTime<Utc>,
}

impl Keeper {
    async fn keep(self) {
        let mut failing = false;
        loop {
            let outcome = self.handle_due().await;
            if let (Err(error), false) = (&outcome, failing) {
                tracing::warn!(schedule = self.identity.name, %error, "cannot keep the schedule; trying again");
            }
            failing = outcome.is_err();
            let Some(next) = outcome.unwrap_or_else(|_| Some(self.engine.now() + RETRY_AFTER)) else { return };
            while let Some(left) = (next - self.engine.now()).to_std().ok().filter(|left| !left.is_zero()) {
                tokio::time::sleep(left.min(LONGEST_SLEEP)).await;
            }
        }
    }

    /// Gives the time of the next tick, if there is one.
    async fn handle_due(&self) -> Result<Option<DateTime<Utc>>, Error> {
        let config = self.engine.config();
        let Some(schedule) = config.schedules.iter().find(|schedule| Identity::of(schedule) == self.identity) else {
            // A reload has removed it. That stops this task, unless the next one brings it straight back.
            return Ok(Some(self.engine.now() + RETRY_AFTER));
        };
        let Identity { name, definition } = &self.identity;
        let adopted = self.engine.update_schedule(name, |record| {
            if record.definition.as_ref() != Some(definition) {
                record.definition = Some(definition.clone());
                record.handled = record.handled.max(self.watched_since);
            }
        });
        let mut record = adopted.await?;
        let (now, catch_up) = (self.engine.now(), schedule.catch_up.unwrap_or_default());
        let timetable = Timetable { cron: &schedule.cron, catch_up, watched_since: self.watched_since };
        for tick in timetable.due(record.handled, now) {
            let previous = self.engine.last_rollout(&record).await?;
            let due = tick.due.to_rfc3339_opts(SecondsFormat::Secs, true);
            let skip = match previous.as_ref().filter(|run| !run.state.is_final()) {
                _ if tick.missed => Some(Skip { cause: SkipCause::Missed, message: miss(tick, &due) }),
                Some(run) => {
                    let message = format!("left out the tick at {due}: the rollout {} is still {}", run.id, run.state);
                    Some(Skip { cause: SkipCause::Overlapped, message })
                }
                None => None,
            };
            let takes_up = previous.as_ref().filter(|run| run.window_closed).map(|run| run.id.clone());
            let submission = Submission { skip, takes_up, published_at: Some(now), ..rollout(schedule, tick) };
            let submitted = match self.engine.submit(submission).await {
                Ok(submitted) => Some(submitted),
                Err(error) if event::may_pass(&error) => return Err(error),
                Err(error) => {
                    tracing::error!(schedule = name, due, %error, "a tick did not become a run");
                    None
                }
            };
            // The stored run counts, since another daemon, or this one before a crash, may have decided otherwise.
            let skipped = submitted.as_ref().and_then(|submitted| submitted.skipped);
            let run = submitted.map(|submitted| submitted.run);
            let handled = self.engine.update_schedule(name, |record| {
                if record.handled >= tick.due {
                    return;
                }
                record.handled = tick.due;
                record.missed += tick.unrecorded + u64::from(skipped == Some(SkipCause::Missed));
                record.note_outcome(previous.as_ref());
                if let Some(run) = &run {
                    record.last_run_id = Some(run.id.clone());
                    if skipped.is_none() {
                        record.last_rollout_id = Some(run.id.clone());
                    }
                }
            });
            record = handled.await?;
        }
        Ok(schedule.cron.next_after(record.handled))
    }
}

fn miss(tick: Tick, due: &str) -> String {
    let earlier = match tick.unrecorded {
        0 => String::new(),
        count => format!(" and {count} before it"),
    };
    format!("missed the tick at {due}{earlier}: no daemon could start it in time (`catch_up` allows a late start)")
}

fn rollout(schedule: &Schedule, tick: Tick) -> Submission {
    let mut input = schedule.input.clone();
    let settings = [
        ("action", json!(schedule.action)),
        ("pool", json!(schedule.pool)),
        ("canary", json!(schedule.canary)),
        ("batch", json!(schedule.batch)),
        ("max_failures", json!(schedule.max_failures)),
        ("pause", json!(schedule.pause.map(|pause| humantime::format_duration(pause).to_string()))),
    ];
    input.extend(settings.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)));
    let trigger = Trigger { name: Some(schedule.name.clone()), ..Trigger::new(TriggerKind::Schedule) };
    Submission {
        default_key: Some(format!("{}@{}", schedule.name, tick.due.timestamp())),
        pool: Some(schedule.pool.clone()),
        ..Submission::new("server_rollout", Value::Object(input), trigger)
    }
}
