//! What a run changes on each of its servers. Only the part for operators can hold a secret.

use rekindle_actions::user_data::PartDiff;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// In the order in which the run takes the first server of each.
    pub groups: Vec<DiffGroup>,
    pub warnings: Vec<String>,
}

/// The servers that get the same change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DiffGroup {
    pub servers: Vec<NamedServer>,
    pub effect: DiffEffect,
    pub fields: Vec<FieldDiff>,
    /// A unified diff of each part that differs, with its placeholders unfilled. Null unless an operator asks and
    /// `keep_revisions` is set.
    pub user_data: Option<Vec<PartDiff>>,
    /// What the comparison rests on, or why it is not whole.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NamedServer {
    pub server_id: String,
    pub server_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiffEffect {
    Wipe,
    /// The action changes the servers, and leaves their disks alone.
    Change,
    None,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldDiff {
    pub name: String,
    /// What the servers run. Null if that is not known. User data stands here as its digest.
    pub before: Option<String>,
    pub after: Option<String>,
    pub changed: bool,
}

impl Diff {
    /// The diff as viewers may see it.
    pub fn public(mut self) -> Self {
        let mut has_text = false;
        for group in &mut self.groups {
            has_text |= group.user_data.take().is_some_and(|parts| !parts.is_empty());
        }
        self.warnings.extend(has_text.then(|| "only operators are shown the user data".to_owned()));
        self
    }
}
