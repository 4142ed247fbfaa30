//! Servers, pools, schedules and accounts as users see them.

use chrono::{DateTime, Utc};
use rekindle_actions::CloudKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How a server compares with its pool's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Current,
    Behind,
    /// A run began to change it and has not succeeded.
    InDoubt,
    /// Deleted at the cloud.
    Gone,
    /// The config has pools, and the server is in none of them.
    NoPool,
    /// Changed behind rekindle's back. Only `live` finds this.
    Drifted,
    /// Never rebuilt or adopted through this store.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StatusQuery {
    /// Only this pool's servers.
    pub pool: Option<String>,
    /// Also ask the clouds whether each server still runs what the store says. This costs requests for each server.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
    /// For a client that asks every few seconds. The store is read anew, but a cloud's list of servers may be 2 minutes
    /// old, and no cloud is waited for longer than 3 seconds. `live` overrides it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cached: bool,
}

impl StatusQuery {
    pub fn of(pool: &str) -> Self {
        Self { pool: Some(pool.to_owned()), ..Self::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub servers: Vec<ServerStatus>,
    /// What a cloud did not answer. The servers that it concerns are missing from `servers`.
    #[serde(default)]
    pub errors: Vec<StatusError>,
    /// When the oldest of the pools' lists of members was read from its cloud. Left out if no member is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_at: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StatusError {
    /// Null for servers outside the pools.
    pub pool: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AdoptRequest {
    /// Only these members. Default: all.
    pub server_ids: Option<Vec<String>>,
    /// Why this is done, for the record.
    pub reason: Option<String>,
    /// Makes every check, and records nothing.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Adoption {
    pub servers: Vec<AdoptedServer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AdoptedServer {
    pub server_id: String,
    pub server_name: String,
    pub outcome: AdoptOutcome,
    /// Why it was refused, or what the store said of it before.
    pub message: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AdoptOutcome {
    /// In a dry run: it would be.
    Adopted,
    /// The store knew already that it runs the pool's input.
    Current,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServerStatus {
    pub pool: Option<String>,
    pub account: String,
    pub server_id: String,
    pub server_name: String,
    pub standing: Standing,
    /// The revision it last reached.
    pub reached: Option<String>,
    pub reached_at: Option<DateTime<Utc>>,
    /// The revision that its pool's input asks for.
    pub wanted: Option<String>,
    /// Since when it has not been current.
    pub behind_since: Option<DateTime<Utc>>,
    /// The run that last changed it.
    pub run_id: Option<String>,
    /// Who said that it runs `reached`, if no run saw that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_by: Option<String>,
}

/// A server that counts against `max_unavailable`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub server_id: String,
    pub run_id: String,
    /// Its run ended badly. The slot is kept until a repair succeeds or the pool is reset.
    pub broken: bool,
    pub since: DateTime<Utc>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    pub name: String,
    pub account: String,
    pub max_unavailable: usize,
    pub unavailable: Vec<Slot>,
    /// Runs that wait for a slot.
    pub waiting: usize,
    /// Failures within the breaker's period.
    pub recent_failures: usize,
    pub breaker_failures: usize,
    pub breaker_tripped: bool,
    pub approval: bool,
    /// True also for a pool without a window.
    pub window_open: bool,
    pub window_opens_at: Option<DateTime<Utc>>,
    /// Names what a reset would clear. Send it with the reset, which is then refused if that has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleStatus {
    pub name: String,
    pub pool: String,
    pub action: String,
    pub cron: String,
    pub timezone: String,
    /// The next five times.
    pub next: Vec<DateTime<Utc>>,
    pub last_run_id: Option<String>,
    pub last_success: Option<DateTime<Utc>>,
    /// Ticks that passed while no daemon ran.
    pub missed: u64,
}

/// Requests left at a cloud, by its own headers or else by our count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allowance {
    pub remaining: u32,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AccountStatus {
    pub name: String,
    pub cloud: CloudKind,
    pub allowance: Allowance,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Freeze {
    pub frozen: bool,
    pub by: Option<String>,
    pub since: Option<DateTime<Utc>>,
    /// Names this freeze. Send it when you unfreeze, which is then refused if another freeze has taken its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
}
