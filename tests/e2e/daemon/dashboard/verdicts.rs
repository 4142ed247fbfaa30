//! What the dashboard says of one run: where it failed, what it waits for, and what it has left behind.

use std::time::Duration;

use rekindle_sim::{Cloud, Fault, FaultKind, Server};
use serde_json::json;

use super::{assert_fits, assert_no_errors, signed_in};
use crate::daemon::{WORKERS, broken_rebuild, rebuild, text, wipes_take};
use crate::support::browser::Browser;
use crate::support::{Daemon, OPERATOR, World, wait_for};

pub fn open_run(browser: &Browser, daemon: &Daemon, id: &str) {
    browser.open(&format!("{}/#/runs/{id}", daemon.url));
    browser.wait_until("the run's page", || browser.texts("#details dd").last().is_some_and(|last| last == id));
}

/// The page has no name that is meant for programs, and no command for which it has a button.
#[track_caller]
pub fn assert_in_words(browser: &Browser) {
    let tooltips = browser.eval("[...document.querySelectorAll('[title]')].map(it => it.title).join()");
    let page = browser.texts("main").concat() + text(&tooltips);
    let names = ["needs_attention", "awaiting_approval", "in_doubt", "no_pool", "not_started", "proof:", "--resend"];
    let commands = ["runs approve", "runs resolve", "runs retry", "runs rollback", "pools reset", "unfreeze"];
    for raw in names.map(str::to_owned).into_iter().chain(commands.map(|command| format!("rekindle {command}"))) {
        assert!(!page.contains(&raw), "{raw} in:\n{page}");
    }
}

#[test]
fn a_run_marks_the_step_that_failed_or_is_waited_for_and_is_linked_with_its_rollback() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}[store]\nkeep_revisions = 3"));
    let good = daemon.submit("server_rebuild", json!({"server_id": "47", "image": "debian-13"}));
    daemon.wait_for_state(&good, "succeeded");
    let failed = broken_rebuild(&world, &daemon, "47");
    let browser = signed_in(&world, &daemon, OPERATOR);
    let marks_only_a_wait_as = |label: &str| {
        browser.sees("#steps li:last-child .badge", label);
        assert_eq!(browser.texts("#steps .badge"), [label]);
        browser.sees("#steps li:last-child strong", "wait");
    };
    open_run(&browser, &daemon, &failed);
    marks_only_a_wait_as("Failed");

    let rollback = daemon.post(&format!("/v1/runs/{failed}/rollback"), json!({})).json()["id"].take();
    daemon.wait_for_state(text(&rollback), "succeeded");
    browser.sees(".heading .related", &format!("Rolled back by run {}, from default via HTTP", text(&rollback)));
    browser.sees(".heading .related .badge", "Succeeded");
    assert_fits(&browser, "failed-step");
    browser.click(".heading .related a", text(&rollback));
    browser.sees(".heading .related", "Undoes an earlier run");
    browser.click(".heading .related a", "an earlier run");
    browser.sees(".heading .title .badge", "Failed");

    // The log of a real boot is shown in boot/log.rs. This one is long and wide.
    let log = format!("Reading package lists...\n{}\n", "A".repeat(300)).repeat(60);
    let boot = json!({"status": "error", "errors": ["scripts_user failed"], "warnings": ["no key"], "log": log});
    browser.eval(&format!(
        "void (real => window.fetch = async (url, rest) => url.endsWith('{failed}')
            ? Response.json({{...await (await real(url, rest)).json(), boot: {boot}}}) : real(url, rest))(window.fetch)"
    ));
    browser.sees("#boot .badge", "cloud-init failed");
    assert_eq!(browser.eval("document.querySelector('#boot').offsetHeight < innerHeight * 1.5"), true);
    assert_fits(&browser, "boot");

    wipes_take(&world, Duration::from_secs(600));
    open_run(&browser, &daemon, &rebuild(&daemon, "48"));
    browser.sees("#steps li:last-child strong", "wait");
    marks_only_a_wait_as("In progress");
    assert_in_words(&browser);
    assert_fits(&browser, "waiting-step");
    assert_no_errors(&browser);
}

#[test]
fn a_run_shows_its_alert_and_when_its_busy_server_is_asked_again_and_commands_read_as_buttons() {
    const ALERT: &str = "<b>RootFilesystemReadOnly</b>";
    let world = World::new();
    let config = format!(
        "{WORKERS}before = ['sh', '-c', 'test $REKINDLE_SERVER_ID = 49 || exit 75']\nbusy_exit_code = 75\nbusy_retry = '5m'
        [[rules]]\nname = 'alerts'\nwebhook = 'alertmanager'\nwhen = \"event.labels.host == 'worker-1'\"
        server_name = 'event.labels.host'\npool = 'workers'\naction = 'server_rebuild'\ninput = {{ image = 'debian-12' }}"
    );
    let daemon = Daemon::start(&world, &config);
    let alert = json!({
        "status": "firing",
        "labels": {"alertname": ALERT, "host": "worker-1"},
        "startsAt": chrono::Utc::now() - chrono::TimeDelta::hours(3),
        "fingerprint": "4711",
    });
    daemon.post("/hooks/alerts", json!({"version": "4", "status": "firing", "alerts": [alert]}));
    let id = wait_for("the alert's run", || daemon.runs().pop())["id"].take();
    let busy = daemon.wait_for_run(text(&id), |run| run["busy"] == true);
    daemon.submit("server_rollout", json!({"action": "server_rebuild", "server_ids": ["48", "49"]}));

    let browser = signed_in(&world, &daemon, OPERATOR);
    browser.wait_until("the tiles", || browser.texts("#rollouts .tile span") == ["Busy", "Succeeded"]);
    browser.sees("#rollouts .busy", "Busy servers are asked again");
    browser.sees("#queued .alert", &format!("Alert: {ALERT}, fired 3 h ago"));
    browser.sees("#at-work", "No run is at work");
    assert_fits(&browser, "busy");
    open_run(&browser, &daemon, text(&id));
    assert_eq!(browser.texts(".heading .badge"), ["Busy"]);
    browser.sees(".heading .alert", ALERT);
    browser.sees("#details", &format!("{ALERT}, firing since"));
    browser.sees("#verdict", "It is asked again in");
    let times = browser.eval("[...document.querySelectorAll('#verdict time')].map(it => it.dateTime)");
    assert_eq!([&times[0], &times[1]], [&busy["ask_again_at"], &busy["start_by"]]);
    assert_eq!(browser.texts("#hooks .badge"), ["Said not now"]);
    assert_fits(&browser, "alert");

    // Also what an earlier release has stored.
    for (message, words, links) in [
        (
            "lost. Look at the server, then run `rekindle runs resolve a1` with --applied, --resend or --abandon",
            "lost. Look at the server, then press Resolve",
            &["#/runs/a1"][..],
        ),
        (
            "w (47) is needs_attention. `rekindle runs retry a1` goes on, and `rekindle runs rollback b2` goes back",
            "w (47) needs attention. Retry goes on, and Roll back goes back",
            &["#/runs/a1", "#/runs/b2"],
        ),
        ("find the cause, then run `rekindle pools reset web`", "find the cause, then press Reset", &["#/"]),
        ("frozen; `rekindle unfreeze` lifts the freeze", "frozen; Unfreeze lifts the freeze", &[]),
        ("then run `rekindle runs resume a1`", "then run rekindle runs resume a1", &[]),
    ] {
        let shown = browser.eval(&format!(
            "import('./assets/parts.js').then(parts => {{
                const line = document.createElement('p');
                line.append(...parts.prose({}));
                return [line.textContent, [...line.querySelectorAll('a')].map(it => it.getAttribute('href'))];
            }})",
            json!(message)
        ));
        assert_eq!(shown, json!([words, links]));
    }
    assert_eq!(world.sim.ledger().wipes().len(), 1);
    assert_no_errors(&browser);
}

#[test]
fn a_server_that_is_deleted_and_not_replaced_stands_out_on_every_page() {
    const DELETED: &str = "Deleted, not replaced";
    let mut world = World::new();
    world.env.extend(world.sim.env_for(Cloud::Stackit, &world.url));
    world.sim.add_server(Server::on(Cloud::Stackit).named("db").label("role", "database"));
    let refusal = FaultKind::Reply { status: 403, body: r#"{"code": 403, "msg": "Forbidden"}"#.into() };
    world.sim.add_fault(Fault::new(refusal).on("POST", "/servers").nth(2).always());
    let pool = "[accounts.eu]\ncloud = 'stackit'\n[pools.db]\naccount = 'eu'\nselector = 'role=database'";
    let daemon = Daemon::start(&world, pool);
    let rollout = daemon.submit("server_rollout", json!({"action": "server_recreate", "pool": "db"}));
    let member = daemon.wait_for_state(&rollout, "failed")["members"][0]["run_id"].take();

    let browser = signed_in(&world, &daemon, OPERATOR);
    for place in ["#waiting .badge", "#rollouts .badge", "#rollouts .tile", "#recent .badge"] {
        browser.sees(&format!("{place}[data-state=absent]"), DELETED);
    }
    assert_in_words(&browser);
    assert_fits(&browser, "deleted-overview");
    open_run(&browser, &daemon, text(&member));
    assert_eq!(browser.texts(".heading .badge"), ["Needs attention", DELETED]);
    browser.sees("#verdict[data-state=absent]", "is deleted");
    assert_in_words(&browser);
    assert_fits(&browser, "deleted");
    assert!(world.sim.server_named(Cloud::Stackit, "db").is_none());
    assert_no_errors(&browser);
}
