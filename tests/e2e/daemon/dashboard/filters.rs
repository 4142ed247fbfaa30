//! Narrowing the dashboard's lists.

use rekindle_sim::{Cloud, Server};
use serde_json::json;

use super::{assert_fits, assert_no_errors, signed_in};
use crate::daemon::{WORKERS, list, rebuild};
use crate::support::browser::{ARROW_DOWN, ARROW_UP, Browser, ENTER};
use crate::support::{Daemon, VIEWER, World};

#[track_caller]
fn lists(browser: &Browser, targets: &[&str]) {
    browser.wait_until(&format!("{targets:?}"), || browser.texts(".runs .target") == targets);
}

fn dry_run(daemon: &Daemon, action: &str, server_id: &str) {
    let id = daemon.submit(action, json!({"server_id": server_id, "dry_run": true}));
    daemon.wait_for_run(&id, |run| !run["finished_at"].is_null());
}

#[test]
fn filters_take_arrow_keys_part_of_a_name_and_a_clearing_and_never_stand_over_old_rows() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
    ["48", "42"].into_iter().for_each(|server| dry_run(&daemon, "server_rebuild", server));
    let all = ["web-1", "worker-2", "worker-1"];
    let browser = signed_in(&world, &daemon, VIEWER);
    let open = |page: &str| browser.open(&format!("{}/#/{page}", daemon.url));

    for (page, name) in [("servers", "standing"), ("history", "state")] {
        open(page);
        let select = format!("document.querySelector('select[name={name}]')");
        browser.sees(&format!("select[name={name}]"), "Any");
        let values = browser.eval(&format!("({select}.focus(), [...{select}.options].map(it => it.value))"));
        let values = list(&values);
        assert!(values.len() > 5);
        let down = values.iter().skip(1).map(|value| (ARROW_DOWN, value));
        for (key, value) in down.chain(values.iter().rev().skip(1).map(|value| (ARROW_UP, value))) {
            browser.press(key);
            let drawn = format!("{select}.querySelector('[selected]').value");
            browser.wait_until(&format!("the choice {value}"), || browser.eval(&drawn) == *value);
        }
    }

    for (text, found) in [("Worker-2", &all[1..2]), ("worker", &all[1..]), ("47", &all[2..])] {
        browser.click("input[name=search]", "");
        browser.press(&format!("{text}{ENTER}"));
        lists(&browser, found);
        browser.clear_search("input[name=search]");
        lists(&browser, &all);
        assert_eq!(browser.eval("location.hash"), "#/history");
    }

    browser.hold("wipes=true");
    browser.click("select[name=wipes] option", "Wipes only");
    browser.sees("#loading", "Loading");
    lists(&browser, &[]);
    browser.release();
    lists(&browser, &["worker-1"]);
    assert_fits(&browser, "history-filtered");
    browser.block(&["*/v1/runs?*"]);
    browser.eval("history.back()");
    browser.sees("#lost", "did not answer");
    lists(&browser, &[]);
    assert_eq!(browser.eval("document.querySelector('select[name=wipes]').value"), "");
    browser.block(&[]);
    lists(&browser, &all);

    for (query, shown) in [
        ("state=constructor", "The filter State has no choice “constructor”."),
        ("wipes=yes", "The filter Wipes has no choice “yes”."),
        ("cursor=x", "It asks for a filter or a page that does not exist."),
    ] {
        open(&format!("history?{query}"));
        browser.sees(".notice", shown);
        browser.click(".notice a", "Show the whole list");
        lists(&browser, &all);
    }
    assert_no_errors(&browser);
}

#[test]
fn a_recreated_server_leads_to_its_runs_from_before_and_after() {
    let world = World::new().on_every_cloud();
    let old_id = world.sim.add_server(Server::on(Cloud::Stackit).named("db").label("role", "renewed"));
    let config = "[accounts.eu]\ncloud = 'stackit'\n[pools.db]\naccount = 'eu'\nselector = 'role=renewed'";
    let daemon = Daemon::start(&world, config);
    let input = |dry_run| json!({"account": "eu", "server_id": old_id, "image": "Debian 12", "dry_run": dry_run});
    daemon.wait_for_state(&daemon.submit("server_recreate", input(true)), "skipped");
    daemon.wait_for_state(&daemon.submit("server_recreate", input(false)), "succeeded");

    let browser = signed_in(&world, &daemon, VIEWER);
    browser.click("nav a", "Servers");
    browser.click(".servers a.target", "db");
    lists(&browser, &["db", "db"]);
    let new_id = world.sim.servers(Cloud::Stackit).into_iter().find(|server| server.name == "db").unwrap().id;
    assert_ne!(new_id, old_id);
    assert_eq!(browser.eval("document.querySelector('input[name=server]').value"), new_id);
    assert_fits(&browser, "history-of-a-server");
    assert_no_errors(&browser);
}
