//! A run that waits for a list or for allowance neither passes another nor takes one down with it.

use std::time::Duration;

use tokio::time::sleep;

use super::*;
use crate::api::State;
use crate::engine::tests::rig::Expect;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn events_about_one_server_keep_their_order() {
    for field in ["server_name", "server_ip"] {
        let (rig, ids) = nodes(Cloud::Hetzner, 6, "max_unavailable = 6");
        let daemon = rig.daemon();
        let switch = |id: &str, operation: &str| {
            let server = rig.sim.server(id).unwrap();
            let named = if field == "server_ip" { server.ip.to_string() } else { server.name };
            let mut event = Submission { action: "server_power".into(), ..event(Cloud::Hetzner, field, &named) };
            event.input["operation"] = operation.into();
            event
        };
        // These come while the first list is being read, and the next ones find that list.
        send(&daemon, event(Cloud::Hetzner, "server_name", "stranger")).await;
        sleep(Duration::from_millis(2)).await;
        let mut runs = Vec::new();
        for operation in ["off", "on"] {
            for id in &ids {
                runs.push(send(&daemon, switch(id, operation)).await);
            }
            sleep(SECOND / 2).await;
        }
        for run in runs {
            daemon.settled(&run).await.is(State::Succeeded, "");
        }
        assert!(ids.iter().all(|id| rig.sim.server(id).unwrap().running), "{field}");
    }
}

#[tokio::test(start_paused = true)]
async fn nobody_joins_a_run_that_looks_for_the_server_in_another_pool() {
    let (rig, _) = nodes(Cloud::Hetzner, 1, "[pools.web]\nselector = 'role=web'");
    let web =
        ["web-1", "web-2"].map(|name| rig.sim.add_server(Server::on(Cloud::Hetzner).named(name).label("role", "web")));
    let daemon = rig.daemon();
    let about = |name| event(Cloud::Hetzner, "server_name", name);
    outcome(&daemon, about("stranger")).await;
    let doomed = [send(&daemon, about("web-1")).await, send(&daemon, about("web-2")).await];

    let of_its_pool = send(&daemon, Submission { pool: Some("web".into()), ..about("web-1") }).await;
    let of_a_person = daemon.begin(REBUILD, json!({"server_name": "web-2"})).await.id;
    for run in [of_its_pool, of_a_person] {
        daemon.settled(&run).await.is(State::Succeeded, "fresh install");
    }
    for run in doomed {
        daemon.settled(&run).await.is(State::Refused, "no member of pool nodes");
    }
    assert_eq!(web.map(|id| rig.sim.wipes_of(&id)), [1, 1]);
}
