//! The engine's rules, as plain data and functions. Nothing here does I/O, awaits or reads a clock.

pub mod admission;
pub mod alert;
pub mod change;
mod ids;
pub mod kept;
pub mod lock;
pub mod member;
pub mod pace;
pub mod quota;
pub mod recovery;
pub mod registry;
pub mod run;
mod scope;
pub mod secret_filter;
pub mod self_approval;
pub mod server;
pub mod slot;
pub mod sought;
#[cfg(test)]
mod tests;

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};

pub use self::ids::{NodeId, PoolName, RunId, ServerKey, digest};
pub use self::run::Run;

pub type Time = DateTime<Utc>;

/// Zero for a time in the future.
fn age(time: Time, now: Time) -> Duration {
    (now - time).to_std().unwrap_or_default()
}

pub fn to_the_second(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
