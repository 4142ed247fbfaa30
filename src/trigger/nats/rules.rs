//! Rules on the user's own subjects: through the stream that covers one, or else a queue subscription.

use std::time::{Duration, SystemTime};

use anyhow::Context as _;
use async_nats::jetstream::consumer::{DeliverPolicy, pull};
use async_nats::jetstream::stream::{RetentionPolicy, Stream};
use chrono::{DateTime, Utc};
use futures::StreamExt;
use sha2::{Digest, Sha256};

use super::coverage::stream_covering;
use super::intake::{self, Incoming, Intake, Reading, Wanted};
use super::{Link, Part};
use crate::api::{RunQuery, Service, Trigger, TriggerKind};
use crate::config::{Config, Rule, RuleSource};
use crate::engine::Engine;
use crate::trigger::{Scope, event};

const LOOK_FOR_STREAM_EVERY: Duration = Duration::from_secs(5);
/// The consumer of a rule that was removed goes by itself, so that it does not hold messages in the user's stream.
const UNUSED_CONSUMER_LASTS: Duration = Duration::from_secs(24 * 3600);

/// What a reload cannot change without a new subscription. The rest of the rule is read anew for each event.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Listener {
    pub rule: String,
    pub subject: String,
}

pub fn listeners(config: &Config) -> Vec<Listener> {
    let listener = |rule: &Rule| match &rule.source {
        RuleSource::Subject(subject) => Some(Listener { rule: rule.name.clone(), subject: subject.clone() }),
        RuleSource::Webhook(_) => None,
    };
    config.rules.iter().filter_map(listener).collect()
}

impl Listener {
    pub async fn serve(self, scope: Scope, link: Link) {
        let mut intake = Intake::new(&scope, &link, Some(&self.rule));
        while let Some(outcome) = scope.stop.run_until_cancelled(self.listen(&scope.engine, &link, &mut intake)).await {
            scope.stop.run_until_cancelled(link.recover(self.part(), outcome)).await;
        }
        link.health.forget(&self.part());
        intake.finish().await;
    }

    fn part(&self) -> Part {
        Part::Rule(self.clone())
    }

    /// Names the consumer and the queue group. A rule that moves to another subject gets new ones.
    fn group(&self) -> String {
        format!("rekindle-{}-{}", self.rule, hex::encode(&Sha256::digest(&self.subject)[..4]))
    }

    fn rule<'a>(&self, config: &'a Config) -> Option<&'a Rule> {
        let listens = |rule: &Rule| matches!(&rule.source, RuleSource::Subject(subject) if *subject == self.subject);
        config.rules.iter().find(|rule| rule.name == self.rule && listens(rule))
    }

    async fn listen(&self, engine: &Engine, link: &Link, intake: &mut Intake) -> anyhow::Result<()> {
        let (subscribed_until, stream) = match stream_covering(&link.jetstream, &self.subject).await? {
            // A daemon that has stopped since may have taken this long to notice the stream.
            Some(stream) => {
                ((SystemTime::from(stream.cached_info().created) + 2 * LOOK_FOR_STREAM_EVERY).into(), stream)
            }
            None => {
                let stream = self.subscribe_until_covered(engine, link, intake).await?;
                (engine.now(), stream)
            }
        };
        let (name, group) = (&stream.cached_info().config.name, self.group());
        let consumer = match stream.get_consumer(&group).await {
            Ok(consumer) => consumer,
            Err(_) => {
                let config = self.consumer_config(engine, &stream, subscribed_until).await?;
                let made = stream.get_or_create_consumer(&group, config).await;
                made.with_context(|| format!("cannot consume from the stream {name}"))?
            }
        };
        tracing::debug!(rule = self.rule, stream = name, "reading through JetStream");
        link.health.working(self.part());
        intake.pull(&consumer, |incoming| self.read(engine, incoming)).await
    }

    async fn subscribe_until_covered(
        &self,
        engine: &Engine,
        link: &Link,
        intake: &mut Intake,
    ) -> anyhow::Result<Stream> {
        let mut subscriber = link.client.queue_subscribe(self.subject.clone(), self.group()).await?;
        tracing::debug!(rule = self.rule, "reading through a queue subscription");
        let mut covered = std::pin::pin!(async {
            loop {
                if let Ok(Some(stream)) = stream_covering(&link.jetstream, &self.subject).await {
                    return stream;
                }
                // The server has answered what was sent after the subscription, so it knows of it.
                link.health.working(self.part());
                tokio::time::sleep(LOOK_FOR_STREAM_EVERY).await;
            }
        });
        let stream = loop {
            tokio::select! {
                stream = &mut covered => break stream,
                message = subscriber.next() => {
                    let incoming = Incoming::live(message.context("the subscription ended")?, engine.now());
                    let reading = self.read(engine, &incoming);
                    intake.take(incoming, reading).await;
                }
            }
        };
        // What has arrived may be older than the stream.
        subscriber.unsubscribe().await?;
        while let Some(message) = subscriber.next().await {
            let incoming = Incoming::live(message, engine.now());
            let reading = self.read(engine, &incoming);
            intake.take(incoming, reading).await;
        }
        intake.finish().await;
        Ok(stream)
    }

    /// A new consumer starts `max_age` back, but after the rule's last run that may have come by subscription: an event
    /// without an id has another key when it comes from the stream, and would run twice.
    async fn consumer_config(
        &self,
        engine: &Engine,
        stream: &Stream,
        subscribed_until: DateTime<Utc>,
    ) -> anyhow::Result<pull::Config> {
        let config = engine.config();
        let rule = self.rule(&config).context("the rule was removed")?;
        let (pool, trigger) = (Some(rule.pool.clone()), Some(TriggerKind::Rule));
        let runs = engine.runs(RunQuery { pool, trigger, limit: Some(500), ..RunQuery::default() }).await?.runs;
        let own = runs.iter().filter(|run| run.trigger.name.as_ref() == Some(&self.rule));
        let subscribed = own.filter(|run| run.created_at <= subscribed_until);
        let latest = subscribed.map(|run| run.finished_at.unwrap_or(run.created_at).min(subscribed_until)).max();
        let start = latest.unwrap_or_default().max(engine.now() - rule.max_age);
        let deliver_policy = match stream.cached_info().config.retention {
            // NATS allows nothing else on a work queue.
            RetentionPolicy::WorkQueue => DeliverPolicy::All,
            _ => DeliverPolicy::ByStartTime { start_time: SystemTime::from(start).into() },
        };
        Ok(pull::Config {
            filter_subject: self.subject.clone(),
            deliver_policy,
            inactive_threshold: UNUSED_CONSUMER_LASTS.max(rule.max_age),
            ..intake::consumer_config(&self.group())
        })
    }

    fn read(&self, engine: &Engine, incoming: &Incoming) -> Reading {
        let config = engine.config();
        let Some(rule) = self.rule(&config) else { return Ok(None) };
        let until = incoming.published_at + rule.max_age;
        if engine.now() > until {
            tracing::debug!(rule = self.rule, published_at = %incoming.published_at, "ignored an event past `max_age`");
            return Ok(None);
        }
        let body = event::parse(&incoming.message.payload)?;
        let key = incoming.key(&body)?;
        let submission = event::apply(rule, &body, Trigger::new(TriggerKind::Rule), || Some(key))?;
        Ok(submission.map(|mut submission| {
            submission.published_at = Some(incoming.published_at);
            Wanted { submission, until: Some(until) }
        }))
    }
}
