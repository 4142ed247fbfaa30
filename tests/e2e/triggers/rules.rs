//! Rules on NATS subjects.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::eventually;

/// More of the rule's keys may follow.
const SICK: &str = "
[[rules]]
name = 'sick'
subject = 'alerts.node.>'
when = \"event.severity == 'critical'\"
server_name = 'event.host'
pool = 'workers'
action = 'server_rebuild'
";

const DISK: &str = "alerts.node.disk";

fn critical(host: &str) -> Value {
    json!({"severity": "critical", "host": host})
}

on_both_servers! {
    fn an_event_picks_a_member_of_the_pool_and_nothing_else(version) {
        // This stream holds only a part of the rule's subject.
        let site = Site::with(version, SICK, |bus| bus.add_stream("MEMORY", "alerts.node.memory"));
        check(&site.world).exits(0).says("queue subscription");
        let rejected = site.bus.listen("rekindle.rejected");
        for event in [
            json!({"severity": "warning", "host": "worker-2"}),
            json!({"host": "worker-2"}),
            json!({"severity": "critical"}),
            json!({"severity": "critical", "host": {"server_id": "48"}}),
            critical("web-1"),
            json!({"severity": "critical", "host": "worker-1", "image": "rocky-9", "user_data": "#!/bin/sh", "server_id": 49}),
        ] {
            site.bus.publish(DISK, event);
        }
        let runs = finished(&site.daemon, 2);
        assert_eq!(runs.iter().filter(|run| run["state"] == "refused").count(), 1);
        assert!(runs.iter().all(|run| run["trigger"] == json!({"kind": "rule", "name": "sick"})));
        let ledger = site.world.sim.ledger();
        assert_eq!(Vec::from_iter(ledger.writes().iter().map(|write| write.path.as_str())), ["/v1/servers/47/actions/rebuild"]);
        assert_eq!((ledger.wipes()[0].image.as_deref(), &ledger.wipes()[0].user_data), (Some("debian-13"), &None));
        assert!(rejected.at_least(2).iter().all(|notice| notice["rule"] == "sick" && notice["subject"] == DISK));
    }

    fn with_a_stream_an_event_waits_for_the_daemon(version) {
        let mut site = Site::with(version, SICK, |bus| bus.add_stream("ALERTS", "alerts.>"));
        check(&site.world).exits(0).says("JetStream, from the stream ALERTS");
        site.bus.store(DISK, None, critical("worker-1"));
        finished(&site.daemon, 1);
        site.daemon.stop();
        site.bus.store("alerts.other", None, critical("worker-3"));
        site.bus.store(DISK, None, critical("worker-2"));
        site.restart();
        site.bus.wait_until_consumed("ALERTS");
        finished(&site.daemon, 2);
        site.assert_wiped(&[("47", 1), ("48", 1)]);
    }

    fn a_backlog_older_than_max_age_wipes_nothing(version) {
        let age = || std::thread::sleep(Duration::from_millis(1100));
        let mut site = Site::with(version, &format!("{SICK}max_age = '1s'"), |bus| {
            bus.add_stream("ALERTS", "alerts.>");
            bus.store(DISK, None, critical("worker-1"));
            age();
        });
        site.daemon.stop();
        site.bus.store(DISK, None, critical("worker-2"));
        age();
        site.restart();
        site.bus.wait_until_consumed("ALERTS");
        finished(&site.daemon, 0);
    }
}

#[test]
fn each_rule_has_keys_of_its_own_and_a_dry_rule_only_records() {
    let dry = SICK.replace("'sick'", "'trial'") + "dry_run = true";
    let power = SICK.replace("'sick'", "'other'").replace("event.host", "event.neighbour");
    let site = Site::with(NEW, &format!("{SICK}{power}{dry}"), |_| {});
    let event = json!({"specversion": "1.0", "source": "monitor", "id": "1", "severity": "critical", "host": "worker-1", "neighbour": "worker-2"});
    site.bus.publish(DISK, &event);
    let runs = finished(&site.daemon, 3);
    assert_eq!(runs.iter().find(|run| run["trigger"]["name"] == "trial").unwrap()["state"], "skipped");

    site.bus.publish(DISK, &event);
    site.bus.publish(DISK, json!({"severity": "critical", "host": "worker-3", "neighbour": "worker-3"}));
    eventually("the last event's wipe", || site.world.sim.wipes_of("49") > 0);
    assert_eq!((site.world.sim.wipes_of("47"), site.world.sim.wipes_of("48")), (1, 1));
}

#[test]
fn a_rule_that_moves_to_a_new_stream_does_not_run_again_what_came_by_subscription() {
    let mut site = Site::with(NEW, SICK, |_| {});
    site.bus.add_stream("ALERTS", "alerts.>");
    site.bus.store(DISK, None, critical("worker-1"));
    finished(&site.daemon, 1);
    site.bus.wait_until_consumed("ALERTS");
    site.daemon.stop();
    site.bus.store(DISK, None, critical("worker-2"));
    site.restart();
    finished(&site.daemon, 2);
    site.assert_wiped(&[("47", 1), ("48", 1)]);
}

#[test]
fn a_reload_adds_changes_and_removes_rules() {
    let mut site = Site::new(NEW);
    let rest = site.nats.config_section() + WORKERS;
    let reload = |site: &mut Site, rules: &str| {
        assert!(site.daemon.reload(&site.world, &format!("{rules}\n{rest}")));
        site.daemon.wait_until_ready();
    };
    reload(&mut site, SICK);
    site.bus.publish(DISK, critical("worker-1"));
    finished(&site.daemon, 1);

    reload(&mut site, &SICK.replace("critical", "fatal"));
    site.bus.publish(DISK, critical("worker-3"));
    site.bus.publish(DISK, json!({"severity": "fatal", "host": "worker-2"}));
    finished(&site.daemon, 2);

    reload(&mut site, &SICK.replace("alerts.node.>", "alerts.rack"));
    site.bus.publish(DISK, critical("worker-3"));
    site.bus.publish("alerts.rack", critical("worker-1"));
    finished(&site.daemon, 3);
    site.assert_wiped(&[("47", 2), ("48", 1)]);

    assert!(!site.daemon.reload(&site.world, WORKERS), "a change to [nats] would not take effect");
    for own in [">", "*.events.>", "rekindle.events.*.failed", "rekindle.rejected", "$KV.rekindle.>", "_INBOX.>"] {
        assert!(!site.daemon.reload(&site.world, &(SICK.replace("alerts.node.>", own) + &rest)), "{own}");
    }
}

#[test]
fn a_rule_that_is_widened_takes_what_it_missed_and_wipes_nothing_again() {
    let narrow = SICK.replace("alerts.node.>", DISK);
    let mut site = Site::with(NEW, &narrow, |bus| bus.add_stream("ALERTS", "alerts.>"));
    // Runs from a stream's first moments may have come by subscription.
    std::thread::sleep(Duration::from_secs(10));
    site.bus.store("alerts.node.cpu", None, critical("worker-2"));
    site.bus.store(DISK, None, critical("worker-1"));
    finished(&site.daemon, 1);
    let config = format!("{SICK}\n{}{WORKERS}", site.nats.config_section());
    assert!(site.daemon.reload(&site.world, &config));
    finished(&site.daemon, 2);
    site.assert_wiped(&[("47", 1), ("48", 1)]);
}
