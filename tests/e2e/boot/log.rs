//! Who sees the log of a failed boot. A script can print secrets.

use serde_json::json;

use super::*;
use crate::support::browser::{Browser, ENTER};
use crate::support::bus::Bus;
use crate::support::nats::{NEW, NatsServer};
use crate::support::{Daemon, OPERATOR, Run, VIEWER};

const WEB: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";
/// The part of [`FAILURE`] that no encoding changes.
const SECRET: &str = "no room for 42";

fn fail_a_boot(daemon: &Daemon) -> String {
    let id =
        daemon.submit("server_rebuild", json!({"server_id": "42", "user_data": FAILING, "ready_cloud_init": true}));
    let run = daemon.wait_for_state(&id, "failed");
    assert!(text(&run["boot"]["log"]).contains(FAILURE), "{run:#}");
    id
}

#[test]
fn the_log_reaches_operators_and_neither_viewers_nor_events_nor_the_daemons_log() {
    let (mut site, nats) = (Site::new(Image::NEW), NatsServer::single(NEW));
    site.world.set_env("REKINDLE_LOG", "rekindle=trace,rekindle_actions=trace");
    let daemon = Daemon::start(&site.world, &format!("{}{WEB}", nats.config_section()));
    let bus = Bus::to(&nats);
    let heard = bus.listen("rekindle.events.>");

    let id = fail_a_boot(&daemon);

    daemon.client(site.world.command(&format!("runs show {id}"))).finish().says(FAILURE);
    eventually("the last event", || heard.messages().iter().any(|message| message.subject.ends_with(".failed")));
    let paths = ["/v1/runs".to_owned(), format!("/v1/runs/{id}"), format!("/v1/runs/{id}/events")];
    let mut shown = paths.map(|path| daemon.anonymous("GET", &path).token(VIEWER).send().is(200).text).to_vec();
    let status = bus.request("rekindle.api.status", None, json!({"id": id}));
    shown.extend(heard.messages().iter().chain([&status]).map(|it| String::from_utf8_lossy(&it.payload).into_owned()));
    shown.push(daemon.logs());
    for text in shown {
        assert!(text.contains(&id) && !text.contains(SECRET), "{text}");
    }
}

#[test]
fn the_dashboard_shows_the_log_as_text_and_only_to_an_operator() {
    let site = Site::new(Image::NEW);
    let daemon = Daemon::start(&site.world, WEB);
    let id = fail_a_boot(&daemon);
    let browser = Browser::start(&site.world);
    let open_as = |token: &str| {
        browser.sees("button", "Sign in");
        browser.press(&format!("{token}{ENTER}"));
        browser.sees("#verdict", "scripts");
    };
    browser.open(&format!("{}/#/runs/{id}", daemon.url));

    open_as(OPERATOR);
    browser.sees("pre", FAILURE);
    assert_eq!(browser.texts("pre b"), [""; 0]);

    browser.click("button", "Sign out");
    browser.open(&format!("{}/#/runs/{id}", daemon.url));
    open_as(VIEWER);
    assert!(!text(&browser.eval("document.body.textContent")).contains(SECRET));
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

#[test]
fn the_kept_log_has_a_failed_scripts_output_without_the_hooks_secret() {
    const TOKEN: &str = "FreshRunnerToken4711";
    let site = Site::new(Image::NEW);
    site.world.write("token.json", json!({"token": TOKEN}).to_string());
    let daemon = Daemon::start(&site.world, &format!("{WEB}secrets = ['cat', 'token.json']\n"));
    let script = "#!/bin/sh\necho \"{{ rekindle.server.name }} was refused with {{ rekindle.secret.token }}.\" | tee \
                  /root/said\nexit 1\n";

    let id = daemon.submit("server_rebuild", json!({"server_id": "42", "user_data": script, "ready_cloud_init": true}));

    let run = daemon.wait_for_state(&id, "failed");
    assert!(site.guests.shell(&site.web, "cat /root/said").contains(&format!("web-1 was refused with {TOKEN}.")));
    assert!(text(&run["boot"]["log"]).contains("web-1 was refused with "), "{run:#}");
    assert!(!run.to_string().contains(TOKEN) && !daemon.logs().contains(TOKEN), "{run:#}");
}
