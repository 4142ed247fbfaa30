//! Asking for a page of the history.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Run, State, TriggerKind};

/// Filters for the history, which is listed newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunQuery {
    /// A server's id or name.
    pub server: Option<String>,
    pub pool: Option<String>,
    pub action: Option<String>,
    pub state: Option<State>,
    pub trigger: Option<TriggerKind>,
    /// Only runs that are not final.
    pub unfinished: Option<bool>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// Runs per page: 50 unless given, 500 at most.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub runs: Vec<Run>,
    /// The cursor of the next page, or null on the last.
    pub next: Option<String>,
    /// The keys of documents in the store that cannot be read. A run among them is missing from `runs`.
    #[serde(default)]
    pub unreadable: Vec<String>,
}
