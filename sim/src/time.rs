//! Simulated time: whatever Tokio's clock says, so it can be paused.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// When everything that exists from the start was created.
pub(crate) const LONG_AGO: &str = "2025-01-15T09:00:00+00:00";

/// A moment in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// Since the simulator started.
    #[serde(with = "seconds")]
    pub elapsed: Duration,
    /// Seconds since 1970, for comparing with another process's clock.
    pub unix: f64,
}

pub(crate) struct Clock {
    started: Instant,
    epoch: SystemTime,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), epoch: SystemTime::now() }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn date(&self, elapsed: Duration) -> DateTime<Utc> {
        (self.epoch + elapsed).into()
    }

    pub fn rfc3339(&self, elapsed: Duration) -> String {
        self.date(elapsed).to_rfc3339_opts(SecondsFormat::Secs, false)
    }

    pub fn stamp(&self, elapsed: Duration) -> Stamp {
        Stamp { elapsed, unix: self.date(elapsed).timestamp_micros() as f64 / 1e6 }
    }
}

/// In JSON a duration is a number of seconds.
pub(crate) mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    /// Keeps every sum of durations far from overflow.
    const LONGEST: f64 = 1e9;

    pub fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(duration.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds @ 0.0..=LONGEST => Ok(Duration::from_secs_f64(seconds)),
            _ => Err(D::Error::custom(format!("a duration is a number of seconds from 0 to {LONGEST}"))),
        }
    }
}
