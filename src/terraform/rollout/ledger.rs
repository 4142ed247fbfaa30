//! What `rekindle_rollout` remembers of each server. This is a stored format: see `STATE_VERSION`.

use std::collections::BTreeMap;

use rekindle_actions::Build;
use serde::{Deserialize, Serialize};

use crate::api::{Member, Run};

/// The outcome of its wipe is unknown, so it is left alone until a person asks.
pub const IN_DOUBT: &str = "in doubt";
/// Its run changed it and then failed. It is behind every revision.
const FAILED: &str = "failed";

/// Kept in the resource's private state, except for `revisions`, which is an attribute.
#[derive(Clone, Serialize, Deserialize)]
pub struct Ledger {
    /// By server id: a revision, [`IN_DOUBT`] or [`FAILED`].
    #[serde(skip)]
    pub revisions: BTreeMap<String, String>,
    /// What each revision in use is made of, so that leaving a field out is no change.
    builds: BTreeMap<String, Build>,
    /// By server id: the run that left it in doubt, or failed.
    pub doubts: BTreeMap<String, Attempt>,
    /// By server id: the build fields that such a run cannot have changed.
    #[serde(default)]
    remains: BTreeMap<String, Build>,
    /// The latest rollout, which `rekindle runs retry` may take up outside Terraform.
    latest: Option<Attempt>,
    /// With `serial` it names the next rollout, so that an apply which was killed finds its rollout again.
    lineage: String,
    serial: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Attempt {
    pub run_id: String,
    /// What that run was to build.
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
            return Ok(Self {
                revisions,
                builds: BTreeMap::new(),
                doubts: BTreeMap::new(),
                remains: BTreeMap::new(),
                latest: None,
                lineage,
                serial: 0,
            });
        }
        Ok(Self { revisions, ..serde_json::from_slice(private)? })
    }

    pub fn private(&self) -> Vec<u8> {
        let mut kept = self.clone();
        kept.doubts.retain(|server, _| self.is_unsettled(server));
        kept.remains.retain(|server, _| self.is_unsettled(server));
        let attempted = || kept.doubts.values().map(|attempt| &attempt.revision);
        kept.builds.retain(|revision, _| self.revisions.values().chain(attempted()).any(|used| used == revision));
        serde_json::to_vec(&kept).expect("maps of text are valid JSON")
    }

    pub fn is_unsettled(&self, server: &str) -> bool {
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
    pub fn behind(&self, servers: &[String], wanted: Option<&Build>, retries: &[String]) -> Vec<String> {
        let mut behind = servers.to_vec();
        behind.retain(|server| self.standing(server, wanted, retries) == Standing::Behind);
        behind.sort_by_key(|server| !self.is_unsettled(server));
        behind
    }

    /// Forgets the servers that are not listed, and takes the new ones to run `wanted`.
    pub fn adopt(&mut self, servers: &[String], wanted: &Build) {
        self.revisions.retain(|server, _| servers.contains(server));
        self.builds.insert(wanted.revision(), wanted.clone());
        for server in servers {
            self.revisions.entry(server.clone()).or_insert_with(|| wanted.revision());
        }
    }

    /// The idempotency key of the next rollout.
    pub fn key(&self, revision: &str) -> String {
        format!("{}{revision}", self.key_prefix())
    }

    /// The revision that a rollout was to build, if it is the next one or a retry of the latest.
    pub fn awaits(&self, run: &Run) -> Option<String> {
        match &run.retry_of {
            Some(first) => self.latest.clone().filter(|latest| latest.run_id == *first).map(|latest| latest.revision),
            None => run.input.get("idempotency_key")?.as_str()?.strip_prefix(&self.key_prefix()).map(str::to_owned),
        }
    }

    fn key_prefix(&self) -> String {
        format!("rekindle_rollout:{}:{}:", self.lineage, self.serial)
    }

    /// Takes in how an awaited rollout ended.
    pub fn record(&mut self, run: &Run, revision: &str) {
        self.latest = Some(Attempt { run_id: run.id.clone(), revision: revision.to_owned() });
        self.record_members(&run.members, revision);
    }

    fn record_members(&mut self, members: &[Member], revision: &str) {
        self.serial += 1;
        for member in members {
            let (Some(state), Some(run_id)) = (member.state, &member.run_id) else { continue };
            // A run gives a UUID in lower case, however it was listed.
            let id = &member.server_id;
            let listed = self.revisions.keys().filter(|listed| listed.eq_ignore_ascii_case(id));
            let Some(server) = &listed.max_by_key(|listed| *listed == id).cloned() else { continue };
            if state.is_good() {
                self.reach(server, revision);
            } else if !state.is_final() || member.changed {
                let remains =
                    self.build_of(server).zip(self.builds.get(revision)).map(|(had, tried)| had.despite(tried));
                self.remains.insert(server.clone(), remains.unwrap_or_default());
                self.revisions.insert(server.clone(), if state.is_final() { FAILED } else { IN_DOUBT }.to_owned());
                self.doubts.insert(server.clone(), Attempt { run_id: run_id.clone(), revision: revision.to_owned() });
            }
        }
    }

    /// Fields that `revision` leaves out carry forward, as they do on the server.
    pub fn reach(&mut self, server: &str, revision: &str) {
        let build = self.build_of(server).zip(self.builds.get(revision)).map(|(earlier, newer)| earlier.with(newer));
        let reached = build.as_ref().map_or_else(|| revision.to_owned(), Build::revision);
        self.builds.extend(build.map(|build| (reached.clone(), build)));
        self.revisions.insert(server.to_owned(), reached);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::api::State;

    fn build(mut fields: Value) -> Build {
        fields["server_id"] = "1".into();
        rekindle_actions::find("server_rebuild").unwrap().parse(fields).unwrap().build().clone()
    }

    fn member(server: &str, state: Option<State>, changed: bool, run_id: &str) -> Member {
        let run_id = state.map(|_| run_id.to_owned());
        Member { server_id: server.into(), server_name: server.into(), run_id, state, changed, ..Member::default() }
    }

    fn ids(servers: &[&str]) -> Vec<String> {
        servers.iter().map(|server| server.to_string()).collect()
    }

    fn adopted(servers: &[String], build: &Build) -> Ledger {
        let mut ledger = Ledger::open(BTreeMap::new(), &[]).unwrap();
        ledger.adopt(servers, build);
        ledger
    }

    fn roll(ledger: &mut Ledger, servers: &[String], wanted: &Build, members: &[Member]) {
        ledger.adopt(servers, wanted);
        ledger.record_members(members, &wanted.revision());
        *ledger = Ledger::open(ledger.revisions.clone(), &ledger.private()).unwrap();
    }

    #[test]
    fn a_field_that_is_left_out_and_later_restored_is_no_change() {
        let servers = ids(&["1"]);
        let mut ledger = adopted(&servers, &build(json!({"image": "debian-12", "user_data": "#!/bin/a"})));
        assert!(ledger.behind(&servers, Some(&build(json!({"user_data": "#!/bin/a"}))), &[]).is_empty());
        let done = [member("1", Some(State::Succeeded), true, "r")];
        roll(&mut ledger, &servers, &build(json!({"user_data": "#!/bin/b"})), &done);
        let restored = build(json!({"image": "debian-12", "user_data": "#!/bin/b"}));
        assert!(ledger.behind(&servers, Some(&restored), &[]).is_empty());
    }

    #[test]
    fn a_failure_forgets_only_the_fields_that_it_was_to_change() {
        let servers = ids(&["1"]);
        let (with_image, without) =
            (build(json!({"image": "a", "user_data": "#!/b"})), build(json!({"user_data": "#!/b"})));
        for (attempt, is_known) in [(without.clone(), true), (build(json!({"image": "b"})), false)] {
            let mut ledger = adopted(&servers, &build(json!({"image": "a", "user_data": "#!/a"})));
            roll(&mut ledger, &servers, &attempt, &[member("1", Some(State::Failed), true, "r1")]);
            roll(&mut ledger, &servers, &without, &[member("1", Some(State::Succeeded), true, "r2")]);
            assert_eq!(ledger.behind(&servers, Some(&with_image), &[]).is_empty(), is_known);
        }
    }

    #[test]
    fn a_failed_server_goes_first_and_is_behind_the_old_revision_too() {
        let (servers, old, new) = (ids(&["1", "2", "3"]), build(json!({"image": "a"})), build(json!({"image": "b"})));
        let mut ledger = adopted(&servers, &old);
        let members = [member("2", Some(State::Refused), false, "r2"), member("3", Some(State::Failed), true, "r3")];
        roll(&mut ledger, &servers, &new, &members);
        assert_eq!(ledger.behind(&servers, Some(&new), &[]), ["3", "1", "2"]);
        assert_eq!(ledger.behind(&servers, Some(&old), &[]), ["3"]);
    }

    #[test]
    fn a_server_listed_in_upper_case_is_not_wiped_at_every_apply() {
        let (servers, new) = (ids(&["AB-12"]), build(json!({"image": "b"})));
        let mut ledger = adopted(&servers, &build(json!({"image": "a"})));
        roll(&mut ledger, &servers, &new, &[member("ab-12", Some(State::Succeeded), true, "r")]);
        assert!(ledger.behind(&servers, Some(&new), &[]).is_empty());
    }

    #[test]
    fn asking_for_a_retry_holds_for_one_doubt_only() {
        let (servers, new) = (ids(&["1"]), build(json!({"image": "b"})));
        let mut ledger = adopted(&servers, &build(json!({"image": "a"})));
        roll(&mut ledger, &servers, &new, &[member("1", Some(State::NeedsAttention), true, "first")]);
        assert_eq!(ledger.behind(&servers, Some(&new), &ids(&["first"])), ["1"]);
        roll(&mut ledger, &servers, &new, &[member("1", Some(State::NeedsAttention), true, "second")]);
        assert!(ledger.behind(&servers, Some(&new), &ids(&["first"])).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 128, ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_servers_known_to_differ_are_behind(
            applies in prop::collection::vec((0..3usize, prop::collection::vec(0..5usize, 3)), 1..8),
        ) {
            let servers = ids(&["0", "1", "2"]);
            let builds = ["a", "b", "c"].map(|image| build(json!({"image": image})));
            let mut ledger = adopted(&servers, &builds[0]);
            let (mut runs, mut in_doubt, mut keys) = ([Some(0); 3], [false; 3], Vec::new());
            for (wanted, fates) in applies {
                let mut behind = ledger.behind(&servers, Some(&builds[wanted]), &[]);
                behind.sort();
                let expected: Vec<_> = (0..3).filter(|&i| !in_doubt[i] && runs[i] != Some(wanted)).collect();
                prop_assert_eq!(behind, expected.iter().map(usize::to_string).collect::<Vec<_>>());
                let members: Vec<_> = expected.into_iter().map(|i| {
                    let (state, changed) = [
                        (Some(State::Succeeded), true), (Some(State::Failed), true), (Some(State::NeedsAttention), true),
                        (Some(State::Refused), false), (None, false),
                    ][fates[i]];
                    if changed {
                        runs[i] = (state == Some(State::Succeeded)).then_some(wanted);
                    }
                    in_doubt[i] = state == Some(State::NeedsAttention);
                    member(&servers[i], state, changed, "r")
                }).collect();
                let key = ledger.key(&builds[wanted].revision());
                prop_assert!(!keys.contains(&key));
                keys.push(key);
                roll(&mut ledger, &servers, &builds[wanted], &members);
            }
        }
    }
}
