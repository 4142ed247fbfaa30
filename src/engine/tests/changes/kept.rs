use std::time::Duration;

use super::*;

async fn words_in_store(rig: &Rig) -> Vec<&'static str> {
    let dump = rig.dump("").await;
    ["hush-a", "hush-b", "hush-c"].into_iter().filter(|word| dump.contains(word)).collect()
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_unless_the_config_asks() {
    let (rig, ids) = nodes("", 1);
    build(&rig, &ids[0], "debian-12", "hush-a").await;
    assert_eq!((words_in_store(&rig).await, rig.keys("data.").await), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn equal_content_is_stored_once_and_goes_with_its_last_server() {
    let (rig, ids) = nodes(KEEP_TWO, 2);
    build(&rig, &ids[0], "debian-12", "hush-a").await;
    let saved_on_windows = format!("\u{feff}{}", script("hush-a").replace('\n', "\r\n"));
    rig.run(REBUILD, json!({"server_id": ids[1], "user_data": saved_on_windows})).await;
    assert_eq!(rig.keys("data.").await.len(), 1);

    for word in ["hush-b", "hush-b", "hush-b", "hush-c"] {
        build(&rig, &ids[0], "debian-12", word).await;
    }
    assert_eq!(words_in_store(&rig).await, ["hush-a", "hush-b", "hush-c"]);
    for word in ["hush-b", "hush-c"] {
        build(&rig, &ids[1], "debian-12", word).await;
    }
    assert_eq!((words_in_store(&rig).await, rig.keys("data.").await.len()), (vec!["hush-b", "hush-c"], 2));
}

#[tokio::test(start_paused = true)]
async fn it_is_encrypted_and_another_key_says_so() {
    let (mut rig, ids) = nodes(&format!("{KEEP_TWO}encryption_key_env = 'KEY'"), 1);
    rig.env.insert("KEY".into(), "the first key".into());
    build(&rig, &ids[0], "debian-12", "hush-a").await;
    let bad = build(&rig, &ids[0], "debian-12", "hush-b").await;
    assert_eq!((words_in_store(&rig).await, rig.keys("data.").await.len()), (vec![], 2));

    rig.env.insert("KEY".into(), "another key".into());
    assert!(roll_back(&rig, &bad.id).await.unwrap_err().to_string().contains("encrypted with another key"));
    rig.env.insert("KEY".into(), "the first key".into());
    roll_back(&rig, &bad.id).await.unwrap();
    assert_eq!(installs(&rig, 2), [install(&ids[0], "debian-12", "hush-a")]);
}

#[tokio::test(start_paused = true)]
async fn a_run_that_finds_its_input_in_place_keeps_it() {
    let (mut rig, ids) = nodes("", 1);
    let first = build(&rig, &ids[0], "debian-12", "hush-a").await;
    rig.config = KEEP_TWO.into();
    let same = json!({"server_id": ids[0], "user_data": script("hush-a"), "if_changed": true});
    rig.run(REBUILD, same).await.is(State::Skipped, "already");
    assert_eq!(words_in_store(&rig).await, ["hush-a"]);
    assert_eq!(rig.command().status(Default::default()).await.unwrap().servers[0].run_id, Some(first.id));
}

#[tokio::test(start_paused = true)]
async fn a_lower_number_erases_the_rest_but_a_command_without_the_key_does_not() {
    let (mut rig, ids) = nodes("[store]\nkeep_revisions = 3", 1);
    for word in ["hush-a", "hush-b", "hush-c"] {
        build(&rig, &ids[0], "debian-12", word).await;
    }
    rig.config = String::new();
    rig.run(REBUILD, json!({"server_id": "42"})).await;
    assert_eq!(words_in_store(&rig).await.len(), 3);

    rig.config = KEEP_TWO.into();
    let daemon = rig.daemon();
    tokio::time::sleep(Duration::from_secs(1)).await;
    drop(daemon);
    assert_eq!(words_in_store(&rig).await, ["hush-b", "hush-c"]);

    rig.config = "[store]\nkeep_revisions = 0".into();
    rig.command().close().await;
    assert_eq!(rig.keys("data.").await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn it_follows_a_recreated_server_and_goes_when_that_is_forgotten() {
    let kind = &KINDS[3];
    let rig = kind.rig(KEEP_TWO);
    for word in ["hush-a", "hush-b", "hush-c"] {
        kind.run(&rig, kind.input(0, word)).await.is(State::Succeeded, "");
    }
    rig.command().0.base.revisions.erase_surplus().await.unwrap();
    assert_eq!(words_in_store(&rig).await, ["hush-b", "hush-c"]);

    rig.command().forget_server(&kind.server(&rig).id, "tester").await.unwrap();
    assert_eq!(rig.keys("data.").await, [""; 0]);
    assert!(rig.command().status(Default::default()).await.unwrap().servers.is_empty());
}

#[test]
fn of_a_gates_secret_only_the_latest_is_kept() {
    let mut kept = crate::engine::model::kept::KeptBuilds::default();
    for token in ["old", "new"] {
        kept.add("same".into(), [("ready_url".into(), token.into())].into(), 2);
    }
    kept.add("same".into(), Default::default(), 2);
    assert_eq!(Vec::from_iter(kept.digests(2)), ["new"]);
}
