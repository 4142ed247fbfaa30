use super::*;
use crate::api::{Control, Diff, DiffEffect};

/// Each group as its servers, its effect, and the lines of user data that change.
fn outline(diff: &Diff) -> Vec<(String, DiffEffect, String)> {
    let outline = |group: &crate::api::DiffGroup| {
        let names: Vec<_> = group.servers.iter().map(|server| server.server_name.as_str()).collect();
        let lines = group.user_data.iter().flatten().flat_map(|part| part.diff.lines());
        let lines: Vec<_> = lines.filter(|line| line[1..].starts_with("echo")).collect();
        (names.join(" "), group.effect, lines.join(" "))
    };
    diff.groups.iter().map(outline).collect()
}

fn images(diff: &Diff) -> Vec<[String; 2]> {
    let name = |text: &Option<String>| text.as_deref().unwrap().split(" (").next().unwrap().to_owned();
    diff.groups.iter().map(|group| [name(&group.fields[0].before), name(&group.fields[0].after)]).collect()
}

async fn five_nodes(store: &str) -> (Rig, Value) {
    let (mut rig, ids) = nodes(&format!("{store}{NODES}"), 5);
    for (id, word) in ids.iter().zip(["hush-a", "hush-b", "hush-a", "hush-new"]) {
        build(&rig, id, if word == "hush-new" { "debian-13" } else { "debian-12" }, word).await;
    }
    rig.config += "approval = true";
    let user_data = script("hush-new");
    (rig, json!({"action": REBUILD, "pool": "nodes", "image": "debian-13", "user_data": user_data, "if_changed": true}))
}

#[tokio::test(start_paused = true)]
async fn the_preview_the_approver_and_the_history_see_the_same_groups() {
    let (rig, input) = five_nodes(KEEP_TWO).await;
    let expected = [
        ("node-1 node-3", DiffEffect::Wipe, "-echo hush-a +echo hush-new"),
        ("node-2", DiffEffect::Wipe, "-echo hush-b +echo hush-new"),
        ("node-4", DiffEffect::None, ""),
        ("node-5", DiffEffect::Wipe, "+echo hush-new"),
    ]
    .map(|(names, effect, lines)| (names.to_owned(), effect, lines.to_owned()));
    let command = rig.command();

    let preview = command.preview(Submission { with_diff: true, ..submission(ROLLOUT, input.clone()) }).await.unwrap();
    preview.is(State::Skipped, "Would wipe: node-1, node-2, node-3, node-5");
    assert_eq!(outline(preview.diff.as_ref().unwrap()), expected);
    assert!(!json!(preview.public()).to_string().contains("hush"));

    let id = command.begin(ROLLOUT, input).await.id;
    command.until(&id, |run| run.state == State::AwaitingApproval).await;
    let requests = rig.sim.ledger().requests.len();
    let diff = rig.command().diff(&id).await.unwrap();
    assert_eq!((outline(&diff), rig.sim.ledger().requests.len()), (expected.to_vec(), requests));
    assert_eq!(images(&diff)[0], ["debian-12", "debian-13"]);
    assert!(
        diff.groups[3].fields[1].before.is_none() && diff.groups[3].note.as_ref().unwrap().contains("all of the new")
    );
    assert!(!json!(diff.public()).to_string().contains("hush"));

    command.control(&id, Control::Approve, "tester").await.unwrap();
    command.settled(&id).await.is(State::Succeeded, "5 of 5");
    assert_eq!(outline(&command.diff(&id).await.unwrap()), expected);
}

#[tokio::test(start_paused = true)]
async fn without_kept_revisions_it_shows_the_fields_and_no_user_data() {
    let (rig, mut input) = five_nodes("").await;
    let command = rig.command();
    let waiting = command.begin(ROLLOUT, input.clone()).await;
    command.until(&waiting.id, |run| run.state == State::AwaitingApproval).await;
    input["dry_run"] = true.into();
    for run in [waiting, command.perform(ROLLOUT, input).await] {
        let diff = command.diff(&run.id).await.unwrap();
        assert_eq!((diff.groups.len(), &images(&diff)[0]), (4, &["debian-12", "debian-13"].map(String::from)));
        assert!(diff.groups[0].fields[1].changed && diff.groups[0].note.as_ref().unwrap().contains("keep_revisions"));
        assert!(!json!(diff).to_string().contains("hush"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_single_run_has_its_diff_while_it_waits_for_approval_or_for_another_run() {
    let (rig, _) = five_nodes(KEEP_TWO).await;
    let command = rig.command();
    for (word, state, says) in [("one", State::AwaitingApproval, ""), ("two", State::Queued, "waiting for run")] {
        let id = command.begin(REBUILD, json!({"server_name": "node-2", "user_data": script(word)})).await.id;
        command.until(&id, |run| run.state == state && run.message.contains(says)).await;
        let diff = rig.command().diff(&id).await.unwrap();
        assert_eq!(outline(&diff), [("node-2".into(), DiffEffect::Wipe, format!("-echo hush-b +echo {word}"))]);
        assert!(!diff.groups[0].fields[0].changed);
    }
}

#[tokio::test(start_paused = true)]
async fn it_does_not_claim_to_know_what_someone_else_installed() {
    let (rig, ids) = nodes(KEEP_TWO, 1);
    build(&rig, &ids[0], "debian-12", "a").await;
    rig.sim.wipe_elsewhere(&ids[0]);
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;

    let run = build(&rig, &ids[0], "debian-12", "b").await;

    let diff = rig.command().diff(&run.id).await.unwrap();
    assert_eq!(outline(&diff)[0].2, "+echo b");
    assert!(diff.groups[0].note.as_ref().unwrap().starts_with("Someone else"));
    assert!(refusal(&rig, &run.id).await.contains("is not known"));
}

#[tokio::test(start_paused = true)]
async fn a_halted_rollout_tells_the_untouched_apart_and_its_rollback_shows_the_reverse() {
    let (rig, ids) = nodes(&format!("{KEEP_TWO}{NODES}"), 2);
    for id in &ids {
        build(&rig, id, "debian-12", "a").await;
    }
    let bad = rig.run(ROLLOUT, json!({"action": REBUILD, "pool": "nodes", "user_data": script("poison")})).await;
    let effects: Vec<_> = rig.command().diff(&bad.id).await.unwrap().groups.iter().map(|group| group.effect).collect();
    assert_eq!(effects, [DiffEffect::Wipe, DiffEffect::None]);

    let reverse = [("node-1".to_owned(), DiffEffect::Wipe, "-echo poison +echo a".to_owned())];
    assert_eq!(outline(&rig.command().rollback_diff(&bad.id).await.unwrap()), reverse);
    let back = roll_back(&rig, &bad.id).await.unwrap();
    assert_eq!(outline(&rig.command().diff(&back.id).await.unwrap()), reverse);
}

#[tokio::test(start_paused = true)]
async fn it_says_when_the_cloud_may_hold_other_user_data_than_the_disk() {
    let kind = &KINDS[1];
    let rig = kind.rig(KEEP_TWO);
    let preview = async |input: Value| {
        let preview = rig.command().preview(Submission { with_diff: true, ..submission(REBUILD, input) }).await;
        preview.unwrap().diff.unwrap()
    };
    let note = |diff: Diff| diff.groups[0].note.clone().unwrap_or_default();
    kind.run(&rig, kind.input(0, "a")).await;
    rig.sim.change_server(&kind.server(&rig).id, |server| server.user_data = Some(script("edited")));
    assert!(note(preview(kind.input(0, "a")).await).starts_with("Someone else has changed a field"));
    assert!(note(preview(json!({"server_name": kind.name})).await).contains("what the cloud holds runs again"));

    let update = json!({"server_name": kind.name, "user_data": script("b")});
    let update = rig.run("server_update_user_data", update).await;
    assert_eq!(rig.command().diff(&update.id).await.unwrap().groups[0].effect, DiffEffect::Change);
    let diff = preview(kind.input(0, "c")).await;
    assert!(outline(&diff)[0].2 == "-echo a +echo c" && note(diff).starts_with("Since its last wipe"));
}
