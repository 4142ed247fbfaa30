//! A stray press confirms and dismisses nothing.

use rekindle_sim::{Fault, FaultKind};
use serde_json::json;

use super::changes::KEEP;
use super::{BUILDERS, CONFIRM, WEB, assert_erases, assert_fits, assert_no_errors, can_confirm, is_in_view, signed_in};
use crate::daemon::{WORKERS, list, rebuild, stuck_rebuild};
use crate::support::browser::{Browser, ENTER, ESCAPE, TAB};
use crate::support::{Daemon, OPERATOR, World};

const BACK: &str = "dialog footer button[type=button]";
const RESEND: &str = "dialog .choice.danger";
const DESKTOP: (u64, u64) = (1360, 1100);

fn opener(label: &str) -> String {
    format!("button[data-key='{label}']")
}

#[track_caller]
fn wait_for_offer(browser: &Browser) {
    browser.wait_until("something to confirm", || !browser.texts(CONFIRM).is_empty() && can_confirm(browser));
}

#[track_caller]
fn focus(browser: &Browser, label: &str) {
    browser.sees(&opener(label), label);
    browser.eval(&format!("document.querySelector({}).focus()", json!(opener(label))));
}

#[track_caller]
fn open(browser: &Browser, label: &str) {
    focus(browser, label);
    browser.press(ENTER);
    wait_for_offer(browser);
}

#[track_caller]
fn escape(browser: &Browser) {
    browser.press(ESCAPE);
    browser.sees_none("dialog");
}

/// A dialog that has sent its request is gone, waits with "Go back" disabled, or shows a problem.
#[track_caller]
fn assert_still_asks(browser: &Browser, what: &str) {
    let back = format!("document.querySelector('{BACK}')");
    let state = format!(
        "[{back}?.closest('dialog').open, {back}?.disabled, document.querySelector('dialog .problem')?.innerText]"
    );
    assert_eq!(browser.eval(&state), json!([true, false, ""]), "{what}");
}

fn is_chosen(browser: &Browser) -> bool {
    !browser.texts("dialog :checked").is_empty()
}

/// Puts the opening button where each of `targets` will appear, and presses it more than once in every way.
#[track_caller]
fn press_twice(browser: &Browser, label: &str, targets: &[&str]) {
    let opener = opener(label);
    browser.sees(&opener, label);
    browser.at_once(|| {
        open(browser, label);
        let points = Vec::from_iter(targets.iter().map(|target| browser.centre_of(target)));
        escape(browser);
        for (target, point) in targets.iter().zip(points) {
            browser.move_to(&opener, point);
            browser.click_at(point, 1);
            wait_for_offer(browser);
            assert_eq!(browser.centre_of(target), point);
            // A browser counts a click as a first one if the pointer has slipped.
            browser.click_at(point, 2);
            browser.click_at(point, 1);
            browser.tap_at(point);
            assert_still_asks(browser, &format!("{label}: a second press on {target}"));
            assert!(!is_chosen(browser));
            escape(browser);
        }
        browser.move_back();
        focus(browser, label);
        browser.hold_enter(false);
        wait_for_offer(browser);
        browser.hold_enter(true);
        browser.press(&format!("{ENTER}{ENTER}  "));
        assert_still_asks(browser, &format!("{label}: Enter and Space"));
        escape(browser);
    });
}

#[test]
fn every_dialog_opens_at_its_top_and_outlasts_a_double_click_a_double_tap_and_a_held_key() {
    let world = World::new();
    let daemon = Daemon::start(&world, &format!("{WORKERS}{WEB}{BUILDERS}{KEEP}"));
    daemon.wait_for_state(&rebuild(&daemon, "47"), "succeeded");
    world.sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", "/rebuild").server("47"));
    let input = json!({"action": "server_rebuild", "pool": "workers", "image": "debian-13"});
    daemon.wait_for_state(&daemon.submit("server_rollout", input), "failed");
    rebuild(&daemon, "42");
    let browser = signed_in(&world, &daemon, OPERATOR);
    stuck_rebuild(&world, &daemon, "45");
    browser.emulate(DESKTOP, "light");
    let (writes, runs) = (world.sim.ledger().writes().len(), daemon.runs().len());

    press_twice(&browser, "Resolve", &[RESEND, BACK]);
    press_twice(&browser, "Retry", &[CONFIRM, BACK]);
    for label in ["Roll back", "Approve", "Cancel", "Dismiss", "Reset", "Freeze"] {
        press_twice(&browser, label, &[CONFIRM]);
    }
    daemon.request("PUT", "/v1/freeze").send().is(200);
    press_twice(&browser, "Unfreeze", &[CONFIRM]);
    daemon.request("DELETE", "/v1/freeze").send().is(200);
    browser.sees_none("#frozen");

    browser.emulate((320, 400), "light");
    for label in ["Resolve", "Retry", "Roll back", "Approve", "Cancel", "Dismiss", "Reset", "Freeze"] {
        open(&browser, label);
        assert_eq!(browser.eval("document.querySelector('dialog').scrollTop"), 0, "{label} opens at its top");
        assert!(is_in_view(&browser, "dialog h2"), "{label}");
        assert!(label != "Resolve" || !is_in_view(&browser, CONFIRM));
        escape(&browser);
    }
    browser.emulate(DESKTOP, "light");

    // The button comes with the diff, long after the dialog has opened.
    browser.hold("/diff");
    browser.click(&opener("Approve"), "");
    browser.sees("dialog:not(.settling)", "Reading");
    browser.at_once(|| {
        browser.release();
        wait_for_offer(&browser);
        browser.click_at(browser.centre_of(CONFIRM), 1);
        assert_still_asks(&browser, "a click as the diff arrives");
    });
    browser.sees_none("dialog.settling");
    browser.at_once(|| {
        browser.click("dialog summary", "The whole input");
        browser.sees("dialog.settling", "");
    });
    escape(&browser);

    // The warning of a choice moves the button.
    open(&browser, "Resolve");
    browser.sees_none("dialog.settling");
    browser.at_once(|| {
        browser.click_at(browser.centre_of(RESEND), 1);
        assert_erases(&browser, &["arm-1"]);
        browser.click_at(browser.centre_of(CONFIRM), 1);
        assert_still_asks(&browser, "a click as the warning appears");
    });
    browser.press(ENTER);
    assert_still_asks(&browser, "Enter on a choice");
    browser.press(&format!("{TAB}{TAB}"));
    assert_eq!(browser.eval(&format!("document.activeElement.matches('{CONFIRM}')")), true);
    browser.hold_enter(true);
    assert_still_asks(&browser, "an Enter that was down before");
    escape(&browser);

    open(&browser, "Retry");
    browser.sees_none("dialog.settling");
    let point = browser.centre_of(CONFIRM);
    browser.click_at(point, 2);
    assert_still_asks(&browser, "a slow double click");
    assert_eq!((world.sim.ledger().writes().len(), daemon.runs().len()), (writes, runs));
    assert!(daemon.runs().iter().all(|run| list(&run["decisions"]).is_empty()));
    assert_eq!(list(&daemon.get("/v1/audit")["entries"]).len(), 2);

    // A press that is meant counts, and its second half does not reach the page.
    browser.move_to(&opener("Freeze"), point);
    browser.click_at(point, 1);
    browser.sees_none("dialog");
    browser.click_at(point, 2);
    assert!(browser.texts("dialog").is_empty());
    browser.sees(".heading .badge", "Succeeded");
    assert_eq!(["47", "48", "49", "42", "45"].map(|id| world.sim.wipes_of(id)), [3, 1, 1, 0, 0]);
    assert_no_errors(&browser);
}

/// Confirms, and tries every way out while the request is held.
#[track_caller]
fn confirm_and_try_to_leave(browser: &Browser, suffix: &str, page: &str) {
    browser.hold(suffix);
    browser.click(CONFIRM, "");
    browser.sees("dialog footer", "Waiting for the daemon");
    browser.press(&ESCAPE.repeat(3));
    browser.click_at(browser.centre_of(BACK), 1);
    let navigated = "new Promise(done => addEventListener('hashchange', done, {once: true}))";
    browser.eval(&format!("(it => (location.hash = '#/{page}', it.then(() => null)))({navigated})"));
    browser.sees("dialog[open] footer", "Waiting for the daemon");
}

#[test]
fn nothing_dismisses_a_dialog_while_its_request_is_under_way_and_its_error_shows_in_view() {
    let world = World::new();
    let daemon = Daemon::start(&world, WEB);
    let id = rebuild(&daemon, "42");
    let browser = signed_in(&world, &daemon, OPERATOR);

    open(&browser, "Freeze");
    assert_fits(&browser, "freeze");
    confirm_and_try_to_leave(&browser, "/freeze", &format!("runs/{id}"));
    browser.block(&["*/freeze"]);
    browser.release();
    browser.sees("dialog[open] .problem", "It may have got the request");
    assert!(!can_confirm(&browser));
    browser.block(&[]);
    escape(&browser);
    assert_eq!(daemon.get("/v1/freeze")["frozen"], false);

    browser.emulate((320, 400), "light");
    open(&browser, "Approve");
    confirm_and_try_to_leave(&browser, "/approve", "");
    daemon.post(&format!("/v1/runs/{id}/cancel"), json!({})).is(200);
    daemon.wait_for_state(&id, "cancelled");
    browser.release();
    browser.sees("dialog[open] .problem", &format!("Run {id}"));
    assert!(is_in_view(&browser, "dialog .problem") && !is_in_view(&browser, "dialog h2") && !can_confirm(&browser));
    assert_fits(&browser, "stale-approve");
    escape(&browser);
    assert!(world.sim.ledger().writes().is_empty());

    let id = rebuild(&daemon, "42");
    browser.open(&format!("{}/#/runs/{id}", daemon.url));
    browser.sees("#details", &id);
    open(&browser, "Approve");
    confirm_and_try_to_leave(&browser, "/approve", "history");
    assert!(world.sim.ledger().writes().is_empty());
    browser.release();
    browser.sees_none("dialog");
    daemon.wait_for_state(&id, "succeeded");
    assert_eq!(world.sim.wipes_of("42"), 1);
    assert_no_errors(&browser);
}
