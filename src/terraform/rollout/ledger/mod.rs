//! What `rekindle_rollout` remembers of each server. This is a stored format: see `STATE_VERSION`.

mod changes;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rekindle_actions::Build;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::wanted::Listed;
use crate::api::{Member, Run};
use changes::Change;
pub use changes::Restored;

/// The outcome of its wipe is unknown, so it is left alone until a person asks.
pub const IN_DOUBT: &str = "in doubt";
/// Its run changed it and then failed. It is behind every revision.
const FAILED: &str = "failed";
/// It was not adopted, and no run has reached it yet. It is behind every revision.
const PENDING: &str = "pending";
/// Begins the name of a rollout whose servers are to reach different revisions. Any other is named by its revision.
const MIXED: &str = "mixed-";

/// Kept in the resource's private state, except for `revisions`, which is an attribute.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// By server id: a revision, [`IN_DOUBT`], [`FAILED`] or [`PENDING`].
    #[serde(skip)]
    pub revisions: BTreeMap<String, String>,
    /// What each revision in use is made of, so that leaving a field out is no change.
    builds: BTreeMap<String, Build>,
    /// By server id: the run that left it in doubt, or failed.
    pub doubts: BTreeMap<String, Attempt>,
    /// By server id: the build fields that such a run cannot have changed.
    #[serde(default)]
    remains: BTreeMap<String, Build>,
    /// By server id: the run that left it as it was, since it was busy or was refused. Someone may retry that run.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    misses: BTreeMap<String, Attempt>,
    /// By server id: the revision that a [`MIXED`] rollout has yet to bring it to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    aims: BTreeMap<String, String>,
    /// The servers whose build was read from a run after a killed apply. A run shows a stand-in for its user data, so
    /// such a build has another digest for it than the configuration gives.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    known_from_runs: BTreeSet<String>,
    /// By server id: the resource's last change of it, which `rekindle runs rollback` may undo outside Terraform.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    changes: BTreeMap<String, Change>,
    /// False in a state from a provider that kept no `changes`.
    #[serde(default)]
    notes_changes: bool,
    /// The latest rollout, which `rekindle runs retry` may take up outside Terraform.
    latest: Option<Attempt>,
    /// With `serial` it names the next rollout, so that an apply which was killed finds its rollout again.
    lineage: String,
    serial: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub run_id: String,
    /// What that run was to build. For a rollout, its name.
    pub revision: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    New,
    Current,
    Behind,
    InDoubt,
}

impl Ledger {
    pub fn open(revisions: BTreeMap<String, String>, private: &[u8]) -> serde_json::Result<Self> {
        if private.is_empty() {
            let lineage = format!("{:016x}", fastrand::u64(..));
            return Ok(Self { revisions, lineage, ..Self::default() });
        }
        Ok(Self { revisions, ..serde_json::from_slice(private)? })
    }

    pub fn private(&self) -> Vec<u8> {
        let mut kept = self.clone();
        kept.doubts.retain(|server, _| self.is_unsettled(server));
        kept.remains.retain(|server, _| self.is_unsettled(server));
        kept.misses.retain(|server, _| self.revisions.contains_key(server));
        kept.aims.retain(|server, _| self.revisions.contains_key(server));
        kept.known_from_runs.retain(|server| self.revisions.contains_key(server));
        kept.changes.retain(|server, _| self.revisions.contains_key(server));
        let attempted = kept.doubts.values().chain(kept.misses.values()).chain(&kept.latest);
        let attempted = attempted.map(|attempt| &attempt.revision).chain(kept.aims.values());
        let changed = kept.changes.values().flat_map(Change::revisions);
        let used: HashSet<_> = self.revisions.values().chain(attempted).chain(changed).collect();
        kept.builds.retain(|revision, _| used.contains(revision));
        serde_json::to_vec(&kept).expect("maps of text are valid JSON")
    }

    fn is_unsettled(&self, server: &str) -> bool {
        self.revisions.get(server).is_some_and(|revision| [FAILED, IN_DOUBT].contains(&revision.as_str()))
    }

    fn build_of(&self, server: &str) -> Option<&Build> {
        if self.is_unsettled(server) { self.remains.get(server) } else { self.builds.get(self.revisions.get(server)?) }
    }

    /// `wanted` is None while it is unknown, which may put any server behind. `retries` are run ids.
    pub fn standing(&self, server: &str, wanted: Option<&Build>, retries: &[String]) -> Standing {
        let Some(revision) = self.revisions.get(server) else { return Standing::New };
        let is_reached = |wanted: &Build| {
            *revision == wanted.revision() || self.builds.get(revision).is_some_and(|built| built.covers(wanted))
        };
        match revision.as_str() {
            IN_DOUBT if !self.doubts.get(server).is_some_and(|doubt| retries.contains(&doubt.run_id)) => {
                Standing::InDoubt
            }
            _ if wanted.is_some_and(is_reached) => Standing::Current,
            _ => Standing::Behind,
        }
    }

    /// Servers that are broken already come first, so that a bad revision does not claim a new canary at each apply.
    pub fn in_order<'a>(&self, servers: impl Iterator<Item = &'a String>) -> Vec<String> {
        let mut servers: Vec<_> = servers.cloned().collect();
        servers.sort_by_key(|server| !self.is_unsettled(server));
        servers
    }

    pub fn behind(&self, servers: &[Listed], retries: &[String]) -> Vec<String> {
        let is_behind =
            |server: &&Listed| self.standing(&server.id, server.build.as_ref(), retries) == Standing::Behind;
        self.in_order(servers.iter().filter(is_behind).map(|server| &server.id))
    }

    /// Forgets the servers that are not listed. A new one is taken to run its build if `is_adopted`, or else is behind.
    pub fn list(&mut self, servers: &[Listed], is_adopted: impl Fn(&String) -> bool) {
        let ids: HashSet<_> = servers.iter().map(|server| &server.id).collect();
        self.revisions.retain(|server, _| ids.contains(server));
        for Listed { id, build } in servers {
            let revision = build.as_ref().map(|build| self.keep(build.clone())).filter(|_| is_adopted(id));
            self.revisions.entry(id.clone()).or_insert_with(|| revision.unwrap_or_else(|| PENDING.to_owned()));
        }
    }

    fn keep(&mut self, build: Build) -> String {
        let revision = build.revision();
        self.builds.insert(revision.clone(), build);
        revision
    }

    /// A run gives a UUID in lower case, however it was listed, and a server first met in a run is on record that way.
    pub fn respell(&mut self, listed: &HashSet<&String>) {
        fn rename<T>(map: &mut BTreeMap<String, T>, from: &str, to: &str) {
            if let Some(value) = map.remove(from) {
                map.insert(to.to_owned(), value);
            }
        }
        let unlisted = self.revisions.keys().filter(|server| !listed.contains(server));
        let unlisted: HashMap<_, _> = unlisted.map(|server| (server.to_ascii_lowercase(), server.clone())).collect();
        for &to in listed {
            let from = unlisted.get(&to.to_ascii_lowercase()).filter(|_| !self.revisions.contains_key(to));
            let Some(from) = from else { continue };
            rename(&mut self.revisions, from, to);
            rename(&mut self.doubts, from, to);
            rename(&mut self.remains, from, to);
            rename(&mut self.misses, from, to);
            rename(&mut self.aims, from, to);
            rename(&mut self.changes, from, to);
            if self.known_from_runs.remove(from) {
                self.known_from_runs.insert(to.clone());
            }
        }
    }

    /// Each member with its server as it is on record, or else as the run spells it.
    fn on_record<'a>(&self, members: &'a [Member]) -> Vec<(String, &'a Member)> {
        let spellings: HashMap<_, _> = self.revisions.keys().map(|id| (id.to_ascii_lowercase(), id)).collect();
        let spelling = |id: &String| match self.revisions.contains_key(id) {
            true => id.clone(),
            false => spellings.get(id).copied().unwrap_or(id).clone(),
        };
        members.iter().map(|member| (spelling(&member.server_id), member)).collect()
    }

    /// Notes what the next rollout is to build on each of `behind`, and names that rollout.
    pub fn aim(&mut self, servers: &[Listed], behind: &[String]) -> String {
        let behind: HashSet<_> = behind.iter().collect();
        let behind = servers.iter().filter(|server| behind.contains(&server.id));
        self.aims = behind.filter_map(|server| Some((server.id.clone(), server.build.as_ref()?.revision()))).collect();
        let revisions: BTreeSet<_> = self.aims.values().cloned().collect();
        if let Some(only) = revisions.first().filter(|_| revisions.len() == 1) {
            self.aims.clear();
            return only.clone();
        }
        let digest = Sha256::digest(serde_json::json!(self.aims).to_string());
        format!("{MIXED}{}", hex::encode(&digest[..8]))
    }

    /// The idempotency key of the next rollout.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.key_prefix())
    }

    /// The name of a rollout, if it is the next one or a retry of the latest.
    pub fn awaits(&self, run: &Run) -> Option<String> {
        match &run.retry_of {
            Some(first) => self.latest.clone().filter(|latest| latest.run_id == *first).map(|latest| latest.revision),
            None => run.input.get("idempotency_key")?.as_str()?.strip_prefix(&self.key_prefix()).map(str::to_owned),
        }
    }

    fn key_prefix(&self) -> String {
        format!("rekindle_rollout:{}:{}:", self.lineage, self.serial)
    }

    /// Puts on record the new servers that a killed apply had decided to rebuild, so that none is adopted instead.
    pub fn expect(&mut self, members: &[Member]) {
        for (server, _) in self.on_record(members) {
            self.revisions.entry(server).or_insert_with(|| PENDING.to_owned());
        }
    }

    /// The servers of which a killed apply left no note of what they were to build, each with its own run.
    pub fn unknown_aims(&mut self, run: &Run, name: &str) -> Vec<(String, String)> {
        if run.retry_of.is_none() {
            self.aims.clear();
        }
        let unknown = self.on_record(&run.members).into_iter();
        let unknown = unknown.filter(|(server, _)| name.starts_with(MIXED) && !self.aims.contains_key(server));
        unknown.filter_map(|(server, member)| Some((server, member.run_id.clone()?))).collect()
    }

    /// Notes what a server was to build, as its own run shows it.
    pub fn aim_as_shown(&mut self, server: &str, shown: Build) {
        let revision = self.keep(shown);
        self.aims.insert(server.to_owned(), revision);
        self.known_from_runs.insert(server.to_owned());
    }

    pub fn is_known_from_run(&self, server: &str) -> bool {
        self.known_from_runs.contains(server)
    }

    /// A server that has reached `shown` has reached `wanted`, of which that is the form that a run shows.
    pub fn recognise(&mut self, server: &str, shown: &Build, wanted: &Build) {
        if [shown, wanted].iter().any(|build| self.standing(server, Some(build), &[]) == Standing::Current) {
            let revision = self.keep(wanted.clone());
            self.reach(server, &revision);
            self.known_from_runs.remove(server);
        }
    }

    /// Takes in how an awaited rollout ended.
    pub fn record(&mut self, run: &Run, name: &str) {
        self.latest = Some(Attempt { run_id: run.id.clone(), revision: name.to_owned() });
        self.noting_change(run, self.changed_by(&run.members), |ledger| ledger.record_members(&run.members, name));
    }

    fn record_members(&mut self, members: &[Member], name: &str) {
        self.serial += 1;
        for (server, member) in self.on_record(members) {
            let (Some(state), Some(run_id)) = (member.state, &member.run_id) else { continue };
            // If the store no longer has the run that would tell, nothing is known of what the server runs.
            let aim = self.aims.get(&server).map_or(PENDING, String::as_str);
            let revision = if name.starts_with(MIXED) { aim } else { name }.to_owned();
            let attempt = Attempt { run_id: run_id.clone(), revision };
            if member.is_done() {
                self.reach(&server, &attempt.revision);
                self.aims.remove(&server);
            } else if !state.is_final() || member.changed {
                let tried = self.builds.get(&attempt.revision);
                let remains = self.build_of(&server).zip(tried).map(|(had, tried)| had.despite(tried));
                self.remains.insert(server.clone(), remains.unwrap_or_default());
                self.revisions.insert(server.clone(), if state.is_final() { FAILED } else { IN_DOUBT }.to_owned());
                self.misses.remove(&server);
                self.doubts.insert(server, attempt);
            } else {
                self.misses.insert(server, attempt);
            }
        }
    }

    /// The members' runs that did not succeed, but may have been resolved or retried since.
    pub fn attempts(&self) -> Vec<(String, Attempt)> {
        let doubts = self.doubts.iter().filter(|(server, _)| self.is_unsettled(server));
        let doubts = doubts.filter(|(server, attempt)| !self.is_rollback_of(server, &attempt.run_id));
        doubts.chain(&self.misses).map(|(server, attempt)| (server.clone(), attempt.clone())).collect()
    }

    /// Takes in that one of [`Self::attempts`] has succeeded after all, in `run`.
    pub fn record_success(&mut self, server: &str, attempt: &Attempt, run: &Run) {
        self.noting_change(run, vec![server.to_owned()], |ledger| ledger.reach(server, &attempt.revision));
    }

    /// Fields that `revision` leaves out carry forward, as they do on the server.
    fn reach(&mut self, server: &str, revision: &str) {
        let build = self.builds.get(revision).map(|newer| self.build_of(server).unwrap_or(newer).with(newer));
        let reached = build.map_or_else(|| revision.to_owned(), |build| self.keep(build));
        self.revisions.insert(server.to_owned(), reached);
        self.misses.remove(server);
    }
}
