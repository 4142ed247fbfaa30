//! What runs in the background: following the change feed, noticing what it lost, and sweeping delete markers.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::anyhow;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use async_nats::{Subscriber, header};
use futures::StreamExt;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;
use super::bucket::{Bucket, CHANGED_PREFIX, Unready, is_marker};
use crate::store::{Change, Revision};

const AUDIT_INTERVAL: Duration = Duration::from_secs(2);

/// A marker is kept for one to two of these. That outlasts the two minutes in which a NATS server may not yet have
/// synced the removal of the value, which a crash could then bring back.
const SWEEP_INTERVAL: Duration = Duration::from_mins(3);

pub(super) async fn start(shared: Arc<Shared>) -> Result<AbortOnDropHandle<()>, Unready> {
    let feed = shared.bucket.client.subscribe(format!("{CHANGED_PREFIX}>")).await;
    let feed = feed.map_err(|error| Unready::NotYet(error.to_string()))?;
    shared.seen.store(shared.bucket.ensure_stream().await?, SeqCst);
    shared.missed_something();
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::join!(shared.follow(feed), shared.audit(), shared.sweep_now_and_then());
    })))
}

impl Shared {
    /// NATS delivers the feed at most once, but revisions are consecutive, so a loss shows as a gap.
    async fn follow(&self, mut feed: Subscriber) {
        while let Some(message) = feed.next().await {
            let Some((key, headers)) = message.subject.strip_prefix(CHANGED_PREFIX).zip(message.headers.as_ref())
            else {
                continue;
            };
            let revision = headers.get(header::NATS_SEQUENCE).and_then(|sequence| sequence.as_str().parse().ok());
            let Some(revision) = revision else { continue };
            if self.seen.fetch_max(revision, SeqCst) + 1 < revision {
                self.missed_something();
            }
            if is_marker(headers) {
                self.listings.deleted(key, revision);
            } else {
                self.listings.changed(key, revision);
            }
            let _ = self.changes.send(Change::Key(key.into()));
        }
    }

    /// Notices a loss that no later write reveals, and keeps scans from outliving the stream's quorum.
    async fn audit(&self) {
        let mut due = 0;
        loop {
            sleep(AUDIT_INTERVAL).await;
            if self.seen.fetch_max(due, SeqCst) < due {
                self.missed_something();
            }
            match self.bucket.last_revision().await {
                Ok(revision) => due = revision,
                Err(_) => self.listings.forget(),
            }
        }
    }

    fn missed_something(&self) {
        self.listings.forget();
        let _ = self.changes.send(Change::Unknown);
    }

    /// Every daemon sweeps everyone's markers. Two that remove the same one do no harm.
    async fn sweep_now_and_then(&self) {
        let mut swept = 0;
        loop {
            let aged = self.seen.load(SeqCst);
            sleep(SWEEP_INTERVAL).await;
            // This also frees the memory of prefixes that are no longer scanned.
            self.listings.forget();
            if !matches!(timeout(SWEEP_INTERVAL, sweep(&self.bucket, &mut swept, aged)).await, Ok(Ok(()))) {
                tracing::debug!("the sweep of delete markers stopped at revision {swept}, and will go on from there");
            }
        }
    }
}

/// Removes the delete markers after `swept` and up to `until`, advancing `swept` as it goes.
pub(super) async fn sweep(bucket: &Bucket, swept: &mut Revision, until: Revision) -> anyhow::Result<()> {
    if *swept >= until {
        return Ok(());
    }
    bucket.connected().await?;
    bucket.confirm().await?;
    let reader = pull::Config {
        name: Some(format!("sweep-{:x}", fastrand::u64(..))),
        deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: *swept + 1 },
        ack_policy: AckPolicy::None,
        headers_only: true,
        memory_storage: true,
        num_replicas: 1,
        inactive_threshold: Duration::from_secs(30),
        ..Default::default()
    };
    let reader = bucket.stream.create_consumer(reader).await?;
    loop {
        let batch: Vec<_> = reader.fetch().max_messages(500).messages().await?.collect().await;
        if batch.is_empty() {
            return Ok(());
        }
        for message in batch {
            let message = message.map_err(|error| anyhow!(error))?;
            let revision = message.info().map_err(|error| anyhow!(error))?.stream_sequence;
            if revision > until {
                *swept = until;
                return Ok(());
            }
            if message.headers.as_ref().is_some_and(is_marker)
                && let Err(error) = bucket.stream.delete_message(revision).await
            {
                // Another daemon, or a new value, usually removed it first. Otherwise the next start finds it.
                tracing::debug!(%error, revision, "a delete marker was not removed");
            }
            *swept = revision;
        }
    }
}
