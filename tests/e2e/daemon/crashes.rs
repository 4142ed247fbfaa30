//! SIGKILL at random points of many runs.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use rekindle_sim::{Cloud, Server};
use serde_json::{Value, json};

use super::{text, wipes_take};
use crate::support::http::Request;
use crate::support::{Daemon, OPERATOR, World, eventually, wait_for};

const RUNS: usize = 200;
const RUNS_PER_LIFE: usize = 5;

fn request(url: &str, server: &str) -> Request {
    let input = json!({"server_id": server, "image": "debian-12", "idempotency_key": server, "timeout": "20s"});
    let body = json!({"action": "server_rebuild", "input": input});
    Request::new("POST", &format!("{url}/v1/runs")).token(OPERATOR).json(&body)
}

/// Each life of the daemon takes new runs and adopts those of earlier lives, so most runs are killed more than once.
#[test]
fn sigkill_at_random_points_of_200_runs_loses_none_and_wipes_none_twice() {
    let seed = std::env::var("SEED").ok().and_then(|seed| seed.parse().ok()).unwrap_or(7);
    let mut random = fastrand::Rng::with_seed(seed);
    let world = World::new();
    wipes_take(&world, Duration::from_millis(150));
    // Latency widens the moments between a request, its effect and its record.
    world
        .sim
        .configure(|options| (options.durations.latency, options.rate_limits) = (Duration::from_millis(15), false));
    let add = |n| world.sim.add_server(Server::on(Cloud::Hetzner).named(format!("node-{n}")).label("role", "node"));
    let servers: Vec<_> = (0..RUNS).map(add).collect();
    let limits = format!("max_unavailable = {RUNS}\nbreaker = {{ failures = {RUNS}, within = '1h' }}");
    let mut daemon =
        Daemon::start(&world, &format!("[pools.nodes]\naccount = 'prod'\nselector = 'role=node'\n{limits}"));
    let url = daemon.url.clone();

    let mut acknowledged = BTreeMap::new();
    for batch in servers.chunks(RUNS_PER_LIFE) {
        // The cloud's requests are the clock, so the kills land among the steps however slow the machine is.
        let requests = || world.sim.with_ledger(|ledger| ledger.requests.len());
        let kill_at = requests() + random.usize(..12);
        thread::scope(|scope| {
            let submit =
                |server: &String| Some((server.clone(), request(&url, server).try_send().ok()?.is(201).json()));
            let submitter = scope.spawn(move || batch.iter().filter_map(submit).collect::<Vec<_>>());
            let all_done = || batch.iter().all(|server| world.sim.wipes_of(server) > 0);
            eventually("the moment to kill", || requests() >= kill_at || all_done());
            thread::sleep(Duration::from_millis(random.u64(..40)));
            daemon.kill();
            acknowledged.extend(submitter.join().unwrap());
        });
        daemon.restart(&world);
    }

    // A client that got no answer repeats its request.
    for server in &servers {
        match acknowledged.get(server) {
            Some(run) => assert_eq!(daemon.run(text(&run["id"]))["id"], run["id"]),
            None => assert!([200, 201].contains(&request(&url, server).send().status)),
        }
    }
    let settled = |run: &Value| !run["finished_at"].is_null() || run["state"] == "needs_attention";
    let runs = wait_for("every run to settle", || Some(daemon.runs()).filter(|runs| runs.iter().all(settled)));
    assert_eq!(runs.len(), RUNS);

    // A kill between an intent and its request leaves no evidence. Then, and only then, a run must stop and ask.
    let mut asked = 0;
    for run in &runs {
        let wipes = world.sim.wipes_of(text(&run["server_id"]));
        assert!(matches!((text(&run["state"]), wipes), ("succeeded", 1) | ("needs_attention", 0)), "{wipes}: {run:#}");
        if wipes == 0 {
            asked += 1;
            daemon.post(&format!("/v1/runs/{}/resolve", text(&run["id"])), json!({"as": "resend"})).is(200);
        }
    }
    for run in &runs {
        daemon.wait_for_state(text(&run["id"]), "succeeded");
    }
    let wipes = world.sim.ledger().wipes_per_server();
    assert_eq!(wipes, servers.into_iter().map(|server| (server, 1)).collect());
    eprintln!("seed {seed}: {} runs were acknowledged before a kill, and {asked} stopped to ask", acknowledged.len());
}
