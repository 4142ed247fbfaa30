//! The dashboard in headless Chromium.

mod changes;
mod connection;
mod decisions;
mod filters;
mod presses;
mod progress;
mod proxy;
mod releases;
mod standings;
mod verdicts;

use std::path::PathBuf;
use std::time::Duration;

use rekindle_sim::{Cloud, Server};
use serde_json::{Value, json};

use super::{GATE, SICK, WORKERS, broken_rebuild, rebuild, stuck_rebuild, text, waits_for, wipes_take};
use crate::support::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::support::{Daemon, OPERATOR, VIEWER, World, eventually};

pub const WEB: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\napproval = true\n";
pub const BUILDERS: &str = "[pools.builders]\naccount = 'prod'\nserver_ids = ['45']\n";
pub const CONFIRM: &str = "dialog button[type=submit]";

pub fn signed_in(world: &World, daemon: &Daemon, token: &str) -> Browser {
    let browser = Browser::start(world);
    browser.open(&daemon.url);
    sign_in(&browser, token);
    browser.sees("h2", "In progress");
    browser
}

pub fn sign_in(browser: &Browser, token: &str) {
    browser.sees("button", "Sign in");
    browser.press(&format!("{token}{ENTER}"));
}

#[track_caller]
pub fn assert_no_errors(browser: &Browser) {
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

pub fn can_confirm(browser: &Browser) -> bool {
    browser.eval(&format!("document.querySelector('{CONFIRM}').disabled")) == false
}

pub fn is_red(browser: &Browser) -> bool {
    browser.eval(&format!("getComputedStyle(document.querySelector('{CONFIRM}')).backgroundColor"))
        == "rgb(191, 43, 43)"
}

/// The dialog is red, and counts and names exactly these servers as erased.
#[track_caller]
pub fn assert_erases(browser: &Browser, names: &[&str]) {
    browser.sees("dialog .warning", &format!(" {} server", names.len()));
    assert_eq!(browser.texts("dialog .warning bdi"), names);
    assert!(is_red(browser));
}

#[track_caller]
pub fn go_back(browser: &Browser) {
    browser.click("dialog button", "Go back");
    browser.sees_none("dialog");
}

/// Confirms a dialog that events have overtaken. It must say so in words, and offer only to go back, which this does.
#[track_caller]
pub fn assert_stale(browser: &Browser, words: &str) {
    browser.click(CONFIRM, "");
    browser.sees("dialog .problem:not(:empty)", words);
    assert!(!can_confirm(browser) && browser.texts("dialog input:enabled").is_empty());
    assert!(!browser.texts("dialog").concat().contains("rekindle "));
    go_back(browser);
}

pub fn is_in_view(browser: &Browser, selector: &str) -> bool {
    let edges = |selector: &str| format!("document.querySelector('{selector}').getBoundingClientRect()");
    let (it, dialog) = (edges(selector), edges("dialog"));
    browser.eval(&format!("{it}.height > 0 && {it}.top >= {dialog}.top && {it}.bottom <= {dialog}.bottom")) == true
}

/// Nothing scrolls sideways, at either width and in either scheme. With `SCREENSHOTS=folder`, it saves a picture of each.
#[track_caller]
pub fn assert_fits(browser: &Browser, name: &str) {
    let folder = std::env::var_os("SCREENSHOTS").map(PathBuf::from);
    if folder.is_some() {
        browser.sees_none("dialog.settling");
    }
    for (device, (width, height)) in [("phone", (320, 640)), ("desktop", (1360, 900))] {
        let backgrounds = ["light", "dark"].map(|scheme| {
            browser.emulate((width, height), scheme);
            let fits = "[...document.querySelectorAll('html, dialog')].every(it => it.scrollWidth <= it.clientWidth)";
            assert_eq!(browser.eval(fits), true, "{name} scrolls sideways on a {device}");
            if let Some(folder) = &folder {
                let whole = browser.eval("document.querySelector('dialog') ? 0 : document.body.scrollHeight");
                browser.emulate((width, whole.as_u64().unwrap().clamp(height, 4000)), scheme);
                browser.screenshot(&folder.join(format!("{name}-{device}-{scheme}.png")));
            }
            browser.eval("getComputedStyle(document.body).backgroundColor")
        });
        assert_ne!(backgrounds[0], backgrounds[1]);
    }
}

#[test]
fn signing_in_leads_to_the_linked_page_and_a_lost_connection_shows() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WORKERS);
    let id = rebuild(&daemon, "47");
    let run = daemon.wait_for_state(&id, "succeeded");
    let policy = daemon.anonymous("GET", "/").send().is(200).header("content-security-policy").to_owned();
    assert!(policy.starts_with("default-src 'none';") && !policy.contains("unsafe"), "{policy}");

    let browser = Browser::start(&world);
    browser.open(&format!("{}/#/runs/{id}", daemon.url));
    sign_in(&browser, "wrong");
    browser.sees(".problem", "did not accept");
    sign_in(&browser, OPERATOR);
    browser.sees("#caller", "default operator");
    browser.sees("#verdict", text(&run["message"]));
    browser.sees("#steps", text(&run["steps"][0]["name"]));
    browser.sees("#evidence", text(&run["evidence"][0]));
    browser.sees("#input", "debian-12");
    browser.reload();
    browser.sees("h1", "worker-1");

    daemon.kill();
    browser.sees("#lost", "Connection lost");
    browser.sees("h1", "worker-1");
    daemon.restart(&world);
    browser.sees_none("#lost");
    browser.open(&format!("{}/#/runs/unknown", daemon.url));
    browser.sees("h1", "Not found");

    browser.click("button", "Sign out");
    browser.sees("button", "Sign in");
    assert_eq!(browser.eval("sessionStorage.length + localStorage.length"), 0);
    assert_no_errors(&browser);
}

#[test]
fn a_rollout_advances_without_a_reload_and_without_taking_the_focus() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{GATE}"));
    let browser = signed_in(&world, &daemon, OPERATOR);
    browser.eval("window.sameDocument = true");
    let tiles_show = |states: [&str; 3]| {
        browser.wait_until(&format!("{states:?}"), || browser.texts("#rollouts .tile span") == states);
    };

    daemon.submit("server_rollout", json!({"action": "server_rebuild", "pool": "workers", "image": "debian-12"}));
    tiles_show(["Running", "Waiting", "Waiting"]);
    assert_eq!(daemon.get("/v1/runs?action=server_rollout")["runs"][0]["proof"], Value::Null);
    browser.eval("(window.held = document.querySelector('#rollouts button')).focus()");
    world.let_pass("47");
    tiles_show(["Succeeded", "Running", "Waiting"]);
    assert_eq!(browser.eval("document.activeElement === window.held"), true);
    world.let_pass("48");
    world.let_pass("49");
    tiles_show(["Succeeded"; 3]);
    assert_eq!(browser.eval("window.sameDocument"), true);
    assert_no_errors(&browser);
}

#[test]
fn an_operator_cancels_retries_approves_and_resolves_after_confirming() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{WEB}"));
    let (waiting, stuck) = (rebuild(&daemon, "42"), stuck_rebuild(&world, &daemon, "47"));
    let browser = signed_in(&world, &daemon, OPERATOR);
    browser.wait_until("the stuck run to come first", || browser.texts("#waiting .target") == ["worker-1", "web-1"]);

    browser.click("#waiting button", "Resolve");
    browser.click("dialog button", "Resolve");
    assert_eq!(daemon.run(&stuck)["decisions"], json!([]), "no answer is preselected");
    browser.click("dialog label", "It did not take effect");
    browser.click("dialog button", "Resolve");
    assert_eq!(daemon.wait_for_state(&stuck, "succeeded")["decisions"][0]["what"], "resend");

    browser.click("#waiting a", "web-1");
    browser.click(".heading button", "Cancel");
    browser.click("dialog button", "Cancel the run");
    daemon.wait_for_state(&waiting, "cancelled");
    browser.click(".heading button", "Retry");
    browser.click("dialog button", "Retry");
    browser.sees(".related", "Retries an earlier run");

    browser.click(".heading button", "Approve");
    assert_erases(&browser, &["web-1"]);
    browser.click("dialog button", "Go back");
    assert_eq!(daemon.runs()[0]["decisions"], json!([]));
    browser.click(".heading button", "Approve");
    browser.click("dialog button", "Approve");
    browser.sees(".heading .badge", "Succeeded");
    browser.sees("#details", "by default");
    assert_eq!((world.sim.wipes_of("42"), world.sim.wipes_of("47")), (1, 1));
    assert_no_errors(&browser);
}

#[test]
fn a_pool_shows_its_broken_server_until_an_operator_resets_it() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    broken_rebuild(&world, &daemon, "47");
    let next = rebuild(&daemon, "48");
    let browser = signed_in(&world, &daemon, OPERATOR);
    for shown in ["Degraded", "1 of 1 allowed", "worker-1", "1 in doubt"] {
        browser.sees("#pools", shown);
    }
    browser.sees("#active", "waiting for a slot");
    browser.click("#pools button", "Reset");
    browser.click("dialog button", "Reset");
    daemon.wait_for_state(&next, "succeeded");
    browser.sees("#pools .badge", "1 unrepaired");
    assert_no_errors(&browser);
}

#[test]
fn the_keyboard_alone_freezes_and_unfreezes() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    let browser = signed_in(&world, &daemon, OPERATOR);
    let tab_to = |label: &str| {
        browser.wait_until(label, || {
            browser.press(TAB);
            browser.eval("document.activeElement.textContent") == label
        });
    };
    tab_to("Freeze");
    browser.press(&format!("{ENTER}{TAB}{ENTER}"));
    browser.sees_none("dialog");
    browser.press(ENTER);
    browser.sees("dialog", "Freeze all wipes?");
    browser.press(ESCAPE);
    browser.sees_none("dialog");
    assert_eq!(daemon.get("/v1/freeze")["frozen"], false);

    browser.press(&format!("{ENTER}{TAB}{TAB}{ENTER}"));
    browser.sees("#frozen", "Set by “default”");
    let held = rebuild(&daemon, "47");
    waits_for(&daemon, &held, "freeze");
    assert!(world.sim.ledger().writes().is_empty());
    tab_to("Unfreeze");
    browser.press(ENTER);
    browser.sees(CONFIRM, "Unfreeze");
    tab_to("Unfreeze");
    browser.press(ENTER);
    browser.sees_none("#frozen");
    daemon.wait_for_state(&held, "succeeded");
    assert_no_errors(&browser);
}

#[test]
fn markup_in_a_server_name_stays_text_on_every_page() {
    const NAME: &str = "<img src=x onerror=\"window.ran=true\">";
    let world = World::new();
    world.sim.change_server("47", |server| server.name = NAME.to_owned());
    let daemon = Daemon::start(&world, &format!("{WORKERS}before = ['sh', '-c', 'echo $REKINDLE_SERVER_NAME']"));
    let rollout = daemon.submit("server_rollout", json!({"action": "server_rebuild", "server_ids": ["47"]}));
    let member = daemon.wait_for_state(&rollout, "succeeded")["members"][0]["run_id"].take();
    let failed = broken_rebuild(&world, &daemon, "47");

    let browser = signed_in(&world, &daemon, OPERATOR);
    let shows_text = |selector: &str| {
        browser.sees(selector, NAME);
        assert_eq!(browser.eval("[window.ran, document.querySelector('img[src=x]')]"), json!([null, null]));
    };
    ["#rollouts .tile", "#recent", "#pools"].into_iter().for_each(shows_text);
    let (member, failed) = (format!("runs/{}", text(&member)), format!("runs/{failed}"));
    for (page, selector) in [("servers", ".servers"), (&member, "#hooks"), ("history", ".runs"), (&failed, "h1")] {
        browser.open(&format!("{}/#/{page}", daemon.url));
        shows_text(selector);
    }
    browser.click("button", "Retry");
    shows_text("dialog");
    assert_no_errors(&browser);
}

#[test]
fn a_viewer_sees_what_waits_and_cannot_act() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}before = ['echo', 'drained']\n{WEB}"));
    let (waiting, failed) = (rebuild(&daemon, "42"), broken_rebuild(&world, &daemon, "47"));
    let browser = signed_in(&world, &daemon, VIEWER);
    for (page, selector, shown) in [
        (String::new(), "#waiting", "Awaiting approval"),
        (format!("runs/{waiting}"), "h1", "web-1"),
        (format!("runs/{failed}"), "#hooks", "Only operators see the output"),
    ] {
        browser.open(&format!("{}/#/{page}", daemon.url));
        browser.sees(selector, shown);
        assert_eq!(browser.texts("button"), ["Skip to content", "Sign out"]);
    }
    let approve = format!("import('./assets/api.js').then(api => api.send('POST', 'runs/{waiting}/approve'))");
    assert_eq!(browser.eval(&format!("{approve}.catch(error => error.status)")), 403);
    assert_eq!(daemon.run(&waiting)["state"], "awaiting_approval");
    assert_no_errors(&browser);
}

#[test]
fn history_keeps_its_filters_and_page_in_the_address() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    for n in 0..53 {
        let server = if n == 0 { "42" } else { "47" };
        let id = daemon.submit("server_rebuild", json!({"server_id": server, "dry_run": true}));
        daemon.wait_for_run(&id, |run| !run["finished_at"].is_null());
    }
    let browser = signed_in(&world, &daemon, VIEWER);
    let rows =
        |count: usize| browser.wait_until(&format!("{count} rows"), || browser.texts(".runs tbody tr").len() == count);
    browser.click("nav a", "History");
    rows(50);
    browser.click("a", "Older");
    rows(3);
    browser.reload();
    rows(3);

    browser.click("select[name=state] option", "Refused");
    rows(1);
    assert_eq!(browser.eval("location.hash"), "#/history?state=refused");
    browser.click("input[name=search]", "");
    browser.press(&format!("worker-1{ENTER}"));
    browser.sees(".empty", "No run matches");
    browser.eval("history.back()");
    rows(1);
    assert_eq!(browser.eval("[...new FormData(document.forms[0]).values()]"), json!(["", "", "refused", "", ""]));
    assert_no_errors(&browser);
}

/// docs/dashboard.png is the top of its picture of the overview.
#[test]
fn every_page_fits_a_desktop_and_a_phone_in_light_and_dark() {
    let world = World::new();
    for n in 4..=9 {
        world.sim.add_server(Server::on(Cloud::Hetzner).named(format!("worker-{n}")).label("role", "worker"));
    }
    let image = "input = { image = 'debian-12' }\n";
    let schedule = "[[schedules]]\nname = 'monthly'\ncron = '30 2 1 * *'\npool = 'workers'\naction = 'server_rebuild'";
    let builders = format!("{BUILDERS}{image}");
    let sick = SICK.replace("'workers'", "'web'");
    let workers = format!("{WORKERS}{image}max_unavailable = 2\nbefore = ['echo', 'node drained']\n");
    let tokens = ["ci", "alerts"].map(|name| {
        world.write(name, format!("token-of-{name}"));
        format!("\n[tokens.{name}]\ntoken_file = '{name}'\nrole = 'operator'")
    });
    let daemon =
        Daemon::start(&world, &(format!("{workers}{WEB}{image}{builders}{sick}{schedule}") + &tokens.concat()));
    let post_as = |name: &str, path: &str, body: Value| {
        daemon.anonymous("POST", path).token(&format!("token-of-{name}")).json(&body).send().is(201).json()
    };
    let browser = Browser::start(&world);
    daemon.wait_for_state(&rebuild(&daemon, "46"), "refused");
    let stuck = stuck_rebuild(&world, &daemon, "45");
    post_as("alerts", "/hooks/sick", json!({"host": "web-2"}));
    let input = json!({"action": "server_rebuild", "pool": "workers", "image": "debian-12", "batch": 2});
    let request = json!({"action": "server_rollout", "input": input, "trigger": "terraform"});
    let rollout = text(&post_as("ci", "/v1/runs", request)["id"]).to_owned();
    eventually("three wipes", || world.sim.ledger().wipes().len() >= 3);
    wipes_take(&world, Duration::from_secs(45));
    let done = daemon.run(&rollout)["members"][0]["run_id"].take();

    let look = |name: &str| assert_fits(&browser, name);
    browser.open(&daemon.url);
    browser.sees("button", "Sign in");
    look("sign-in");
    sign_in(&browser, OPERATOR);
    for (name, page, selector, shown) in [
        ("overview", String::new(), "#pools", "current"),
        ("run", format!("runs/{}", text(&done)), "#hooks", "node drained"),
        ("history", "history".to_owned(), ".runs", "db-1"),
        ("rollout", format!("runs/{rollout}"), "#servers", "worker-9"),
        ("servers", "servers".to_owned(), ".servers", "In doubt"),
        ("stuck", format!("runs/{stuck}"), "h1", "arm-1"),
    ] {
        browser.open(&format!("{}/#/{page}", daemon.url));
        browser.sees(selector, shown);
        look(name);
    }
    browser.click("button", "Resolve");
    browser.sees("dialog", "It took effect");
    look("resolve");
    browser.press(ESCAPE);
    daemon.request("PUT", "/v1/freeze").send().is(200);
    browser.sees("#frozen", "Frozen");
    drop(daemon);
    browser.sees("#lost", "Connection lost");
    look("offline");
    assert_no_errors(&browser);
}
