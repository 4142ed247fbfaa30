use super::config;
use crate::daemon::dashboard::sign_in;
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
