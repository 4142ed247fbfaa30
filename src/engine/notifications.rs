//! Events that must reach NATS or a notification URL, whatever is down or restarts. Delivery is at least once.
//!
//! A change of state is stored in its run as a notice, is copied from there to the outbox, and leaves that once its
//! sink has taken it. Each of the three is removed only after the next is safe.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};

use super::live_config::LiveConfig;
use super::model::Run;
use super::model::quota::{ByDefault, Grant, Topic, by_default};
use super::model::recovery::Liveness;
use super::node::{Node, Peers};
use super::tables::{Delivery, Outbox, Quotas, Sink};
use crate::api::{self, Error, State};
use crate::clock::Clock;
use crate::config::Config;

const IDLE_GAP: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
const GIVE_UP_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// Fills the outbox.
#[derive(Clone)]
pub struct Notifier {
    pub outbox: Outbox,
    pub quotas: Quotas,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl Notifier {
    pub fn is_wanted(&self, run: &Run, state: State) -> bool {
        !sinks(&self.config.get(), run, state).is_empty()
    }

    /// Queues the run's notices, and its present state if that is settled, for each sink that wants them.
    pub async fn queue(&self, run: &Run) -> Result<(), Error> {
        let config = self.config.get();
        let present = run.state().is_settled().then(|| run.notice()).filter(|notice| !run.notices.contains(notice));
        for notice in run.notices.iter().chain(&present) {
            for (sink, topic) in sinks(&config, run, notice.state) {
                let grant = match topic {
                    Some(topic) => self.quotas.take(sink, topic, run, self.clock.now()).await?,
                    None => Grant::Granted,
                };
                if grant != Grant::Denied {
                    let mut view = run.view_at(notice);
                    view.message += &grant.postscript(notice.state);
                    self.outbox.add(sink, view, notice.since).await?;
                }
            }
        }
        Ok(())
    }
}

/// Each with the topic whose quota applies, if one does.
fn sinks<'a>(config: &'a Config, run: &Run, state: State) -> Vec<(Sink<'a>, Option<Topic>)> {
    let nats = (config.nats.is_some() && state.is_settled()).then_some((Sink::Nats, None));
    let notified = config.notify.iter().filter_map(|notify| {
        let sink = Sink::Notify(&notify.id);
        match (&notify.on, by_default(run, state)) {
            (Some(states), _) => states.contains(&state).then_some((sink, None)),
            (None, ByDefault::Silent) => None,
            (None, ByDefault::Tell) => Some((sink, None)),
            (None, ByDefault::TellWithinQuota(topic)) => Some((sink, Some(topic))),
        }
    });
    nats.into_iter().chain(notified).collect()
}

/// Empties the outbox.
pub struct Sender {
    pub outbox: Outbox,
    pub node: Arc<Node>,
    pub peers: Arc<Peers>,
    pub clock: Clock,
}

#[derive(PartialEq)]
enum Attempt {
    Delivered,
    Failed,
    /// It is not due yet, or another daemon has it.
    NotMade,
}

impl Sender {
    /// Hands each queued event to `deliver` until that succeeds. Never returns.
    pub async fn run<F>(&self, sink: Sink<'_>, deliver: impl Fn(api::Run) -> F + Send + Sync)
    where
        F: Future<Output = Result<(), String>> + Send,
    {
        let mut added = self.outbox.listen(sink);
        loop {
            match self.deliver_all(sink, &deliver).await {
                Ok(Attempt::Failed) | Err(_) => tokio::time::sleep(IDLE_GAP).await,
                Ok(_) => added.changed_within(IDLE_GAP).await,
            }
        }
    }

    pub async fn drop_undeliverable(&self) -> Result<(), Error> {
        let mut after = None;
        loop {
            let page = self.outbox.page(None, after.as_deref()).await?;
            let Some(end) = page.end() else { return Ok(()) };
            after = Some(end);
            for (key, delivery) in page.readable().filter(|(_, it)| self.clock.since(it.posted_at) > GIVE_UP_AFTER) {
                tracing::warn!(
                    run_id = delivery.run.id,
                    "giving up on an event that could not be delivered for a week"
                );
                self.outbox.remove(&key).await?;
            }
        }
    }

    /// Stops early if the sink seems to be down.
    async fn deliver_all<F>(&self, sink: Sink<'_>, deliver: &(impl Fn(api::Run) -> F + Sync)) -> Result<Attempt, Error>
    where
        F: Future<Output = Result<(), String>> + Send,
    {
        // People read notifications, so those keep their order.
        let at_once = if sink == Sink::Nats { 32 } else { 1 };
        let mut after = None;
        loop {
            let page = self.outbox.page(Some(sink), after.as_deref()).await?;
            let Some(end) = page.end() else { return Ok(Attempt::Delivered) };
            after = Some(end);
            let attempts: Vec<_> =
                page.readable().map(|(key, delivery)| self.deliver_one(sink, key, delivery, deliver)).collect();
            let attempts: Vec<_> = futures::stream::iter(attempts).buffered(at_once).try_collect().await?;
            if attempts.contains(&Attempt::Failed) && !attempts.contains(&Attempt::Delivered) {
                return Ok(Attempt::Failed);
            }
        }
    }

    async fn deliver_one<F>(
        &self,
        sink: Sink<'_>,
        key: String,
        seen: Delivery,
        deliver: &impl Fn(api::Run) -> F,
    ) -> Result<Attempt, Error>
    where
        F: Future<Output = Result<(), String>>,
    {
        let node = self.node.live_id().await?;
        let is_carried = match &seen.carrier {
            Some(carrier) if *carrier != node => self.peers.get(carrier).await?.liveness != Liveness::Gone,
            _ => false,
        };
        if is_carried || seen.not_before > self.clock.now() || !self.outbox.claim(&key, &seen, &node).await? {
            return Ok(Attempt::NotMade);
        }
        let run_id = seen.run.id.clone();
        let Err(error) = deliver(seen.run).await else {
            self.outbox.remove(&key).await?;
            return Ok(Attempt::Delivered);
        };
        if seen.not_before == seen.posted_at {
            tracing::warn!(run_id, %sink, error, "cannot deliver an event; it will be tried again");
        }
        let backoff = (self.clock.since(seen.posted_at) / 2).min(LONGEST_BACKOFF);
        self.outbox.put_back(&key, self.clock.now() + backoff).await?;
        Ok(Attempt::Failed)
    }
}
