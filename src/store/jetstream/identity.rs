//! Notices that the stream was deleted or created anew. NATS takes writes to any stream of the right name, and an empty
//! one has forgotten every lock, freeze and idempotency key.
//!
//! There are two signs. The stream's time of creation changes, which takes a request to see. And its revisions start
//! over, which the reply to each write shows at no cost, until the new stream has caught up with the old one.

use std::time::{Duration, SystemTime};

use async_nats::jetstream::stream::Info;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::bucket::STREAM;
use crate::store::{Revision, StoreError, unavailable};

/// Longer than the gap between two audits, so a call makes a request of its own only after an outage or a pause.
const CONFIRMED_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Identity(Mutex<Known>);

#[derive(Default)]
struct Known {
    last_seen: Option<Sighting>,
    confirmed_at: Option<Instant>,
    highest_revision: Revision,
    /// Never cleared: other processes may be acting on the new stream.
    replaced: bool,
}

/// Its times are by the server's clock.
struct Sighting {
    created: SystemTime,
    last_write: SystemTime,
    last_revision: Revision,
}

impl Sighting {
    fn of(info: &Info) -> Self {
        Self {
            created: info.created.into(),
            last_write: info.state.last_timestamp.into(),
            last_revision: info.state.last_sequence,
        }
    }

    /// NATS 2.10 reports another time of creation once a stream was edited between two restarts. Such a stream still
    /// holds its old records.
    fn is_same_stream_as(&self, info: &Info) -> bool {
        let has_old_records =
            info.state.messages > 0 && SystemTime::from(info.state.first_timestamp) <= self.last_write;
        SystemTime::from(info.created) == self.created
            || (has_old_records && info.state.last_sequence >= self.last_revision)
    }
}

impl Identity {
    /// Whether the stream was lately seen to be the one that this process opened. Fails once it was replaced.
    pub fn is_confirmed(&self) -> Result<bool, StoreError> {
        let known = self.0.lock();
        known.check()?;
        Ok(known.confirmed_at.is_some_and(|at| at.elapsed() < CONFIRMED_FOR))
    }

    pub fn highest_revision(&self) -> Revision {
        self.0.lock().highest_revision
    }

    /// Takes in what NATS said of the stream, in reply to a request made at `asked`.
    pub fn described(&self, info: &Info, asked: Instant) -> Result<(), StoreError> {
        let mut known = self.0.lock();
        let earlier = known.last_seen.replace(Sighting::of(info));
        if earlier.is_some_and(|earlier| !earlier.is_same_stream_as(info)) {
            known.mark_replaced();
        }
        known.confirmed_at = Some(asked);
        known.highest_revision = known.highest_revision.max(info.state.last_sequence);
        known.check()
    }

    /// Takes in a write's revision. `highest_before` is what [`Self::highest_revision`] gave before it was sent.
    pub fn written(&self, revision: Revision, highest_before: Revision) -> Result<(), StoreError> {
        let mut known = self.0.lock();
        if revision <= highest_before {
            known.mark_replaced();
        }
        known.highest_revision = known.highest_revision.max(revision);
        known.check()
    }

    /// NATS says that there is no such stream. The same one can come back, as when a server's disk is mounted late.
    pub fn missing(&self) -> StoreError {
        self.0.lock().confirmed_at = None;
        lost("deleted")
    }
}

impl Known {
    fn mark_replaced(&mut self) {
        if !self.replaced {
            tracing::error!("{}", lost("replaced"));
        }
        self.replaced = true;
    }

    fn check(&self) -> Result<(), StoreError> {
        if self.replaced { Err(lost("replaced")) } else { Ok(()) }
    }
}

fn lost(fate: &str) -> StoreError {
    unavailable(format!(
        "the stream {STREAM} was {fate} while this process used it. Import a backup, then restart every daemon"
    ))
}
