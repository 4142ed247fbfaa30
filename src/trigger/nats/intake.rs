//! Turns messages into runs. A message is acknowledged once its run is stored or it is rejected, and never before.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, anyhow};
use async_nats::connection::State;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::consumer::{AckPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, AckKind};
use async_nats::{Client, HeaderMap, Message, Subject};
use chrono::{DateTime, Utc};
use futures::StreamExt;
use futures::future::OptionFuture;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Link;
use super::lanes::{Lanes, Target, Turn};
use crate::api::{Service, Submission};
use crate::trigger::{Scope, cloud_event, event};

const REJECTED: &str = "rekindle.rejected";

/// How long the messages of a dead daemon wait for another.
const ACK_WAIT: Duration = Duration::from_secs(5);
const BATCH: usize = 256;
/// Pulls are short, because one that a cluster's lost leader took with it is never answered.
const PULL: Duration = Duration::from_secs(2);
const SECOND: Duration = Duration::from_secs(1);

/// A message, and its place in a stream if it has one.
pub struct Incoming {
    pub message: Message,
    pub published_at: DateTime<Utc>,
    stored: Option<Stored>,
}

struct Stored {
    stream: String,
    sequence: u64,
    ack_to: Subject,
}

/// What a message asks for.
pub struct Wanted {
    pub submission: Submission,
    /// Past this, a message that the engine could not take yet is dropped.
    pub until: Option<DateTime<Utc>>,
}

/// None for a message to pass over, and the reason for one to reject.
pub type Reading = Result<Option<Wanted>, String>;

impl Incoming {
    /// A message from a subscription. Its reply subject belongs to someone else, so it is never answered.
    pub fn live(message: Message, now: DateTime<Utc>) -> Self {
        Self { message, published_at: now, stored: None }
    }

    fn pulled(pulled: jetstream::Message) -> anyhow::Result<Self> {
        let info = pulled.info().map_err(anyhow::Error::from_boxed)?;
        let published_at = SystemTime::from(info.published).into();
        let ack_to = pulled.reply.clone().context("a message came with no way to acknowledge it")?;
        let stored = Stored { stream: info.stream.to_owned(), sequence: info.stream_sequence, ack_to };
        Ok(Self { message: pulled.message, published_at, stored: Some(stored) })
    }

    /// The idempotency key for an input that brings none.
    pub fn key(&self, body: &Value) -> Result<String, String> {
        if let Some(id) = message_id(&self.message) {
            return Ok(id);
        }
        let headers = self.message.headers.iter().flat_map(HeaderMap::iter);
        let headers = headers.flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        Ok(cloud_event::key(body, headers)?.unwrap_or_else(|| match &self.stored {
            // A stream that is made anew counts from 1 again. The time of the message tells the two apart, and
            // unlike the time of the stream it is the same on every replica and after a restore.
            Some(stored) => format!("{}/{}/{}", stored.stream, self.published_at.to_rfc3339(), stored.sequence),
            // It comes only once, but a write that failed may have landed, and is tried again.
            None => format!("{:032x}", fastrand::u128(..)),
        }))
    }

    async fn ack(&self, client: &Client, kind: AckKind) {
        if let Some(stored) = &self.stored
            && let Err(error) = client.publish(stored.ack_to.clone(), kind.into()).await
        {
            tracing::debug!(%error, "an acknowledgement was lost, so the message will come again");
        }
    }
}

pub fn message_id(message: &Message) -> Option<String> {
    let id = message.headers.as_ref()?.get(NATS_MESSAGE_ID)?.as_str();
    (!id.is_empty()).then(|| id.to_owned())
}

/// The settings that `Intake::pull` relies on.
pub fn consumer_config(name: &str) -> pull::Config {
    pull::Config {
        durable_name: Some(name.to_owned()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        max_ack_pending: 4096,
        ..Default::default()
    }
}

/// The reader of one subject.
pub struct Intake {
    desk: Desk,
    lanes: Lanes,
}

/// What the task of one message needs.
#[derive(Clone)]
struct Desk {
    scope: Scope,
    client: Client,
    rule: Option<String>,
}

impl Intake {
    pub fn new(scope: &Scope, link: &Link, rule: Option<&str>) -> Self {
        let desk = Desk { scope: scope.clone(), client: link.client.clone(), rule: rule.map(str::to_owned) };
        Self { desk, lanes: Lanes::default() }
    }

    /// Takes messages until the consumer fails.
    pub async fn pull(&mut self, consumer: &PullConsumer, read: impl Fn(&Incoming) -> Reading) -> anyhow::Result<()> {
        // What a stopped daemon held comes back only after the ack wait, and newer messages must not overtake it.
        if consumer.cached_info().num_ack_pending > 0 {
            sleep(ACK_WAIT + SECOND / 2).await;
        }
        loop {
            let mut batch = consumer.batch().max_messages(BATCH).expires(PULL).messages().await?;
            while let Some(pulled) =
                timeout(2 * PULL, batch.next()).await.map_err(|_| anyhow!("JetStream did not answer a pull"))?
            {
                let incoming = Incoming::pulled(pulled.map_err(anyhow::Error::from_boxed)?)?;
                let reading = read(&incoming);
                self.take(incoming, reading).await;
            }
        }
    }

    pub async fn take(&mut self, incoming: Incoming, reading: Reading) {
        match reading {
            Ok(Some(wanted)) => {
                let (desk, target) = (self.desk.clone(), Target::of(&wanted.submission.input));
                self.lanes.push(target, |turn| desk.handle(incoming, wanted, turn)).await;
            }
            Ok(None) => incoming.ack(&self.desk.client, AckKind::Ack).await,
            Err(reason) => self.desk.reject(&incoming, &reason).await,
        }
    }

    /// Lets the messages in hand be stored, and their acknowledgements leave.
    pub async fn finish(&mut self) {
        self.lanes.finish().await;
        if self.desk.client.connection_state() == State::Connected {
            self.desk.client.flush().await.ok();
        }
    }
}

impl Desk {
    async fn handle(self, incoming: Incoming, wanted: Wanted, turn: Option<Turn>) {
        let keep_hold = async {
            loop {
                sleep(ACK_WAIT / 3).await;
                incoming.ack(&self.client, AckKind::Progress).await;
            }
        };
        let store = async {
            OptionFuture::from(turn).await;
            self.store(&incoming, wanted).await;
        };
        tokio::select! {
            () = store => {}
            () = keep_hold => {}
        }
    }

    /// Tries again in place. Handing the message back would let the next one for its server go first.
    async fn store(&self, incoming: &Incoming, wanted: Wanted) {
        let Scope { engine, stop, .. } = &self.scope;
        let subject = incoming.message.subject.as_str();
        for attempt in 0_u64.. {
            if stop.is_cancelled() {
                return;
            }
            match engine.submit(wanted.submission.clone()).await {
                Ok(submitted) => {
                    tracing::debug!(run_id = submitted.run.id, subject, created = submitted.created, "message stored");
                    return incoming.ack(&self.client, AckKind::Ack).await;
                }
                Err(error) if !event::may_pass(&error) => return self.reject(incoming, &error.to_string()).await,
                Err(error) => {
                    if attempt == 0 {
                        tracing::warn!(subject, %error, "a message waits until its run can be stored");
                    }
                    stop.run_until_cancelled(sleep(SECOND)).await;
                    if wanted.until.is_some_and(|until| engine.now() > until) {
                        return self.reject(incoming, &format!("it outlived `max_age` while waiting: {error}")).await;
                    }
                }
            }
        }
    }

    async fn reject(&self, incoming: &Incoming, reason: &str) {
        let (subject, rule) = (incoming.message.subject.as_str(), self.rule.as_deref());
        let (stream, sequence) = incoming.stored.as_ref().map(|stored| (&stored.stream, stored.sequence)).unzip();
        let reason = event::brief(reason);
        tracing::warn!(subject, sequence, rule, reason, "message rejected");
        let notice =
            json!({"subject": subject, "stream": stream, "sequence": sequence, "rule": rule, "reason": reason});
        if let Err(error) = self.client.publish(REJECTED, notice.to_string().into()).await {
            tracing::warn!(%error, "cannot publish to {REJECTED}");
        }
        incoming.ack(&self.client, AckKind::Ack).await;
    }
}
