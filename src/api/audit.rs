//! What people did that belongs to no run.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    pub at: DateTime<Utc>,
    /// The token's name, or the local user.
    pub by: String,
    pub what: Act,
    pub pool: Option<String>,
    pub server_ids: Vec<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Freeze,
    Unfreeze,
    /// Of a pool's breaker and of its broken servers.
    Reset,
    Adopt,
    /// The store's record of a server was deleted.
    Forget,
}

impl AuditEntry {
    pub fn new(what: Act, by: &str, at: DateTime<Utc>) -> Self {
        Self { at, by: by.to_owned(), what, pool: None, server_ids: Vec::new(), reason: None }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AuditPage {
    /// Newest first, 100 at most.
    pub entries: Vec<AuditEntry>,
    /// The cursor of the next page, or null on the last.
    pub next: Option<String>,
}
