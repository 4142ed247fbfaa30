use serde_json::json;

use super::{config, wiped};
use crate::daemon::dashboard::{assert_no_errors, sign_in};
use crate::daemon::rebuild;
use crate::support::browser::Browser;
use crate::support::{Daemon, World};

#[test]
fn a_trigger_is_told_why_it_cannot_sign_in_and_a_limited_operator_gets_buttons_only_in_its_pools() {
    let world = World::new();
    let daemon = Daemon::start(&world, &config(&world, "approval = true", "approval = true"));
    let runs = ["47", "42"].map(|server| rebuild(&daemon, server));
    let [own, other] = runs.map(|id| daemon.wait_for_state(&id, "awaiting_approval")["id"].take());
    let browser = Browser::start(&world);
    browser.open(&daemon.url);
    sign_in(&browser, "alerts");
    browser.sees(".problem", "may only post to the webhooks");
    sign_in(&browser, "of-workers");
    browser.sees("#caller", "of-workers operator in workers");

    for (id, server, offered) in [(own, "worker-1", &["Approve", "Cancel"][..]), (other, "web-1", &[])] {
        browser.open(&format!("{}/#/runs/{}", daemon.url, id.as_str().unwrap()));
        browser.sees("h1", server);
        assert_eq!(browser.texts("button"), [&["Skip to content", "Sign out"], offered].concat());
    }
}

fn sign_in_and_stay(browser: &Browser, name: &str) {
    browser.click("label", "Stay signed in");
    browser.click("input[name=token]", "");
    sign_in(browser, name);
    browser.sees("#caller", name);
}

#[test]
fn a_tab_acts_as_the_name_that_it_shows_whatever_other_tabs_do_and_after_a_reload_of_the_config() {
    let world = World::new();
    let config = config(&world, "approval = true", "approval = true");
    let mut daemon = Daemon::start(&world, &config);
    let runs = ["47", "42"].map(|server| rebuild(&daemon, server));
    let pages = runs.each_ref().map(|id| format!("{}/#/runs/{id}", daemon.url));
    let browser = Browser::start(&world);
    let ask = || browser.click(".heading button", "Approve");
    let confirm = || browser.click("dialog button", "Approve");

    browser.open(&pages[0]);
    sign_in_and_stay(&browser, "ann");
    let of_ann = browser.tab();
    let of_bob = browser.new_tab(&daemon.url);
    browser.sees("#caller", "ann");
    browser.click("button", "Sign out");
    sign_in_and_stay(&browser, "bob");
    browser.switch_to(&of_ann);
    ask();
    confirm();
    assert_eq!(daemon.wait_for_state(&runs[0], "succeeded")["decisions"][0]["by"], "ann");
    browser.reload();
    browser.sees("#caller", "ann operator");

    // The press comes before the page has heard of the new name.
    browser.open(&pages[1]);
    browser.sees("h1", "web-1");
    ask();
    browser.hold("/me");
    assert!(daemon.reload(&world, &config.replace("tokens.ann", "tokens.anna")));
    confirm();
    browser.release();
    browser.sees("dialog .problem", "Nothing was sent");
    browser.sees("#caller", "anna operator");
    browser.click("dialog button", "Go back");

    // And after it has heard of other rights.
    let ann_as = |rights: &str| config.replace("'ann.token'\nrole = 'operator'", &format!("'ann.token'\n{rights}"));
    ask();
    assert!(daemon.reload(&world, &ann_as("role = 'operator'\npools = ['web']")));
    browser.sees("#caller", "ann operator in web");
    confirm();
    browser.sees("dialog .problem", "Nothing was sent");
    browser.click("dialog button", "Go back");
    assert_eq!((daemon.run(&runs[1])["decisions"].take(), wiped(&world)), (json!([]), vec!["47".to_owned()]));
    ask();
    confirm();
    assert_eq!(daemon.wait_for_state(&runs[1], "succeeded")["decisions"][0]["by"], "ann");

    assert!(daemon.reload(&world, &ann_as("role = 'viewer'")));
    browser.sees("#caller", "ann viewer");
    assert_eq!(browser.texts("button"), ["Skip to content", "Sign out"]);

    // A token that is withdrawn takes only its own tab out, and that tab does not become the one that the device keeps.
    world.write("ann.token", "");
    assert!(daemon.reload(&world, &config));
    browser.sees(".problem", "did not accept");
    browser.switch_to(&of_bob);
    browser.reload();
    browser.sees("#caller", "bob operator");
    browser.new_tab(&daemon.url);
    browser.sees("#caller", "bob operator");
    assert_no_errors(&browser);
}

#[test]
fn a_rollback_that_was_opened_under_another_name_says_once_that_nothing_was_sent() {
    let world = World::new();
    let config = config(&world, "", "") + "[store]\nkeep_revisions = 2";
    let mut daemon = Daemon::start(&world, &config);
    let [_, latest] = ["debian-12", "debian-13"].map(|image| {
        let id = daemon.submit("server_rebuild", json!({"server_id": "47", "image": image}));
        daemon.wait_for_state(&id, "succeeded");
        id
    });
    let browser = Browser::start(&world);
    browser.open(&format!("{}/#/runs/{latest}", daemon.url));
    sign_in(&browser, "ann");
    browser.click(".heading button", "Roll back");
    browser.sees("dialog button", "Wipe and roll back");

    assert!(daemon.reload(&world, &config.replace("tokens.ann", "tokens.anna")));
    browser.sees("#caller", "anna operator");
    browser.click("dialog button", "Wipe and roll back");
    browser.sees("dialog .problem", "name or rights have changed");
    assert_eq!(browser.texts("dialog .problem").concat().matches("Nothing was sent").count(), 1);
    assert_eq!(world.sim.wipes_of("47"), 2);
    assert_no_errors(&browser);
}
