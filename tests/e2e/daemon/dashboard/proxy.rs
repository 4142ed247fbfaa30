//! The dashboard behind nginx, with TLS and a path prefix.

use super::{WEB, assert_fits, assert_no_errors, sign_in};
use crate::daemon::rebuild;
use crate::support::browser::Browser;
use crate::support::proxy::Proxy;
use crate::support::{Daemon, OPERATOR, World};

const BAD_GATEWAY: &str = "A proxy answered in the daemon's place (HTTP 502).";

#[test]
fn behind_a_tls_proxy_with_a_prefix_a_502_signs_nobody_out_and_an_approval_reaches_the_cloud() {
    let world = World::new();
    let mut daemon = Daemon::start(&world, WEB);
    let id = rebuild(&daemon, "42");
    daemon.wait_for_state(&id, "awaiting_approval");
    let proxy = Proxy::start(&world, &daemon);
    let browser = Browser::start(&world);
    let recovers = || {
        proxy.mend();
        browser.sees("h1", "web-1");
        browser.sees(".pulse", "Live");
        assert_eq!(browser.texts("#caller, #lost"), ["default operator"]);
    };

    browser.open(&format!("{}#/runs/{id}", proxy.url));
    assert_eq!(browser.eval("location.href"), format!("{}/#/runs/{id}", proxy.url));
    proxy.fail(502, "GET", "/v1/me");
    browser.click("label", "Stay signed in");
    browser.click("input[name=token]", "");
    sign_in(&browser, OPERATOR);
    browser.sees("#lost", BAD_GATEWAY);
    assert_eq!(browser.texts(".pulse, #caller"), ["Offline", ""]);
    assert_fits(&browser, "bad-gateway");
    recovers();

    let first = browser.tab();
    browser.new_tab(&format!("{}/#/runs/{id}", proxy.url));
    for (path, selector, shown) in [
        ("/v1/me", "#lost", BAD_GATEWAY),
        (&format!("/v1/runs/{id}"), "#lost", BAD_GATEWAY),
        ("/assets/api.js", "#starting", "Trying again"),
        ("/assets/base.css", "#starting", "Trying again"),
    ] {
        proxy.fail(502, "GET", path);
        browser.reload();
        browser.sees(selector, shown);
        recovers();
    }
    // It says nothing about the token.
    proxy.fail(401, "GET", "/v1/me");
    browser.sees("#lost", "A proxy answered in the daemon's place (HTTP 401).");
    recovers();
    browser.switch_to(&first);
    daemon.kill();
    browser.sees("#lost", BAD_GATEWAY);
    daemon.restart(&world);
    browser.sees(".pulse", "Live");

    proxy.fail(502, "POST", &format!("/v1/runs/{id}/approve"));
    browser.click(".heading button", "Approve");
    browser.click("dialog button", "Approve");
    browser.sees("dialog .problem", BAD_GATEWAY);
    browser.sees("dialog .problem", "may have got the request");
    assert!(world.sim.ledger().writes().is_empty());
    browser.click("dialog button", "Go back");
    recovers();
    browser.click(".heading button", "Approve");
    browser.click("dialog button", "Approve");
    browser.sees(".heading .badge", "Succeeded");
    assert_eq!(world.sim.wipes_of("42"), 1);
    assert_no_errors(&browser);
}
