//! Several daemons that share a JetStream store on three real NATS nodes.

mod chaos;
mod link;
mod upgrade;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::bus::Bus;
use crate::support::nats::NatsServer;
use crate::support::{Daemon, World, eventually, is_on_disk, wait_for};
use crate::triggers::{add_nodes, assert_all, finished, rebuild};

/// Servers 47 to 49. Each run waits in its `before` hook until the file `go` exists.
const HELD_WORKERS: &str = "
[pools.workers]
account = 'prod'
selector = 'role=worker'
before = ['sh', '-c', 'echo $PPID >> holders; until test -e go || ! test -e rekindle.toml; do sleep 0.1; done']
";

struct Cluster {
    daemons: Vec<Daemon>,
    nats: NatsServer,
    world: World,
}

impl Cluster {
    fn start(world: World, daemons: usize, config: &str) -> Self {
        let nats = NatsServer::cluster();
        let sections = vec![nats.config_section(); daemons];
        Self::on(nats, world, &sections, config)
    }

    /// Starts one daemon for each of the `[nats]` sections.
    fn on(nats: NatsServer, mut world: World, sections: &[String], config: &str) -> Self {
        world.set_env("REKINDLE_KEY", "5f".repeat(32));
        let store = "[store]\nkind = 'jetstream'\nencryption_key_env = 'REKINDLE_KEY'\n";
        let start = |section| Daemon::start(&world, &format!("{store}{section}{config}"));
        Self { daemons: sections.iter().map(start).collect(), nats, world }
    }

    /// Waits until this many daemons have run the `before` hook.
    fn wait_for_holders(&self, count: usize) {
        let holders = || std::fs::read_to_string(self.world.path("holders")).unwrap_or_default();
        eventually("the hook to run", || BTreeSet::from_iter(holders().lines()).len() == count);
    }

    #[track_caller]
    fn assert_one_request_to_wipe(&self) {
        assert_eq!(self.world.sim.ledger().requests_to("POST", "/rebuild").len(), 1);
    }
}

#[test]
fn work_spreads_over_the_daemons_within_one_pool_limit_and_each_serves_every_run() {
    let world = World::new();
    let nodes = add_nodes(&world, 30);
    let pool = "[pools.nodes]\naccount = 'prod'\nselector = 'role=node'\nmax_unavailable = 4\n";
    let cluster = Cluster::start(world, 3, &format!("{pool}before = ['sh', '-c', 'echo $PPID >> holders']"));
    let bus = Bus::to(&cluster.nats);
    for id in &nodes[1..] {
        bus.store("rekindle.requests.server_rebuild", None, rebuild(id));
    }
    cluster.daemons.iter().for_each(|daemon| assert_all(&finished(daemon, 29), "succeeded"));
    cluster.wait_for_holders(3);
    let ledger = cluster.world.sim.ledger();
    assert_eq!((ledger.wipes().len(), ledger.wipes_per_server().len()), (29, 29));
    assert!(ledger.most_out_at_once() <= 4, "{} were out at once", ledger.most_out_at_once());

    cluster.world.sim.configure(|options| options.durations.wipe = Duration::from_secs(10));
    let id = cluster.daemons[0].submit("server_rebuild", rebuild(&nodes[0]));
    let follow = |daemon: &Daemon| daemon.request("GET", &format!("/v1/runs/{id}/events")).open().unwrap();
    for stream in Vec::from_iter(cluster.daemons.iter().map(follow)) {
        let text = stream.read().unwrap().text;
        let runs = text.lines().filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data:")?).ok());
        let runs = Vec::from_iter(runs);
        let percents = BTreeSet::from_iter(runs.iter().filter_map(|run| run["progress"]["percent"].as_u64()));
        assert!(percents.len() > 1 && runs.last().unwrap()["state"] == "succeeded", "{text}");
    }
    assert!(!cluster.nats.logs().contains("Violation"), "{}", cluster.nats.logs());
}

#[test]
fn a_dead_daemons_run_is_taken_over_with_its_user_data_which_nats_holds_only_encrypted() {
    let mut cluster = Cluster::start(World::new(), 2, HELD_WORKERS);
    let user_data = "#cloud-config\nhostname: plain-text-marker\n";
    let id = cluster.daemons[0].submit("server_rebuild", json!({"server_id": "47", "user_data": user_data}));
    cluster.wait_for_holders(1);
    assert!(is_on_disk(cluster.nats.dir(), &id));
    for readable in ["plain-text-marker", &BASE64_STANDARD.encode(user_data)] {
        assert!(!is_on_disk(cluster.nats.dir(), readable));
    }

    cluster.daemons[0].kill();
    let died = Instant::now();
    cluster.wait_for_holders(2);
    println!("taken over after {:.1?}", died.elapsed());
    assert!(died.elapsed() < Duration::from_secs(30), "taken over after {:?}", died.elapsed());
    cluster.world.write("go", "");
    cluster.daemons[1].wait_for_state(&id, "succeeded");
    cluster.assert_one_request_to_wipe();
    assert_eq!(cluster.world.sim.ledger().wipes()[0].user_data.as_deref(), Some(user_data));
}

#[test]
fn a_paused_daemon_that_wakes_just_before_its_intent_records_none() {
    let cluster = Cluster::start(World::new(), 2, HELD_WORKERS);
    let [sleeper, other] = &cluster.daemons[..] else { unreachable!() };
    let id = sleeper.submit("server_rebuild", rebuild("47"));
    cluster.wait_for_holders(1);
    sleeper.signal("STOP");
    let paused = Instant::now();
    cluster.wait_for_holders(2);
    println!("taken over after {:.1?}", paused.elapsed());
    cluster.world.write("go", "");
    let done = other.wait_for_state(&id, "succeeded");

    sleeper.signal("CONT");
    // It wakes to a hook that has passed. A whole run later, it has had every chance to act on that.
    sleeper.wait_until_ready();
    sleeper.wait_for_state(&sleeper.submit("server_rebuild", rebuild("48")), "succeeded");
    assert_eq!(cluster.world.sim.ledger().requests_to("POST", "/47/actions/rebuild").len(), 1);
    assert_eq!(sleeper.run(&id), done);
}

#[test]
fn without_a_quorum_no_wipe_starts_and_work_resumes_when_it_returns() {
    let mut cluster = Cluster::start(World::new(), 2, HELD_WORKERS);
    let id = cluster.daemons[0].submit("server_rebuild", rebuild("47"));
    cluster.wait_for_holders(1);
    // The node that is left may still believe that it leads.
    let bus = Bus::to(&cluster.nats);
    let leader = wait_for("a leader", || bus.wait(cluster.nats.leader_of("KV_rekindle")));
    let others = [(leader + 1) % 3, (leader + 2) % 3];
    others.into_iter().for_each(|node| cluster.nats.kill(node));
    cluster.world.write("go", "");
    for daemon in &cluster.daemons {
        eventually("/readyz to name the store", || {
            let reply = daemon.anonymous("GET", "/readyz").send();
            reply.status == 503 && reply.text.contains("store")
        });
    }
    let keyed = json!({"action": "server_rebuild", "input": {"server_id": "48", "idempotency_key": "k"}});
    cluster.daemons[1].post("/v1/runs", keyed.clone()).is(503);
    assert_eq!(cluster.world.sim.ledger().writes().len(), 0);

    others.into_iter().for_each(|node| cluster.nats.start(node));
    cluster.daemons.iter().for_each(Daemon::wait_until_ready);
    eventually("the request to be taken", || cluster.daemons[1].post("/v1/runs", keyed.clone()).status < 300);
    cluster.daemons[1].wait_for_state(&id, "succeeded");
    assert_all(&finished(&cluster.daemons[1], 2), "succeeded");
    assert_eq!(cluster.world.sim.ledger().requests_to("POST", "/rebuild").len(), 2);
}
