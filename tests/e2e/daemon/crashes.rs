//! SIGKILL at random points of many runs.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use rekindle_sim::{Cloud, Server};
use serde_json::{Value, json};

use super::{text, wipes_take};
use crate::support::http::Request;
use crate::support::{Daemon, OPERATOR, World, eventually, wait_for};

const RUNS: usize = 200;
const RUNS_PER_LIFE: usize = 8;

fn request(url: &str, server: &str) -> Request {
    let input = json!({"server_id": server, "image": "debian-12", "idempotency_key": server, "timeout": "20s"});
    let body = json!({"action": "server_rebuild", "input": input});
    Request::new("POST", &format!("{url}/v1/runs")).token(OPERATOR).json(&body)
}

/// Each life of the daemon takes new runs and adopts those of earlier lives, so a kill meets runs at every stage.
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

    // A client that gets no answer repeats its request in the daemon's next life.
    let (mut acknowledged, mut kills) = (BTreeMap::new(), 0);
    while acknowledged.len() < RUNS {
        let batch: Vec<_> = servers.iter().filter(|it| !acknowledged.contains_key(it)).take(RUNS_PER_LIFE).collect();
        // The cloud's requests are the clock, so the kills land among the steps however slow the machine is.
        let requests = || world.sim.with_ledger(|ledger| ledger.requests.len());
        let (kill_at, born) = (requests() + random.usize(..32), Instant::now());
        thread::scope(|scope| {
            let url = url.as_str();
            let submit = move |server| Some((server, request(url, String::as_str(server)).try_send().ok()?));
            let submitter = scope.spawn(move || batch.into_iter().filter_map(submit).collect::<Vec<_>>());
            let idle = || submitter.is_finished() && born.elapsed() > Duration::from_secs(1);
            eventually("the moment to kill", || requests() >= kill_at || idle());
            thread::sleep(Duration::from_millis(random.u64(..40)));
            daemon.kill();
            for (server, reply) in submitter.join().unwrap() {
                assert!([200, 201].contains(&reply.status), "{}", reply.text);
                acknowledged.insert(server, reply.json()["id"].take());
            }
        });
        kills += 1;
        daemon.restart(&world);
    }

    let settled = |run: &Value| !run["finished_at"].is_null() || run["state"] == "needs_attention";
    let runs = wait_for("every run to settle", || Some(daemon.runs()).filter(|runs| runs.iter().all(settled)));
    assert_eq!(runs.len(), RUNS);
    assert!(runs.iter().all(|run| run["id"] == acknowledged[&text(&run["server_id"]).to_owned()]));
    let logs = daemon.logs();
    let resumed: Vec<_> = logs.lines().filter(|line| line.contains("resuming the run")).collect();
    let interrupted = runs.iter().filter(|run| resumed.iter().any(|line| line.contains(text(&run["id"])))).count();
    assert!(interrupted > RUNS / 2, "the kills met only {interrupted} runs");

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
    assert_eq!(wipes, servers.iter().map(|server| (server.clone(), 1)).collect());
    let resumes = resumed.len();
    eprintln!("seed {seed}: {kills} kills met {interrupted} runs, {resumes} times in all; {asked} stopped to ask");
}
