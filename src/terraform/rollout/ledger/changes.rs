//! The resource's last change of each server, and where a rollback of that change leaves the server.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use rekindle_actions::Build;
use serde::{Deserialize, Serialize};

use super::{Attempt, FAILED, IN_DOUBT, Ledger, PENDING};
use crate::api::{Member, Run};

/// A later apply replaces it, and so puts every earlier rollback out of date.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    /// The rollout that made it, or a retry of one member.
    pub run_id: String,
    /// When that run was created, by the store's clock.
    pub at: DateTime<Utc>,
    /// The revision that the server had last reached until then, if any is known.
    before: Option<String>,
    /// None unless the run succeeded.
    after: Option<String>,
    /// Otherwise, the revision that it was to build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tried: Option<String>,
    /// The server's run in the latest rollback that was taken in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rollback: Option<String>,
    /// The revision that a rollback last reached.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored: Option<String>,
}

impl Change {
    /// The latest first.
    pub(super) fn revisions(&self) -> impl Iterator<Item = &String> {
        [&self.restored, &self.after, &self.before].into_iter().flatten()
    }
}

/// What the store's runs tell of the build that a rollback reached.
#[derive(Default)]
pub struct Restored {
    /// The store's name for it. It may cover other fields than the ledger's, such as the values of placeholders.
    pub revision: String,
    /// Some of its fields.
    pub fields: Build,
    /// Whether the change itself had reached it, as when a rollback is rolled back.
    pub is_of_change: bool,
}

impl Ledger {
    pub fn changes(&self) -> &BTreeMap<String, Change> {
        &self.changes
    }

    /// Whether `wanted` is the very build that a rollback has taken off the server.
    pub fn went_back_from(&self, server: &str, wanted: &Build) -> bool {
        let Some(change) = self.changes.get(server).filter(|change| change.rollback.is_some()) else { return false };
        let after = change.after.as_ref().and_then(|revision| self.builds.get(revision));
        let is_undone = after.is_some_and(|after| after.covers(wanted)) || change.tried == Some(wanted.revision());
        is_undone && !self.is_unsettled(server)
    }

    /// Whether a rollback's run has nothing more to tell.
    pub fn has_taken_in(&self, server: &str, run: &Run) -> bool {
        self.is_rollback_of(server, &run.id) && !self.is_unsettled(server)
    }

    pub fn is_rollback_of(&self, server: &str, run_id: &str) -> bool {
        self.changes.get(server).is_some_and(|change| change.rollback.as_deref() == Some(run_id))
    }

    fn reached(&self, server: &str) -> Option<String> {
        self.revisions.get(server).filter(|revision| self.builds.contains_key(*revision)).cloned()
    }

    fn last_reached(&self, server: &str) -> Option<String> {
        self.reached(server).or_else(|| self.changes.get(server)?.revisions().next().cloned())
    }

    /// The servers that a rollout has changed, or found to need no change.
    pub(super) fn changed_by(&self, members: &[Member]) -> Vec<String> {
        let changed = self.on_record(members).into_iter().filter(|(_, member)| member.is_done() || member.changed);
        changed.map(|(server, _)| server).collect()
    }

    /// Notes what `servers` ran before and after `record` took in what `run` did to them.
    pub(super) fn noting_change(&mut self, run: &Run, servers: Vec<String>, record: impl FnOnce(&mut Self)) {
        let earlier: Vec<_> = servers.iter().map(|server| self.last_reached(server)).collect();
        record(self);
        for (server, before) in servers.into_iter().zip(earlier) {
            let (run_id, after) = (run.id.clone(), self.reached(&server));
            let tried = self.doubts.get(&server).filter(|_| after.is_none()).map(|attempt| attempt.revision.clone());
            let change = Change { run_id, at: run.created_at, before, after, tried, rollback: None, restored: None };
            self.changes.insert(server, change);
        }
        self.notes_changes = true;
    }

    /// The latest rollout, if a provider that noted no changes recorded it.
    pub fn unnoted_rollout(&self) -> Option<String> {
        self.latest.as_ref().filter(|_| !self.notes_changes).map(|latest| latest.run_id.clone())
    }

    /// Makes up for that, except that what the servers ran before is lost.
    pub fn note_late(&mut self, rollout: &Run) {
        self.noting_change(rollout, self.changed_by(&rollout.members), |_| {});
        self.changes.values_mut().for_each(|change| change.before = None);
    }

    /// Whether the store's revision is one that the change went from or to, so that its fields need no looking up.
    pub fn knows_revision(&self, server: &str, revision: &str) -> bool {
        self.changes.get(server).is_some_and(|change| change.revisions().any(|known| known == revision))
    }

    /// Takes in a rollback's run that succeeded.
    ///
    /// The ledger's own build is preferred, since it has the image as the configuration spells it, and fields that
    /// were only adopted. But the store goes back to what it last saw, which someone may have built outside Terraform.
    pub fn go_back(&mut self, server: &str, run_id: &str, restored: Restored) {
        let is_known = self.knows_revision(server, &restored.revision);
        let Some(change) = self.changes.get_mut(server) else { return };
        let expected = if restored.is_of_change { &change.after } else { &change.before };
        let agrees = |build: &Build| build.despite(&restored.fields) == *build;
        let expected = expected.clone().filter(|revision| !is_known && self.builds.get(revision).is_some_and(agrees));
        let revision = expected.unwrap_or(restored.revision);
        self.builds.entry(revision.clone()).or_insert(restored.fields);
        (change.rollback, change.restored) = (Some(run_id.to_owned()), Some(revision.clone()));
        self.revisions.insert(server.to_owned(), revision);
    }

    /// Takes in a rollback's run that has changed the server, or may have, and has not succeeded.
    pub fn break_off(&mut self, server: &str, run_id: &str, is_final: bool) {
        let Some(change) = self.changes.get_mut(server) else { return };
        change.rollback = Some(run_id.to_owned());
        // A change that failed has noted its own remains, which a rollback of it keeps too.
        if let Some(after) = change.after.as_ref().and_then(|revision| self.builds.get(revision)) {
            let before = change.before.as_ref().and_then(|revision| self.builds.get(revision));
            let remains = before.map(|before| before.despite(after));
            self.remains.insert(server.to_owned(), remains.unwrap_or_default());
        }
        self.revisions.insert(server.to_owned(), if is_final { FAILED } else { IN_DOUBT }.to_owned());
        self.doubts.insert(server.to_owned(), Attempt { run_id: run_id.to_owned(), revision: PENDING.to_owned() });
    }

    /// The rollback that was taken in has ended without having changed the server after all.
    pub fn withdraw_rollback(&mut self, server: &str) {
        let Some(change) = self.changes.get_mut(server) else { return };
        change.rollback = None;
        self.revisions.insert(server.to_owned(), change.after.clone().unwrap_or_else(|| FAILED.to_owned()));
        self.doubts.remove(server);
    }
}
