//! What the history knows of a run without reading it, and which filters that passes.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::api::{RunQuery, State, TriggerKind};
use crate::engine::model::{PoolName, Run, RunId};
use crate::engine::tables::documents::Document;

#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub id: RunId,
    /// Its ids, and last its name.
    pub(super) server: Vec<String>,
    #[serde(flatten)]
    pub(super) facts: Arc<Facts>,
}

/// What many runs have in common. An index keeps a group for each value of this, and a filter looks at every group, so
/// add no field that differs from run to run.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Facts {
    action: String,
    state: State,
    trigger: TriggerKind,
    pool: Option<PoolName>,
    /// The user or token, and the rule or schedule. None if an earlier release wrote the summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    by: Option<Vec<String>>,
    /// None if an earlier release wrote the summary, or until a rollout's members have been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wiped: Option<bool>,
}

impl Hash for Facts {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (&self.action, self.state, self.trigger as u8, &self.pool, &self.by, self.wiped).hash(hasher);
    }
}

impl Document for Summary {
    const FORMAT: u32 = 1;
}

impl Document for Facts {
    const FORMAT: u32 = Summary::FORMAT;
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let new_id = run.target().and_then(|target| target.new_id.clone());
        let trigger = &run.request.trigger;
        let depends_on_members = run.members().iter().any(|member| member.changed);
        let facts = Facts {
            action: run.request.action.clone(),
            state: run.state(),
            trigger: trigger.kind,
            pool: run.pool.as_ref().map(|pool| pool.name.clone()),
            by: Some(trigger.by.iter().chain(&trigger.name).cloned().collect()),
            wiped: (!depends_on_members).then(|| run.journal.wiped()),
        };
        Self {
            id: run.id.clone(),
            server: [run.shown_server_id(), new_id, run.shown_server_name()].into_iter().flatten().collect(),
            facts: Arc::new(facts),
        }
    }

    /// Of all filters but those of a [`ServerFilter`](super::ServerFilter). A fact that is not known rules nothing out.
    pub fn may_match(&self, query: &RunQuery) -> bool {
        self.facts.may_match(query)
    }

    /// Whether [`Self::may_match`] is the last word.
    pub fn can_answer(&self, query: &RunQuery) -> bool {
        (query.by.is_none() || self.facts.by.is_some()) && (query.wipes.is_none() || self.facts.wiped.is_some())
    }

    pub(super) fn set_wiped(&mut self, wiped: bool) {
        Arc::make_mut(&mut self.facts).wiped = Some(wiped);
    }

    /// Takes the facts that it lacks from another summary of its run.
    pub(super) fn complete_from(&mut self, whole: &Self) {
        let facts = Arc::make_mut(&mut self.facts);
        facts.by = facts.by.take().or_else(|| whole.facts.by.clone());
        facts.wiped = facts.wiped.or(whole.facts.wiped);
    }
}

impl Facts {
    pub fn is_complete(&self) -> bool {
        self.by.is_some() && self.wiped.is_some()
    }

    pub fn may_match(&self, query: &RunQuery) -> bool {
        query.pool.as_deref().is_none_or(|pool| self.pool.as_deref() == Some(pool))
            && query.action.as_ref().is_none_or(|action| self.action == *action)
            && query.state.is_none_or(|state| self.state == state)
            && query.trigger.is_none_or(|trigger| self.trigger == trigger)
            && query.unfinished.is_none_or(|unfinished| self.state.is_final() != unfinished)
            && query.by.as_ref().zip(self.by.as_ref()).is_none_or(|(name, names)| names.contains(name))
            && query.wipes.zip(self.wiped).is_none_or(|(wanted, wiped)| wanted == wiped)
    }
}
