//! `outbox.<sink>.<time>.<run>`: an event that a sink has not taken yet. Oldest first.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents, Listener, Page};
use crate::api::{self, Error};
use crate::engine::model::{NodeId, Time};

pub(super) const PREFIX: &str = "outbox.";
const PAGE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sink<'a> {
    /// Takes every settled state.
    Nats,
    /// Takes the states in `on` of the `[[notify]]` table with this id.
    Notify(&'a str),
}

impl fmt::Display for Sink<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nats => f.write_str("nats"),
            Self::Notify(id) => write!(f, "notify-{id}"),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Delivery {
    pub run: api::Run,
    pub posted_at: Time,
    pub not_before: Time,
    /// The daemon that is delivering it.
    pub carrier: Option<NodeId>,
}

impl Document for Delivery {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Outbox(pub(super) Arc<Documents>);

fn prefix(sink: Sink<'_>) -> String {
    format!("{PREFIX}{sink}.")
}

impl Outbox {
    /// Adding the same event again, before it is delivered, changes nothing.
    pub async fn add(&self, sink: Sink<'_>, run: api::Run, at: Time) -> Result<(), Error> {
        let key = format!("{}{:016}.{}", prefix(sink), at.timestamp_micros(), run.id);
        self.0.create(&key, &Delivery { run, posted_at: at, not_before: at, carrier: None }).await?;
        self.0.changes.notify(&prefix(sink));
        Ok(())
    }

    /// Of one sink, or of all.
    pub async fn page(&self, sink: Option<Sink<'_>>, after: Option<&str>) -> Result<Page<Delivery>, Error> {
        self.0.scan(&sink.map_or(PREFIX.into(), prefix), after, PAGE).await
    }

    /// False if another daemon has touched the delivery since it was `seen`.
    pub async fn claim(&self, key: &str, seen: &Delivery, node: &NodeId) -> Result<bool, Error> {
        let claim = |delivery: &mut Option<Delivery>| match delivery {
            Some(now) if now.carrier == seen.carrier && now.not_before == seen.not_before => {
                now.carrier = Some(node.clone());
                true
            }
            _ => false,
        };
        self.0.update(key, claim).await
    }

    pub async fn put_back(&self, key: &str, not_before: Time) -> Result<(), Error> {
        let put_back = |delivery: &mut Option<Delivery>| {
            if let Some(delivery) = delivery {
                delivery.carrier = None;
                delivery.not_before = not_before;
            }
        };
        self.0.update(key, put_back).await
    }

    pub async fn remove(&self, key: &str) -> Result<(), Error> {
        self.0.delete(key).await
    }

    /// Hears what this process adds.
    pub fn listen(&self, sink: Sink<'_>) -> Listener {
        self.0.changes.listen(&prefix(sink))
    }
}
