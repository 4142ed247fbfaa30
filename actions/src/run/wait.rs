//! Polling, and how often to do it.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, sleep_until};

use super::Context;
use super::context::decode;
use crate::model::journal::{Json, Kind, Status};
use crate::model::{CloudError, Server, StepName, Stop};

/// With a plentiful allowance, no end goes unnoticed for 5 s.
const LONGEST_GAP: Duration = Duration::from_millis(4900);
const FIRST_GAP: Duration = Duration::from_millis(500);
const SHORTEST_GAP: Duration = Duration::from_millis(50);
/// How far a wait may run ahead of one poll per [`LONGEST_GAP`], to catch an end that it expects.
const HEAD_START: Duration = Duration::from_millis(12_500);
/// The cloud began a little before the wait did, and a poll that is just too early is wasted.
const MARGIN: Duration = Duration::from_millis(10);
/// What a resumed wait has when its time is up: enough for a look, and for a second one that confirms it.
const LAST_LOOKS: Duration = Duration::from_secs(3);

/// When a poll is wanted. A merged read may come sooner, together with another run's.
#[derive(Clone, Copy)]
pub(crate) struct Due(pub Instant);

impl Due {
    /// For a poll that is not merged with others.
    pub(crate) async fn arrive(self) {
        sleep_until(self.0).await;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// A brief transition must be caught.
    Eager,
    /// Soon at first, then more and more slowly.
    Easing,
    /// The cloud reports this percentage, which hints at the end.
    Percent(u8),
}

/// The result of one poll.
pub(crate) enum Seen<S, T> {
    /// `state` is journaled whenever it changes, so that a restart does not forget a transition.
    Pending {
        state: S,
        message: String,
        pace: Pace,
    },
    Done(T),
}

impl<T> Seen<(), T> {
    pub(crate) fn pending(message: impl Into<String>, pace: Pace) -> Self {
        Self::Pending { state: (), message: message.into(), pace }
    }
}

impl Context {
    /// Polls until `poll` is done, for at most the run's timeout. `poll` first waits for its [`Due`], usually by
    /// handing it to a merged read. `name` reads "wait for …". Running out of time after a wipe needs attention.
    pub(crate) async fn wait<S, T, F>(
        &self,
        name: StepName,
        poll: impl Fn(S, Due) -> F + Send + Sync,
    ) -> Result<T, Stop>
    where
        S: Default + Clone + PartialEq + Serialize + DeserializeOwned + Send,
        T: Serialize + DeserializeOwned + Send,
        F: Future<Output = Result<Seen<S, T>, CloudError>> + Send,
    {
        self.wait_within(name, self.timeout(), Some(FIRST_GAP), poll).await
    }

    /// [`Self::wait`] with a shorter limit, and with the first poll after `first_gap` or else at once.
    pub(crate) async fn wait_within<S, T, F>(
        &self,
        name: StepName,
        limit: Duration,
        first_gap: Option<Duration>,
        poll: impl Fn(S, Due) -> F + Send + Sync,
    ) -> Result<T, Stop>
    where
        S: Default + Clone + PartialEq + Serialize + DeserializeOwned + Send,
        T: Serialize + DeserializeOwned + Send,
        F: Future<Output = Result<Seen<S, T>, CloudError>> + Send,
    {
        let name = &name;
        if let Some(result) = self.replay(name, Kind::Wait) {
            return result;
        }
        if self.journal().call_to_look_up().is_some() {
            // The replay has not come to that call, since the run had turned back from it.
            return Err(self.start_over_to_resend().await);
        }
        *self.checked_at.lock() = None;
        let journaled = self.with_step(name, Kind::Wait, |step| {
            (step.attempts, step.overdue, step.failed, step.finished_at) = (1, false, false, None);
            step.value.clone()
        });
        let mut state: S = if journaled.is_null() { S::default() } else { decode(name, &journaled)? };
        let limit = limit.min(self.timeout());
        let (began, mut own_polls) = (Instant::now(), 0);
        let deadline = (self.wait_began(name) + limit).max(began + LAST_LOOKS.min(limit));
        let mut gap = first_gap.unwrap_or_default();
        loop {
            let asked = Instant::now();
            let due = (asked + gap.mul_f64(self.connection.scarcity())).min(deadline);
            let (last, pace, is_news) = match poll(state.clone(), Due(due)).await {
                Ok(Seen::Done(value)) => {
                    self.finish(name, Kind::Wait, &value);
                    self.save().await?;
                    return Ok(value);
                }
                Ok(Seen::Pending { state: next, message, pace }) => {
                    let is_news = next != state;
                    if is_news {
                        self.with_step(name, Kind::Wait, |step| step.value = Json::of(&next));
                        state = next;
                    }
                    (message, pace, is_news)
                }
                Err(error) if error.is_final() => return Err(self.gave_up(format!("could not {name}: {error}"))),
                Err(error) => (format!("{name}: {error}"), Pace::Easing, false),
            };
            // People see the wait from here on. One that ends at its first poll is spared the write.
            if self.with_step(name, Kind::Wait, |step| std::mem::take(&mut step.is_new)) || is_news {
                self.save().await?;
            }
            self.progress(&last, if let Pace::Percent(percent) = pace { Some(percent.min(100)) } else { None });
            if self.is_cancelled_at(name, Kind::Wait) {
                return Err(Stop::Cancelled);
            }
            if Instant::now() >= deadline {
                let limit = humantime::format_duration(limit);
                return Err(self.ran_out(name, format!("the {name} timed out after {limit}; last seen: {last}")));
            }
            own_polls += u32::from(Instant::now() >= due);
            gap = next_gap(pace, began.elapsed(), own_polls);
            if asked.elapsed() < SHORTEST_GAP {
                sleep(SHORTEST_GAP).await;
            }
        }
    }

    /// How the run ends when the time of this wait is up.
    pub(crate) fn ran_out(&self, name: &StepName, reason: String) -> Stop {
        match self.gave_up(reason) {
            Stop::Failed(reason) => self.fail(name, reason),
            doubt => {
                self.with_step(name, Kind::Wait, |step| {
                    // A wait with a limit of its own has ended, with that for its result.
                    if step.status == Status::Done {
                        (step.status, step.finished_at, step.value) = (Status::Running, None, Json::default());
                    }
                    step.overdue = true;
                });
                doubt
            }
        }
    }

    /// Reads the server until `holds` is true, and returns that reading. The first reading is taken at once.
    pub(crate) async fn wait_for_server(
        &self,
        name: StepName,
        id: &str,
        holds: impl Fn(&Server) -> bool + Send + Sync,
    ) -> Result<Server, Stop> {
        let (servers, holds) = (&self.connection.servers, &holds);
        self.wait_within(name, self.timeout(), None, |(), due: Due| async move {
            let server = if due.0 <= Instant::now() { servers.get(id).await? } else { servers.poll(id, due).await? };
            Ok(match server.ok_or_else(|| self.connection.no_such_server(id))? {
                server if holds(&server) => Seen::Done(server),
                server => Seen::pending(format!("the server is {}", server.status), Pace::Easing),
            })
        })
        .await
    }
}

fn next_gap(pace: Pace, elapsed: Duration, polls: u32) -> Duration {
    let gap = match pace {
        Pace::Eager => Duration::from_secs(1),
        Pace::Easing => (elapsed / 2).max(FIRST_GAP),
        Pace::Percent(percent) => {
            // Progress may be far from linear, so it only decides when the few spare polls are spent.
            let left = match percent.min(100) {
                0 => elapsed * 3,
                percent => (elapsed + MARGIN) * u32::from(100 - percent) / u32::from(percent),
            };
            left.max((LONGEST_GAP * (polls + 1)).saturating_sub(HEAD_START + elapsed))
        }
    };
    gap.clamp(SHORTEST_GAP, LONGEST_GAP)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_minute_costs_at_most_15_polls_however_progress_moves(percents in prop::collection::vec(0u8..=100, 32)) {
            let (mut elapsed, mut polls) = (FIRST_GAP, 1);
            while elapsed < Duration::from_secs(60) {
                let gap = next_gap(Pace::Percent(percents[polls as usize % 32]), elapsed, polls);
                prop_assert!(gap < Duration::from_secs(5));
                (elapsed, polls) = (elapsed + gap, polls + 1);
            }
            prop_assert!(polls <= 15, "{polls} polls");
        }
    }
}
