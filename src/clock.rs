//! Wall-clock time, which tests tie to Tokio's so that they can pause it.

use std::time::Duration;

use chrono::{DateTime, Utc};

const LONGEST_SLEEP: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    #[cfg(test)]
    Paused(DateTime<Utc>, tokio::time::Instant),
}

impl Clock {
    pub fn now(self) -> DateTime<Utc> {
        match self {
            Self::System => Utc::now(),
            #[cfg(test)]
            Self::Paused(origin, began) => origin + began.elapsed(),
        }
    }

    /// Zero for a time in the future.
    pub fn since(self, time: DateTime<Utc>) -> Duration {
        (self.now() - time).to_std().unwrap_or_default()
    }

    /// A sleep does not notice when the wall clock is set, or the machine is suspended, so this takes short ones.
    pub async fn sleep_past(self, time: DateTime<Utc>) {
        while self.now() <= time {
            tokio::time::sleep(self.until(time).min(LONGEST_SLEEP) + Duration::from_millis(1)).await;
        }
    }

    /// Zero for a time in the past.
    pub fn until(self, time: DateTime<Utc>) -> Duration {
        (time - self.now()).to_std().unwrap_or_default()
    }
}
