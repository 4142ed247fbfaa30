//! Scheduled rebuilds. Time passes by moving back the stored mark of the last handled tick.

use chrono::{TimeDelta, Timelike, Utc};
use serde_json::json;

use super::*;
use crate::support::eventually;

/// A zone in which it is now this hour.
pub fn zone_at(hour: i32) -> String {
    let ahead = (hour - Utc::now().hour() as i32 + 36) % 24 - 12;
    format!("Etc/GMT{:+}", -ahead)
}

/// More of the schedule's keys may follow.
fn nightly(pool: &str) -> String {
    let zone = zone_at(11);
    format!(
        "[[schedules]]\nname = 'nightly'\ncron = '30 2 * * *'\ntimezone = '{zone}'\npool = '{pool}'\naction = 'server_rebuild'\n"
    )
}

/// Waits until a daemon has seen the schedule, calls `stop`, and makes it look as if that was `ago`.
pub fn go_down(world: &World, ago: TimeDelta, stop: impl FnOnce()) {
    let store = rusqlite::Connection::open(world.path("state/rekindle.db")).unwrap();
    let read = || {
        store.query_row("SELECT value FROM entries WHERE key = 'schedule.nightly'", [], |row| row.get::<_, Vec<u8>>(0))
    };
    eventually("the schedule's record", || read().is_ok());
    stop();
    let mut record: Value = serde_json::from_slice(&read().unwrap()).unwrap();
    record["doc"]["handled"] = json!(Utc::now() - ago);
    store
        .execute("UPDATE entries SET value = ?1 WHERE key = 'schedule.nightly'", [record.to_string().into_bytes()])
        .unwrap();
}

fn start_after(world: &World, config: &str, down: TimeDelta) -> Daemon {
    let mut daemon = Daemon::start(world, config);
    go_down(world, down, || drop(daemon.stop()));
    daemon.restart(world);
    daemon
}

fn status(daemon: &Daemon) -> Value {
    daemon.get("/v1/schedules")["schedules"][0].clone()
}

#[test]
fn a_daemon_that_was_down_for_three_nights_and_starts_at_eleven_wipes_nothing_and_records_three_misses() {
    let world = World::new();
    let mut daemon = start_after(&world, &(nightly("workers") + WORKERS), TimeDelta::days(3));
    for _ in 0..2 {
        eventually("three misses", || status(&daemon)["missed"] == 3);
        let runs = finished(&daemon, 3);
        assert_all(&runs, "skipped");
        assert!(runs.iter().all(|run| run["trigger"]["name"] == "nightly" && text(&run["message"]).contains("missed")));
        assert_eq!(status(&daemon)["last_success"], Value::Null);
        daemon.restart(&world);
    }
    assert_eq!(world.sim.ledger().writes().len(), 0);
}

#[test]
fn catch_up_runs_the_latest_missed_tick_once_and_its_success_is_a_metric() {
    let world = World::new();
    let config = nightly("workers") + "catch_up = '12h'\nbatch = 2\ninput = { image = 'debian-12' }" + WORKERS;
    let mut daemon = start_after(&world, &config, TimeDelta::days(3));
    finished(&daemon, 2 + 1 + 3);
    let success = wait_for("a success", || status(&daemon)["last_success"].as_str().map(str::to_owned));
    assert_eq!(status(&daemon)["missed"], 2);
    let metrics = daemon.anonymous("GET", "/metrics").send().is(200).text;
    let seconds = chrono::DateTime::parse_from_rfc3339(&success).unwrap().timestamp();
    let line = format!("rekindle_schedule_last_success_timestamp_seconds{{schedule=\"nightly\"}} {seconds}");
    assert!(metrics.contains(&line), "{metrics}");

    // As after a crash between storing the rollout and noting the tick.
    go_down(&world, TimeDelta::days(1), || daemon.kill());
    daemon.restart(&world);
    daemon.submit("server_rebuild", rebuild("42"));
    finished(&daemon, 7);
    assert_eq!(status(&daemon)["missed"], 2);
    assert_wiped(&world, &[("47", 1), ("48", 1), ("49", 1)]);
    assert!(world.sim.ledger().wipes().iter().all(|wipe| wipe.image.as_deref() == Some("debian-12")));
}

#[test]
fn a_schedule_that_is_new_or_has_new_times_has_nothing_to_catch_up_on() {
    let world = World::new();
    let config = nightly("workers") + "catch_up = '48h'" + WORKERS;
    let mut daemon = Daemon::start(&world, &config);
    go_down(&world, TimeDelta::days(3), || drop(daemon.stop()));
    let mut daemon = Daemon::start(&world, &config.replace("30 2", "45 2"));
    daemon.submit("server_rebuild", rebuild("47"));
    finished(&daemon, 1);

    go_down(&world, TimeDelta::days(3), || drop(daemon.stop()));
    let mut daemon = Daemon::start(&world, WORKERS);
    daemon.submit("server_rebuild", rebuild("47"));
    finished(&daemon, 2);
    assert!(daemon.reload(&world, &config.replace("30 2", "45 2")));
    daemon.submit("server_rebuild", rebuild("47"));
    finished(&daemon, 3);
    assert_eq!(status(&daemon)["missed"], 0);
    assert_wiped(&world, &[("47", 3)]);
}

/// The only test here that waits for the clock, for up to a minute.
#[test]
fn a_tick_is_skipped_while_the_last_one_still_runs() {
    let world = World::new();
    let config = nightly("workers").replace("30 2 * * *", "* * * * *") + "catch_up = '5m'\npause = '1h'" + WORKERS;
    let daemon = start_after(&world, &config, TimeDelta::minutes(1));
    let overlapped = |run: &Value| text(&run["message"]).contains("is still");
    let skipped = wait_for("the next tick", || daemon.runs().into_iter().find(overlapped));
    let running = daemon.get("/v1/runs?action=server_rollout&unfinished=true")["runs"].clone();
    assert_eq!((skipped["state"].as_str(), running.as_array().unwrap().len()), (Some("skipped"), 1));
    assert!(text(&skipped["message"]).contains(text(&running[0]["id"])), "{skipped:#}");
    eventually("the canary", || !world.sim.ledger().wipes().is_empty());
    assert_wiped(&world, &[("47", 1)]);
}

#[test]
fn no_member_starts_outside_the_pools_window() {
    let world = World::new();
    let window = format!("window = {{ cron = '0 2 * * *', duration = '3h', timezone = '{}' }}", zone_at(11));
    let daemon =
        start_after(&world, &(nightly("workers") + "catch_up = '12h'" + WORKERS + &window), TimeDelta::days(1));
    let waits = |run: &Value| run["finished_at"].is_null() && text(&run["message"]).contains("window");
    eventually("a run to wait for the window", || daemon.runs().iter().any(waits));
    assert_eq!(world.sim.ledger().writes().len(), 0);
}

#[test]
fn alerts_during_a_scheduled_rebuild_never_push_the_pool_past_max_unavailable() {
    let world = World::new();
    let nodes = add_nodes(&world, 12);
    let pool = "[pools.nodes]\naccount = 'prod'\nselector = 'role=node'\nmax_unavailable = 3\ncooldown = '0s'\n";
    let schedule = nightly("nodes") + "catch_up = '12h'\ncanary = 0\nbatch = 3\ninput = { image = 'debian-13' }\n";
    let daemon = start_after(&world, &(schedule + pool + &alert_rule("nodes")), TimeDelta::days(1));
    eventually("the rollout to begin", || !world.sim.ledger().wipes().is_empty());
    // An alert that began before the rollout's wipe would be refused, and so would not ask for a slot.
    let alerts = (0..12).rev().map(|n| {
        let mut alert = alert("firing", &format!("node-{n}"));
        alert["startsAt"] = serde_json::json!(chrono::Utc::now() + TimeDelta::hours(1));
        alert
    });
    daemon.post("/hooks/alerts", notification(alerts)).is(201);
    assert_all(&finished(&daemon, 1 + 12 + 12), "succeeded");
    assert_wiped(&world, &Vec::from_iter(nodes.iter().map(|id| (id.as_str(), 2))));
    let most_out = world.sim.ledger().most_out_at_once();
    assert!((2..=3).contains(&most_out), "{most_out} were out at once");
}
