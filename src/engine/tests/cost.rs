//! What rebuilds cost of Hetzner's shared allowance. These are counts on paused time, so they hold on any machine.

use std::time::Duration;

use rekindle_sim::{Cloud, Ledger, Options, Progress, Server};
use serde_json::json;

use super::rig::{Expect, Rig};
use crate::api::State;

const USER_DATA: &str = "#cloud-config\nruncmd: [cost]\n";

fn lags(ledger: &Ledger) -> Vec<Duration> {
    ledger.wipes().iter().map(|wipe| wipe.end_shown.unwrap().elapsed - wipe.ended.unwrap().elapsed).collect()
}

async fn roll_out(servers: usize, batch: usize) -> Ledger {
    let mut options = Options { empty: true, jitter: 0.1, ..Options::default() };
    options.durations.wipe = Duration::from_secs(10);
    let rig = Rig::with(Cloud::Hetzner, options);
    for _ in 0..servers {
        rig.sim.add_server(Server::on(Cloud::Hetzner).label("role", "node"));
    }
    let input = json!({
        "action": "server_rebuild", "selector": "role=node", "image": "debian-12", "user_data": USER_DATA,
        "canary": 0, "batch": batch,
    });
    rig.run("server_rollout", input).await.is(State::Succeeded, "");
    let ledger = rig.sim.ledger();
    assert_eq!((ledger.wipes_per_server().len(), ledger.wipes().len()), (servers, servers));
    ledger
}

#[tokio::test(start_paused = true)]
async fn one_rebuild_of_a_minute_costs_at_most_20_requests_and_its_end_is_seen_within_5_s() {
    for progress in [Progress::Linear, Progress::Uneven, Progress::Early, Progress::None] {
        let mut options = Options { progress, ..Options::default() };
        options.durations.wipe = Duration::from_secs(60);
        let rig = Rig::with(Cloud::Hetzner, options);
        let input = json!({"server_id": "42", "image": "debian-12", "user_data": USER_DATA});
        rig.run("server_rebuild", input).await.is(State::Succeeded, "");
        let ledger = rig.sim.ledger();
        assert!(ledger.requests.len() <= 20, "{} requests", ledger.requests.len());
        assert!(lags(&ledger)[0] <= Duration::from_secs(5), "{:?}", lags(&ledger));
    }
}

#[tokio::test(start_paused = true)]
async fn fifty_rebuilds_at_once_cost_at_most_4_requests_each() {
    let ledger = roll_out(50, 50).await;
    let mean_lag = lags(&ledger).iter().sum::<Duration>() / 50;
    assert!(ledger.requests.len() <= 200, "{} requests", ledger.requests.len());
    assert!(mean_lag <= Duration::from_millis(470), "{mean_lag:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_rollout_stays_under_3_6_requests_a_server() {
    let ledger = roll_out(300, 100).await;
    assert!(ledger.requests.len() < 1080, "{} requests", ledger.requests.len());
}
