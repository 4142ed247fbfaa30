//! Finding a server's runs by a part of its name, and by any id that it has had.

use rekindle_sim::{Cloud, Server};
use serde_json::json;

use super::listed;
use crate::api::{Service, State, Submission, Trigger, TriggerKind};
use crate::engine::tests::limits::{REBUILD, pool};
use crate::engine::tests::rig::{Expect, Rig};
use crate::store::Store;

#[tokio::test(start_paused = true)]
async fn search_takes_part_of_a_name_or_a_whole_id_in_any_case_and_server_stays_exact() {
    let rig = pool("approval = true");
    rig.sim.change_server("43", |server| server.name = "Web-10".into());
    let one = rig.run(REBUILD, json!({"server_id": "42"})).await.is(State::Succeeded, "").id.clone();
    let ten = rig.run(REBUILD, json!({"server_id": "43"})).await.is(State::Succeeded, "").id.clone();
    let no_such_id = rig.run(REBUILD, json!({"server_id": "4242"})).await.is(State::Refused, "").id.clone();
    let no_such_name = rig.run(REBUILD, json!({"server_name": "web-42"})).await.is(State::Refused, "").id.clone();
    let daemon = rig.daemon();
    let trigger = Trigger::new(TriggerKind::Http);
    let submission = Submission::new(REBUILD, json!({"server_id": "47"}), trigger);
    let open = daemon.submit(submission).await.unwrap().run.id;
    daemon.until(&open, |run| run.state == State::AwaitingApproval).await;

    for process in [&daemon, &rig.command()] {
        for (query, expected) in [
            (json!({"search": " wEB-1 "}), vec![&ten, &one]),
            (json!({"search": "Worker"}), vec![&open]),
            (json!({"search": "42"}), vec![&no_such_name, &one]),
            (json!({"search": "4242"}), vec![&no_such_id]),
            (json!({"search": "3"}), vec![]),
            (json!({"search": "w", "limit": 1}), vec![&open, &no_such_name, &ten, &one]),
            (json!({"search": "web", "server": "43"}), vec![&ten]),
            (json!({"search": "worker", "server": "43"}), vec![]),
            (json!({"server": "web-1"}), vec![&one]),
            (json!({"server": "web-10"}), vec![]),
        ] {
            assert_eq!(listed(process, query.clone()).await.iter().collect::<Vec<_>>(), expected, "{query}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_id_of_a_recreated_server_finds_all_of_its_runs_and_none_of_another() {
    let rig = Rig::new(Cloud::Stackit);
    let [first_id, other] = ["db", "db-2"].map(|name| rig.sim.add_server(Server::on(Cloud::Stackit).named(name)));
    rig.run("server_power", json!({"server_id": other, "operation": "reset"})).await.is(State::Succeeded, "");
    let mut runs = Vec::new();
    let mut ids = vec![first_id];
    for _ in 0..2 {
        for (action, input) in [
            ("server_power", json!({"server_name": "db", "operation": "reset"})),
            ("server_recreate", json!({"server_name": "db", "image": "Debian 12"})),
        ] {
            runs.insert(0, rig.run(action, input).await.is(State::Succeeded, "").id.clone());
        }
        ids.push(rig.sim.servers(Cloud::Stackit).into_iter().find(|server| server.name == "db").unwrap().id);
    }
    assert!(ids[0] != ids[1] && ids[1] != ids[2]);

    for process in [rig.command(), rig.daemon()] {
        for id in &ids {
            assert_eq!(listed(&process, json!({"server": id, "limit": 1})).await, runs);
            assert_eq!(listed(&process, json!({"search": id.to_uppercase(), "limit": 3})).await, runs);
        }
    }

    // Without its record, an id still finds the runs that name it.
    let record = rig.store.get(&format!("server.stackit.{}", ids[2])).await.unwrap().unwrap();
    rig.store.put(&record.key, "{".into(), Some(record.revision)).await.unwrap();
    assert_eq!(listed(&rig.command(), json!({"server": ids[2]})).await, runs[..1]);
}
