//! Durable requests and the service API.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::bus::json;
use crate::support::eventually;

on_both_servers! {
    fn one_message_published_100_times_and_again_after_a_restart_gives_one_wipe(version) {
        let mut site = Site::new(version);
        let keyed = json!({"server_id": "47", "image": "debian-12", "idempotency_key": "once"});
        let event = json!({"specversion": "1.0", "type": "x", "source": "ci", "id": "7", "data": rebuild("48")});
        let publish = |bus: &Bus, times| {
            for _ in 0..times {
                bus.store(REBUILD, None, &keyed);
                bus.store(REBUILD, None, &event);
                bus.store(REBUILD, Some("job-9"), rebuild("49"));
            }
            bus.wait_until_consumed(REQUESTS);
        };
        publish(&site.bus, 100);
        assert_all(&finished(&site.daemon, 3), "succeeded");

        // The stream's own memory of message ids goes too, so only the daemon can know the repeats.
        site.daemon.kill();
        site.bus.wait(site.bus.jetstream.delete_stream(REQUESTS)).unwrap();
        site.restart();
        publish(&site.bus, 2);
        assert!(finished(&site.daemon, 3).iter().all(|run| run["trigger"]["kind"] == "nats"));
        site.assert_wiped(&[("47", 1), ("48", 1), ("49", 1)]);
    }

    fn a_rollout_gives_each_of_its_servers_its_own_user_data(version) {
        let site = Site::new(version);
        let script = |id: &str| format!("#!/bin/sh\necho {id}\n");
        let servers = ["48", "47"].map(|id| json!({"server_id": id, "user_data": script(id)}));
        let input = json!({"action": "server_rebuild", "servers": servers, "from_pool": true});
        site.bus.store("rekindle.requests.server_rollout", None, input);
        assert_all(&finished(&site.daemon, 3), "succeeded");
        for id in ["47", "48"] {
            let server = site.world.sim.server(id).unwrap();
            assert_eq!((server.image.as_str(), server.user_data), ("debian-13", Some(script(id))));
        }
    }

    fn a_message_published_while_the_daemon_is_down_runs_unless_it_is_past_its_start_within(version) {
        let mut site = Site::new(version);
        site.daemon.stop();
        site.bus.store(REBUILD, None, json!({"server_id": "47", "user_data": "#cloud-config\nhostname: kept\n"}));
        site.bus.store(REBUILD, None, json!({"server_id": "48", "start_within": "1s"}));
        std::thread::sleep(Duration::from_millis(1100));
        site.restart();
        let runs = finished(&site.daemon, 2);
        let stale = runs.iter().find(|run| run["input"]["server_id"] == "48").unwrap();
        assert_eq!(stale["state"], "refused", "{stale:#}");
        site.assert_wiped(&[("47", 1)]);
        assert!(site.world.sim.ledger().wipes()[0].user_data.as_ref().unwrap().contains("hostname: kept"));
        eventually("the user data to leave the stream", || site.bus.stream(REQUESTS).cached_info().state.messages == 0);
    }

    fn a_stream_that_is_made_anew_does_not_make_a_new_request_look_like_a_repeat(version) {
        let site = Site::new(version);
        site.bus.store(REBUILD, None, rebuild("47"));
        finished(&site.daemon, 1);
        site.bus.wait(site.bus.jetstream.delete_stream(REQUESTS)).unwrap();
        assert_eq!(site.bus.stream(REQUESTS).cached_info().state.last_sequence, 0);
        site.bus.store(REBUILD, None, rebuild("47"));
        assert_all(&finished(&site.daemon, 2), "succeeded");
        site.assert_wiped(&[("47", 2)]);
    }

    fn the_service_submits_and_reports_and_gives_errors_a_code(version) {
        let site = Site::new(version);
        let submit = |id, input| site.bus.request("rekindle.api.submit", id, json!({"action": "server_rebuild", "input": input}));
        let id = json(&submit(Some("job-1"), rebuild("47")))["id"].clone();
        eventually("success", || json(&site.bus.request("rekindle.api.status", None, json!({"id": id})))["state"] == "succeeded");
        assert_eq!(json(&submit(Some("job-1"), rebuild("47")))["id"], id);

        for (reply, code, says) in [
            (submit(Some("job-1"), rebuild("48")), "409", "key"),
            (submit(None, json!({"server_id": "47", "imgae": "debian-12"})), "400", "imgae"),
            (site.bus.request("rekindle.api.submit", None, json!("hunter2")), "400", "\"action\""),
            (site.bus.request("rekindle.api.status", None, json!({"id": "no\r\nsuch"})), "404", "run"),
        ] {
            let headers = reply.headers.unwrap();
            let reason = headers.get("Nats-Service-Error").unwrap().as_str();
            assert_eq!(headers.get("Nats-Service-Error-Code").unwrap().as_str(), code, "{reason}");
            assert!(reason.contains(says) && !reason.contains("hunter2"), "{reason}");
        }
        let info = json(&site.bus.request("$SRV.INFO.rekindle", None, ""));
        assert_eq!(info["endpoints"].as_array().unwrap().len(), 2);
        site.assert_wiped(&[("47", 1)]);
    }
}

#[test]
fn a_bad_message_is_rejected_without_its_body_and_blocks_nothing() {
    let (world, nats) = (World::new(), NatsServer::single_with(NEW, "max_payload: 4MB"));
    let daemon = Daemon::start(&world, &(nats.config_section() + WORKERS));
    let bus = Bus::to(&nats);
    let rejected = bus.listen("rekindle.rejected");
    // As an editor on Windows saves it.
    bus.store(REBUILD, None, "\u{feff}{\r\n\"server_id\": 47, \"idempotency_key\": \"k\"}\r\n");
    bus.wait_until_consumed(REQUESTS);
    let bad = [
        (REBUILD, r#"{"user_data": "hunter2"#.to_owned(), "not JSON"),
        (REBUILD, String::new(), "not JSON"),
        (REBUILD, json!("hunter2").to_string(), "object"),
        (REBUILD, json!({"server_id": "48", "userdata": "hunter2"}).to_string(), "userdata"),
        (REBUILD, json!({"server_id": "48", "idempotency_key": "k"}).to_string(), "key"),
        (REBUILD, json!({"specversion": "1.0", "source": "s", "id": "1", "data": "hunter2"}).to_string(), "`data`"),
        (REBUILD, json!({"server_id": "48", "user_data": "hunter2".repeat(150_000)}).to_string(), "1 MiB"),
        ("rekindle.requests.server_rebiuld", rebuild("48").to_string(), "server_rebuild"),
    ];
    bad.iter().for_each(|(subject, body, _)| bus.store(subject, None, body));
    bus.store(REBUILD, None, rebuild("49"));

    let notices = rejected.at_least(bad.len());
    for ((subject, _, reason), sequence) in bad.iter().zip(2..) {
        let notice = notices.iter().find(|notice| notice["sequence"] == sequence).unwrap();
        assert!(notice["subject"] == *subject && text(&notice["reason"]).contains(reason), "{notice}");
    }
    assert!(!format!("{notices:?}{}", daemon.logs()).contains("hunter2"));
    finished(&daemon, 2);
    assert_wiped(&world, &[("47", 1), ("49", 1)]);
    eventually("the stream to empty", || bus.stream(REQUESTS).cached_info().state.messages == 0);
}

fn numbered(server_id: &str, n: usize) -> Value {
    json!({"server_id": server_id, "user_data": format!("#cloud-config\nhostname: n{n}\n")})
}

#[track_caller]
fn assert_wiped_in_order(world: &World, server_id: &str, count: usize) {
    let ledger = world.sim.ledger();
    let wipes = ledger.wipes().into_iter().filter(|wipe| wipe.server_id == server_id);
    let expected = (0..count).map(|n| text(&numbered(server_id, n)["user_data"]).to_owned());
    assert_eq!(Vec::from_iter(wipes.map(|wipe| wipe.user_data.clone().unwrap())), Vec::from_iter(expected));
}

#[test]
fn a_backlog_is_applied_to_each_server_in_the_order_of_the_stream() {
    let mut site = Site::new(NEW);
    site.daemon.stop();
    for n in 0..5 {
        ["47", "48", "49"].iter().for_each(|id| site.bus.store(REBUILD, None, numbered(id, n)));
    }
    site.restart();
    finished(&site.daemon, 15);
    ["47", "48", "49"].iter().for_each(|id| assert_wiped_in_order(&site.world, id, 5));
}

#[test]
fn a_request_that_finds_the_queue_full_keeps_its_place_even_through_a_crash() {
    let mut site = Site::with(NEW, "max_queued_runs = 1", |_| {});
    let rejected = site.bus.listen("rekindle.rejected");
    site.daemon.request("PUT", "/v1/freeze").send().is(200);
    (0..3).for_each(|n| site.bus.store(REBUILD, None, numbered("47", n)));
    eventually("a message to wait", || site.daemon.logs().contains("waits until its run can be stored"));
    site.daemon.kill();
    assert!(site.bus.stream(REQUESTS).cached_info().state.messages > 0);
    site.bus.store(REBUILD, None, numbered("47", 3));
    site.restart();
    site.daemon.request("DELETE", "/v1/freeze").send().is(200);
    assert_all(&finished(&site.daemon, 4), "succeeded");
    assert_wiped_in_order(&site.world, "47", 4);
    assert_eq!(rejected.messages().len(), 0);
}

#[test]
fn a_server_outside_every_pool_cannot_be_touched() {
    let site = Site::new(NEW);
    site.bus.store(REBUILD, None, rebuild("42"));
    site.bus.store(REBUILD, None, json!({"server_name": "web-2"}));
    site.bus.store(
        "rekindle.requests.server_rollout",
        None,
        json!({"action": "server_rebuild", "server_ids": ["47", "44"]}),
    );
    site.bus.store(
        "rekindle.requests.server_rollout",
        None,
        json!({"action": "server_rebuild", "selector": "role=web"}),
    );
    site.bus.request("rekindle.api.submit", None, json!({"action": "server_rebuild", "input": rebuild("44")}));
    let runs = finished(&site.daemon, 5);
    assert_all(&runs, "refused");
    runs.iter().for_each(|run| assert!(run.to_string().contains("pool"), "{run:#}"));
    assert_eq!(site.world.sim.ledger().writes().len(), 0);
}

#[test]
fn a_reply_is_never_sent_to_one_of_the_daemons_own_subjects() {
    let site = Site::new(NEW);
    let heard = site.bus.listen("rekindle.rejected");
    let body = json!({"action": "server_rebuild", "input": rebuild("47")}).to_string();
    site.bus.wait(site.bus.client.publish_with_reply("rekindle.api.submit", "rekindle.rejected", body.into())).unwrap();
    finished(&site.daemon, 1);
    assert_eq!(heard.messages().len(), 0);
}
