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
    Member { server_id: server.into(), run_id, state, changed, ..Member::default() }
}

fn ids(servers: &[&str]) -> Vec<String> {
    servers.iter().map(|server| server.to_string()).collect()
}

fn all(servers: &[String], build: &Build) -> Vec<Listed> {
    servers.iter().map(|id| Listed { id: id.clone(), build: Some(build.clone()) }).collect()
}

/// Servers 0, 1, ..., each with its own image.
fn each(images: &[&str]) -> Vec<Listed> {
    let listed =
        |(id, image): (usize, &&str)| Listed { id: id.to_string(), build: Some(build(json!({"image": image}))) };
    images.iter().enumerate().map(listed).collect()
}

fn reopened(ledger: &Ledger) -> Ledger {
    Ledger::open(ledger.revisions.clone(), &ledger.private()).unwrap()
}

fn adopted(servers: &[String], build: &Build) -> Ledger {
    let mut ledger = Ledger::open(BTreeMap::new(), &[]).unwrap();
    ledger.list(&all(servers, build), |_| true);
    ledger
}

fn roll(ledger: &mut Ledger, servers: &[String], wanted: &Build, members: &[Member]) {
    ledger.list(&all(servers, wanted), |_| true);
    ledger.record_members(members, &wanted.revision());
    *ledger = reopened(ledger);
}

#[test]
fn a_field_that_is_left_out_and_later_restored_is_no_change() {
    let servers = ids(&["1"]);
    let mut ledger = adopted(&servers, &build(json!({"image": "debian-12", "user_data": "#!/bin/a"})));
    assert!(ledger.behind(&all(&servers, &build(json!({"user_data": "#!/bin/a"}))), &[]).is_empty());
    let done = [member("1", Some(State::Succeeded), true, "r")];
    roll(&mut ledger, &servers, &build(json!({"user_data": "#!/bin/b"})), &done);
    let restored = build(json!({"image": "debian-12", "user_data": "#!/bin/b"}));
    assert!(ledger.behind(&all(&servers, &restored), &[]).is_empty());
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
        assert_eq!(ledger.behind(&all(&servers, &with_image), &[]).is_empty(), is_known);
    }
}

#[test]
fn a_failed_server_goes_first_and_is_behind_the_old_revision_too() {
    let (servers, old, new) = (ids(&["1", "2", "3"]), build(json!({"image": "a"})), build(json!({"image": "b"})));
    let mut ledger = adopted(&servers, &old);
    let members = [member("2", Some(State::Refused), false, "r2"), member("3", Some(State::Failed), true, "r3")];
    roll(&mut ledger, &servers, &new, &members);
    assert_eq!(ledger.behind(&all(&servers, &new), &[]), ["3", "1", "2"]);
    assert_eq!(ledger.behind(&all(&servers, &old), &[]), ["3"]);
}

#[test]
fn a_server_listed_in_upper_case_is_not_wiped_at_every_apply() {
    let (servers, new) = (ids(&["AB-12"]), build(json!({"image": "b"})));
    let mut ledger = adopted(&servers, &build(json!({"image": "a"})));
    roll(&mut ledger, &servers, &new, &[member("ab-12", Some(State::Succeeded), true, "r")]);
    assert!(ledger.behind(&all(&servers, &new), &[]).is_empty());
}

#[test]
fn asking_for_a_retry_holds_for_one_doubt_only() {
    let (servers, new) = (ids(&["1"]), build(json!({"image": "b"})));
    let mut ledger = adopted(&servers, &build(json!({"image": "a"})));
    roll(&mut ledger, &servers, &new, &[member("1", Some(State::NeedsAttention), true, "first")]);
    assert_eq!(ledger.behind(&all(&servers, &new), &ids(&["first"])), ["1"]);
    roll(&mut ledger, &servers, &new, &[member("1", Some(State::NeedsAttention), true, "second")]);
    assert!(ledger.behind(&all(&servers, &new), &ids(&["first"])).is_empty());
}

#[test]
fn a_server_first_met_in_a_run_keeps_its_record_when_it_is_listed_in_upper_case() {
    let (servers, new) = (ids(&["AB-12"]), build(json!({"image": "b"})));
    let mut ledger = Ledger::default();
    let members = [member("ab-12", Some(State::Succeeded), true, "r")];
    ledger.expect(&members);
    ledger.record_members(&members, &new.revision());
    ledger.respell(&servers.iter().collect());
    assert_eq!(ledger.standing("AB-12", Some(&new), &[]), Standing::Current);
}

#[test]
fn a_new_server_that_no_run_has_reached_stays_behind_even_if_adoption_is_asked_for_later() {
    let servers = each(&["a", "b", "c"]);
    let mut ledger = Ledger::default();
    ledger.list(&servers, |id| id == "0");
    let name = ledger.aim(&servers, &ledger.behind(&servers, &[]));
    ledger.record_members(&[member("1", Some(State::Succeeded), true, "r"), member("2", None, false, "")], &name);
    let mut ledger = reopened(&ledger);
    ledger.list(&servers, |_| true);
    assert_eq!(ledger.behind(&servers, &[]), ["2"]);
}

/// Server 1, adopted at `old` and then brought to `new` by a rollout.
fn changed(old: &Build, new: &Build) -> Ledger {
    let servers = ids(&["1"]);
    let mut ledger = adopted(&servers, old);
    ledger.list(&all(&servers, new), |_| true);
    let rollout = json!({
        "id": "rollout", "action": "server_rollout", "state": "succeeded", "account": "a", "cloud": "hetzner",
        "trigger": {"kind": "terraform"}, "input": {}, "message": "", "warnings": [], "evidence": [], "steps": [],
        "output": {}, "changed": true, "orphaned": false, "cancel_requested": false, "hooks": [], "decisions": [],
        "members": [member("1", Some(State::Succeeded), true, "r")],
        "created_at": "2026-01-01T00:00:00Z", "start_by": "2026-01-01T00:00:00Z",
    });
    ledger.record(&serde_json::from_value(rollout).unwrap(), &new.revision());
    reopened(&ledger)
}

#[test]
fn a_rollback_whose_wipe_turns_out_not_to_have_happened_leaves_the_server_as_it_was() {
    let new = build(json!({"image": "b"}));
    let mut ledger = changed(&build(json!({"image": "a"})), &new);
    ledger.break_off("1", "back", false);
    let mut ledger = reopened(&ledger);
    assert!(ledger.standing("1", Some(&new), &[]) == Standing::InDoubt && ledger.attempts().is_empty());
    ledger.withdraw_rollback("1");
    assert_eq!(ledger.standing("1", Some(&new), &[]), Standing::Current);
}

#[test]
fn a_rollback_keeps_the_fields_that_only_the_ledger_knows_unless_the_store_went_elsewhere() {
    let (old, new) = (build(json!({"image": "a", "user_data": "#!/a"})), build(json!({"user_data": "#!/b"})));
    for (user_data, standing) in [("#!/a", Standing::Current), ("#!/other", Standing::Behind)] {
        let (mut ledger, fields) = (changed(&old, &new), build(json!({"user_data": user_data})));
        ledger.go_back("1", "back", Restored { revision: fields.revision(), fields, is_of_change: false });
        let ledger = reopened(&ledger);
        assert_eq!([&old, &new].map(|build| ledger.standing("1", Some(build), &[])), [standing, Standing::Behind]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 128, ..ProptestConfig::default() })]

    #[test]
    fn exactly_the_servers_known_to_differ_are_behind(
        applies in prop::collection::vec(
            (prop::collection::vec(prop::sample::select(vec!["a", "b", "c"]), 3), prop::collection::vec(0..6usize, 3)),
            1..8,
        ),
    ) {
        let mut ledger = Ledger::default();
        ledger.list(&each(&["a"; 3]), |_| true);
        let (mut runs, mut in_doubt, mut keys) = ([Some("a"); 3], [false; 3], Vec::new());
        for (images, fates) in applies {
            let servers = each(&images);
            ledger.list(&servers, |_| true);
            let mut behind = ledger.behind(&servers, &[]);
            behind.sort();
            let expected: Vec<_> = (0..3).filter(|&i| !in_doubt[i] && runs[i] != Some(images[i])).collect();
            prop_assert_eq!(&behind, &expected.iter().map(usize::to_string).collect::<Vec<_>>());
            let members: Vec<_> = expected.into_iter().map(|i| {
                let (state, changed) = [
                    (Some(State::Succeeded), true), (Some(State::Failed), true), (Some(State::NeedsAttention), true),
                    (Some(State::Refused), false), (None, false), (Some(State::Skipped), false),
                ][fates[i]];
                if changed {
                    runs[i] = (state == Some(State::Succeeded)).then_some(images[i]);
                }
                in_doubt[i] = state == Some(State::NeedsAttention);
                Member { busy: state == Some(State::Skipped), ..member(&servers[i].id, state, changed, "r") }
            }).collect();
            let name = ledger.aim(&servers, &behind);
            prop_assert!(!keys.contains(&ledger.key(&name)));
            keys.push(ledger.key(&name));
            ledger.record_members(&members, &name);
            ledger = reopened(&ledger);
        }
    }
}
