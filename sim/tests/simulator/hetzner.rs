use std::time::Duration;

use rekindle_sim::{Cloud, Server};
use serde_json::json;

use crate::{pass, start};

#[tokio::test(start_paused = true)]
async fn a_rebuild_first_shows_a_stale_status_and_locks_the_server() {
    let (sim, client) = start(Cloud::Hetzner);
    client.rebuild("42").await.unwrap();
    assert_eq!(client.rebuild("42").await.unwrap().body["error"]["code"], "locked");
    assert_eq!(client.course("/servers/42", "/server/status").await, ["running", "rebuilding", "running"]);
    assert_eq!((sim.wipes_of("42"), sim.server("42").unwrap().image.as_str()), (1, "debian-12"));
}

#[tokio::test(start_paused = true)]
async fn omitted_user_data_runs_again() {
    let (sim, client) = start(Cloud::Hetzner);
    client.send("POST", "/servers/42/actions/rebuild", json!({"image": 1005, "user_data": "#!/bin/sh"})).await;
    pass(5.0).await;
    client.rebuild("42").await.unwrap();
    assert_eq!(sim.ledger().wipes()[1].user_data.as_deref(), Some("#!/bin/sh"));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_that_cannot_work_is_refused_without_effect() {
    let (sim, client) = start(Cloud::Hetzner);
    let refusals = [
        ("46", json!({"image": "debian-12"}), "protected"),
        ("45", json!({"image": 1005}), "invalid_input"),
        ("42", json!({"image": 2002}), "invalid_input"),
        ("42", json!({"image": "plan9"}), "invalid_input"),
        ("42", json!({}), "invalid_input"),
        ("42", json!({"image": "debian-12", "user_data": "x".repeat(32 * 1024 + 1)}), "invalid_input"),
        ("sv_1", json!({"image": "debian-12"}), "not_found"),
    ];
    for (id, body, code) in refusals {
        assert_eq!(
            client.send("POST", &format!("/servers/{id}/actions/rebuild"), body).await.body["error"]["code"],
            code
        );
    }
    assert_eq!(sim.ledger().effects, []);
}

#[tokio::test(start_paused = true)]
async fn selectors_follow_the_documented_grammar() {
    let (_, client) = start(Cloud::Hetzner);
    let counts = [
        ("role=web", Some(3)),
        ("role==web,env=prod", Some(3)),
        ("role!=web", Some(5)),
        ("role", Some(8)),
        ("!role", Some(0)),
        ("role in (web, db),env", Some(4)),
        ("role notin (web,db)", Some(4)),
        ("", Some(8)),
        ("role in web", None),
        ("=web", None),
    ];
    for (selector, count) in counts {
        let query = form_urlencoded::Serializer::new(String::new()).append_pair("label_selector", selector).finish();
        let body = client.get(&format!("/servers?{query}")).await.body;
        assert_eq!(body["servers"].as_array().map(Vec::len), count, "{selector}");
    }
}

#[tokio::test(start_paused = true)]
async fn pages_cover_a_large_fleet_once_in_the_order_asked_for() {
    let (sim, client) = start(Cloud::Hetzner);
    for _ in 0..992 {
        sim.add_server(Server::on(Cloud::Hetzner));
    }
    let (mut ids, mut page) = (Vec::new(), json!(1));
    while !page.is_null() {
        let body = client.get(&format!("/servers?sort=id:desc&per_page=99&page={page}")).await.body;
        ids.extend(body["servers"].as_array().unwrap().iter().map(|server| server["id"].as_u64().unwrap()));
        page = body["meta"]["pagination"]["next_page"].clone();
    }
    assert_eq!(ids, (42..1042).rev().collect::<Vec<_>>());
    assert_eq!(sim.ledger().requests.len(), 20);
}

#[tokio::test(start_paused = true)]
async fn the_allowance_runs_out_and_refills_by_one_a_second() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.spend_hetzner_allowance(3598);
    assert_eq!(client.get("/isos").await.headers["ratelimit-remaining"], "1");
    assert_eq!(client.get("/isos").await.status, 200);
    assert_eq!(client.rebuild("42").await.unwrap().body["error"]["code"], "rate_limit_exceeded");
    pass(10.0).await;
    assert_eq!(client.get("/isos").await.headers["ratelimit-remaining"], "9");
    assert_eq!(sim.wipes_of("42"), 0);
}

#[tokio::test(start_paused = true)]
async fn someone_elses_rebuild_is_in_the_history_and_not_in_the_counts() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.configure(|options| options.hetzner.history_lag = Duration::from_secs(1));
    sim.wipe_elsewhere("42");
    let newest = client.course("/servers/42/actions?sort=id:desc", "/actions/0/command").await;
    assert_eq!(newest, ["create_server", "rebuild_server"]);
    assert_eq!((sim.wipes_of("42"), sim.ledger().effects.len()), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_succeeds_before_the_server_is_off_and_a_deaf_guest_stays_on() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.change_server("43", |server| server.ignores_acpi = true);
    for (id, last) in [(42, "off"), (43, "running")] {
        let reply = client.send("POST", &format!("/servers/{id}/actions/shutdown"), json!(null)).await.body;
        pass(0.3).await;
        assert_eq!(
            client.get(&format!("/actions/{}", reply["action"]["id"])).await.body["action"]["status"],
            "success"
        );
        let course = client.course(&format!("/servers/{id}"), "/server/status").await;
        assert_eq!([&course[0], course.last().unwrap()], ["running", last]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_ledger_counts_servers_that_are_out_together() {
    let (sim, client) = start(Cloud::Hetzner);
    sim.change_server("42", |server| server.never_healthy = true);
    for (id, pause) in [("42", 3.0), ("43", 1.0), ("44", 9.0), ("47", 9.0)] {
        client.rebuild(id).await.unwrap();
        pass(pause).await;
    }
    assert_eq!((sim.ledger().most_out_at_once(), sim.ledger().most_down_at_once()), (2, 3));
}
