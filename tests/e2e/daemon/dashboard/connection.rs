//! What the dashboard says while the daemon does not answer.

use super::{assert_no_errors, signed_in};
use crate::daemon::{WORKERS, rebuild};
use crate::support::{Daemon, OPERATOR, World};

#[test]
fn a_daemon_that_hangs_gets_the_red_bar_on_every_page_and_live_needs_an_answer() {
    let world = World::new();
    let daemon = Daemon::start(&world, WORKERS);
    let id = rebuild(&daemon, "47");
    daemon.wait_for_state(&id, "succeeded");
    let browser = signed_in(&world, &daemon, OPERATOR);
    let open = |page: &str| browser.open(&format!("{}/#/{page}", daemon.url));
    browser.sees(".pulse", "Live");

    // The daemon answers all but this page's own read.
    browser.hold(&id);
    open(&format!("runs/{id}"));
    browser.sees("main", "Loading");
    browser.wait_for_refresh();
    assert_eq!(browser.texts("main"), ["Loading…"], "the overview is gone");
    assert_ne!(browser.texts(".pulse"), ["Live"]);
    browser.release();
    browser.sees(".pulse", "Live");

    browser.eval("setInterval(() => document.dispatchEvent(new Event('visibilitychange')), 100)");
    daemon.signal("STOP");
    open("servers");
    browser.sees("#lost", "The daemon did not answer");
    daemon.signal("CONT");
    browser.sees(".servers", "worker-1");
    browser.sees(".pulse", "Live");

    // A request that is held never times out, so the bar cannot be waiting for that.
    browser.hold("");
    browser.sees("#lost", "The daemon did not answer");
    for (page, section) in [("history", "History"), ("servers", "Servers"), ("audit", "Audit"), ("", "Overview")] {
        open(page);
        browser.sees("nav [aria-current]", section);
        assert_eq!((browser.texts(".pulse"), browser.texts("#lost").len()), (vec!["Offline".to_owned()], 1));
    }
    browser.release();
    browser.sees("h2", "In progress");
    browser.sees(".pulse", "Live");

    // As after a sleep, in which no timer ran.
    let wake = "(now => {
        Date.now = () => now() + 60_000;
        document.dispatchEvent(new Event('visibilitychange'));
        return document.querySelector('.pulse').textContent;
    })(Date.now)";
    assert_ne!(browser.eval(wake), "Live");
    browser.sees(".pulse", "Live");
    assert_no_errors(&browser);
}
