//! The limits between a run's checks and its first write.
//!
//! A cooldown or a daily cap refuses. An approval, a window and a slot are waited for. A freeze or a tripped breaker
//! refuses a request that someone is watching, so that they learn of it, and holds back any other.

use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use humantime::format_duration;
use rekindle_actions::{Effect, Host, Stop};
use tokio::time::{Instant, timeout};

use super::Worker;
use crate::api::{State, TriggerKind};
use crate::config::Pool;
use crate::engine::pool::WAITING_FOR_SLOT;
use crate::engine::record::Record;
use crate::engine::revision::{DAY, present_id};
use crate::engine::{key, locked};

const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// A wait shorter than this is not worth a word, nor new checks.
const MOMENT: Duration = Duration::from_secs(1);

struct Barrier {
    state: State,
    reason: String,
}

impl Worker {
    pub(super) fn pool(&self) -> Option<(String, Pool)> {
        let name = locked(&self.placement).pool.clone()?;
        let pool = self.engine.config().pools.get(&name)?.clone();
        Some((name, pool))
    }

    pub(super) async fn pass_limits(&self, effect: Effect) -> Result<(), Stop> {
        let (began, first) = (Instant::now(), !self.admitted.load(Ordering::Relaxed));
        // A person's resolution is a new go-ahead, and a lesser change that has begun is not left half done.
        let goes_on = self.peek(|record| {
            record.decisions.iter().any(|decision| matches!(decision.what.as_str(), "applied" | "resend"))
                || (effect < Effect::Disrupt && record.journal.changed())
        });
        if first && !goes_on {
            self.stop_if_due("it reached rekindle, or was resumed, too late")?;
        }
        if first {
            self.refuse_if_overtaken().await?;
        }
        if effect == Effect::Wipe {
            self.refuse_frequent_wipes().await?;
        }
        let mut waited = self.pass_barriers(effect).await?;
        if first && effect >= Effect::Disrupt {
            waited |= self.wait_for_slot(effect).await?;
        }
        self.admitted.store(true, Ordering::Relaxed);
        if waited || (first && began.elapsed() > MOMENT) {
            // Also before a drain, which would be for nothing if the checks now fail.
            return Err(Stop::Recheck);
        }
        if effect == Effect::Wipe && self.drain().await? { Err(Stop::Recheck) } else { Ok(()) }
    }

    /// Just before an intent: a freeze, or the end of the window, may have come since the run was admitted.
    pub(super) async fn last_look(&self, effect: Effect) -> Result<(), Stop> {
        if !self.peek(|record| record.journal.changed()) {
            return if self.barrier(effect).await?.is_some() { Err(Stop::Recheck) } else { Ok(()) };
        }
        let mut switched = self.engine.documents().listen(key::FREEZE);
        while effect == Effect::Wipe && !self.is_cancelled() && self.patiently(|| self.engine.frozen()).await?.frozen {
            let message = "waiting for `rekindle unfreeze`".into();
            self.progress(crate::api::Progress { message, percent: None });
            switched.wait(LOOK_AGAIN).await;
        }
        Ok(())
    }

    /// True if it had to wait.
    pub(super) async fn pass_barriers(&self, effect: Effect) -> Result<bool, Stop> {
        let documents = self.engine.documents();
        let (mut switched, mut waited) = (documents.listen(key::FREEZE), false);
        while let Some(Barrier { state, reason }) = self.barrier(effect).await? {
            self.waiting(state, &reason, switched.wait(LOOK_AGAIN)).await?;
            waited = true;
        }
        Ok(waited)
    }

    async fn barrier(&self, effect: Effect) -> Result<Option<Barrier>, Stop> {
        let (pool, id) = (self.pool(), &self.id);
        let (trigger, approved, needs_approval) =
            self.peek(|record| (record.order.trigger.kind, record.approved, record.rollout.needs_approval));
        let stop = |what: String, way_out: String| match trigger {
            TriggerKind::Cli | TriggerKind::Terraform => Err(Stop::Refused(format!("{what}; {way_out}"))),
            _ => Ok(Some(Barrier { state: State::Queued, reason: format!("waiting: {what}; {way_out}") })),
        };
        if effect == Effect::Wipe {
            let freeze = self.patiently(|| self.engine.frozen()).await?;
            if freeze.frozen {
                let by = freeze.by.unwrap_or_default();
                return stop(format!("wipes are frozen (by {by})"), "`rekindle unfreeze` lifts the freeze".into());
            }
        }
        if let Some((name, _)) = pool.as_ref().filter(|_| effect >= Effect::Disrupt)
            && self.patiently(|| self.engine.pool_record(name)).await?.tripped
        {
            let way_out = format!("find the cause, then run `rekindle pools reset {name}`");
            return stop(format!("the breaker of pool {name} has tripped after repeated failures"), way_out);
        }
        if !approved && (needs_approval || pool.as_ref().is_some_and(|(_, pool)| pool.approval)) {
            let reason = format!("waiting for approval: `rekindle runs approve {id}`");
            return Ok(Some(Barrier { state: State::AwaitingApproval, reason }));
        }
        let now = self.engine.now();
        Ok(pool.and_then(|(name, pool)| {
            let opens = pool.window.filter(|window| !window.is_open(now))?.next_opening(now);
            let opens = opens.map_or("never".into(), |time| {
                format!("at {}", time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
            });
            Some(Barrier {
                state: State::Queued,
                reason: format!("waiting for the window of pool {name}, which opens {opens}"),
            })
        }))
    }

    /// Under the server's lock, so that a newer run which was still at work when this one was taken up counts too.
    async fn refuse_if_overtaken(&self) -> Result<(), Stop> {
        let Some(wanted) = self.belated_build.get().filter(|_| !self.peek(Record::changed)) else { return Ok(()) };
        let record = self.snapshot();
        let refusal = self.patiently(|| self.engine.overtaken_by(&record, present_id(&record), wanted)).await?;
        refusal.map_or(Ok(()), |refusal| Err(Stop::Refused(refusal)))
    }

    /// Events can loop: a rebuild raises an alert that asks for a rebuild. People and schedules cannot.
    async fn refuse_frequent_wipes(&self) -> Result<(), Stop> {
        let record = self.snapshot();
        let from_event =
            matches!(record.order.trigger.kind, TriggerKind::Nats | TriggerKind::Rule | TriggerKind::Webhook);
        let Some((name, pool)) = self.pool().filter(|_| from_event && record.order.retry_of.is_none()) else {
            return Ok(());
        };
        let server = self.patiently(|| self.engine.server_record(record.order.cloud, present_id(&record))).await?;
        let wipes = || server.wipes.iter().filter(|wipe| wipe.run != self.id);
        let ages: Vec<_> = wipes().map(|wipe| self.engine.0.clock.since(wipe.at)).collect();
        let way_out = "if it must be wiped now, ask with the CLI";
        // A new or renamed rule replays events, under keys of its own.
        let undelivered = record.order.published_at..record.order.created_at;
        if record.order.trigger.kind == TriggerKind::Rule && wipes().any(|wipe| undelivered.contains(&wipe.at)) {
            return Err(Stop::Refused(format!("the server has been wiped since this event was published; {way_out}")));
        }
        if let Some(age) = ages.iter().min().filter(|age| **age < pool.cooldown) {
            let (age, cooldown) = (format_duration(Duration::from_secs(age.as_secs())), format_duration(pool.cooldown));
            return Err(Stop::Refused(format!(
                "the server was wiped {age} ago, within the cooldown of pool {name} ({cooldown}); {way_out}"
            )));
        }
        let today = ages.iter().filter(|age| **age < DAY).count();
        if today >= pool.max_wipes_per_day {
            return Err(Stop::Refused(format!(
                "the server was wiped {today} times in 24 hours, which is the `max_wipes_per_day` of pool {name}; {way_out}"
            )));
        }
        Ok(())
    }

    /// This process's runs get their slots in the order that they asked. True if it had to wait.
    async fn wait_for_slot(&self, effect: Effect) -> Result<bool, Stop> {
        let Some((name, Pool { max_unavailable, .. })) = self.pool() else { return Ok(false) };
        let (record, key, documents) = (self.snapshot(), key::pool(&name), self.engine.documents());
        // While nobody waits there is no queue to keep, and runs that ask together share a write.
        if documents.turns.is_free(&key)
            && self.patiently(|| self.engine.take_slot(&name, max_unavailable, &record)).await?
        {
            return Ok(false);
        }
        let reason =
            format!("{WAITING_FOR_SLOT} in pool {name}, which is at its `max_unavailable`; see `rekindle pools list`");
        // A repair must not queue behind runs that wait for the very slot that it would free.
        let has_slot = self.patiently(|| self.engine.pool_record(&name)).await?.slots.contains_key(present_id(&record));
        let mut my_turn = pin!(async { if has_slot { None } else { Some(documents.turns.take(&key).await) } });
        let mut turn = timeout(MOMENT / 4, my_turn.as_mut()).await.ok();
        let mut waited = false;
        while turn.is_none() {
            turn = self.waiting(State::Queued, &reason, my_turn.as_mut()).await?;
        }
        let (mut changed, mut examined) = (documents.listen(&key), Instant::now());
        loop {
            let max_unavailable = self.pool().map_or(0, |(_, pool)| pool.max_unavailable);
            if self.patiently(|| self.engine.take_slot(&name, max_unavailable, &record)).await? {
                return Ok(waited);
            }
            waited = true;
            if !self.pass_barriers(effect).await? {
                self.waiting(State::Queued, &reason, changed.wait(LOOK_AGAIN)).await?;
            }
            if examined.elapsed() >= LOOK_AGAIN {
                self.patiently(|| self.engine.clear_stale_slots(&name)).await?;
                examined = Instant::now();
            }
        }
    }
}
