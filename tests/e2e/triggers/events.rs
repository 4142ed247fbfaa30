//! What the daemon tells others: CloudEvents on NATS, and notifications.

use axum::http::StatusCode;
use serde_json::json;

use super::*;
use crate::support::bus::json;
use crate::support::eventually;
use crate::support::receiver::Receiver;

fn kept_event(bus: &Bus, stream: &str, subject: &str) -> Value {
    let kept = wait_for("the event", || bus.wait(bus.stream(stream).get_last_raw_message_by_subject(subject)).ok());
    serde_json::from_slice(&kept.payload).unwrap()
}

on_both_servers! {
    fn a_final_event_survives_an_outage_of_nats_and_a_crash_of_the_daemon(version) {
        let mut site = Site::new(version);
        site.nats.kill(0);
        let id = site.daemon.submit("server_rebuild", rebuild("47"));
        site.daemon.wait_for_state(&id, "succeeded");
        site.daemon.restart(&site.world);
        site.nats.start(0);
        let event = kept_event(&Bus::to(&site.nats), "REKINDLE_EVENTS", &format!("rekindle.events.{id}.succeeded"));
        assert_eq!((&event["data"]["id"], &event["data"]["server_id"]), (&json!(id), &json!("47")));
    }
}

#[test]
fn events_follow_a_run_and_hold_neither_user_data_nor_what_a_hook_printed() {
    let (world, nats) = (World::new(), NatsServer::single(NEW));
    let daemon = Daemon::start(&world, &format!("{}{WORKERS}before = ['echo', 'hook-secret']", nats.config_section()));
    let bus = Bus::to(&nats);
    let heard = bus.listen("rekindle.events.>");
    let id =
        daemon.submit("server_rebuild", json!({"server_id": "47", "user_data": "#cloud-config\nhostname: hunter2\n"}));
    assert!(daemon.wait_for_state(&id, "succeeded").to_string().contains("hook-secret"));
    for kind in ["queued", "running", "progress", "succeeded"] {
        let subject = format!("rekindle.events.{id}.{kind}");
        eventually(&subject, || heard.messages().iter().any(|message| *message.subject == subject));
    }
    for message in heard.messages() {
        let (event, kind) = (json(&message), message.subject.rsplit('.').next().unwrap());
        assert_eq!((text(&event["specversion"]), text(&event["source"])), ("1.0", "rekindle"));
        assert_eq!(text(&event["type"]), format!("rekindle.run.{kind}"));
        assert!(kind == "progress" || event["data"]["state"] == kind, "{event}");
        assert!(chrono::DateTime::parse_from_rfc3339(text(&event["time"])).is_ok());
        assert!(!event.to_string().contains("hook-secret") && !event.to_string().contains("hunter2"), "{event}");
    }
    let reply = json(&bus.request("rekindle.api.status", None, json!({"id": id})));
    assert!(reply["id"] == id && !reply.to_string().contains("hook-secret"));
}

#[test]
fn a_stream_of_the_users_own_keeps_the_events_and_a_lost_one_is_made_again() {
    let site = Site::with(NEW, "", |bus| bus.add_stream("AUDIT", "rekindle.events.>"));
    let id = site.daemon.submit("server_rebuild", rebuild("42"));
    kept_event(&site.bus, "AUDIT", &format!("rekindle.events.{id}.refused"));

    site.bus.wait(site.bus.jetstream.delete_stream("AUDIT")).unwrap();
    let id = site.daemon.submit("server_rebuild", rebuild("43"));
    kept_event(&site.bus, "REKINDLE_EVENTS", &format!("rekindle.events.{id}.refused"));
}

#[test]
fn notifications_outlast_a_failing_receiver_and_a_crash_and_keep_names_as_text() {
    let (mut world, slack, cloud_events) = (World::new(), Receiver::start(), Receiver::start());
    world.set_env("SLACK_URL", &slack.url);
    world.set_env("EVENTS_URL", &cloud_events.url);
    world.set_env("DEAD_URL", "http://127.0.0.1:1/secret-path");
    world.set_env("REKINDLE_LOG", "debug");
    let notify = |name, format, on| format!("[[notify]]\nurl_env = '{name}'\nformat = '{format}'\non = ['{on}']\n");
    let mut targets = [
        notify("DEAD_URL", "slack", "refused"),
        notify("SLACK_URL", "slack", "refused"),
        notify("EVENTS_URL", "cloudevents", "succeeded"),
    ];
    let mut daemon = Daemon::start(&world, &(targets.concat() + WORKERS));
    slack.answer(StatusCode::SERVICE_UNAVAILABLE);
    let refused = daemon.submit("server_rebuild", json!({"server_name": "<!channel> & <http://x|y>"}));
    let succeeded = daemon.submit("server_rebuild", rebuild("47"));

    let (content_type, event) = cloud_events.first();
    assert_eq!((content_type.as_str(), text(&event["data"]["id"])), ("application/cloudevents+json", &*succeeded));
    eventually("a failed delivery", || slack.turned_away() > 0);
    daemon.kill();
    slack.answer(StatusCode::OK);
    // What is queued stays with its receiver, wherever that now stands in the file.
    targets.rotate_left(1);
    daemon.config = targets.concat() + WORKERS;
    daemon.restart(&world);
    let message = slack.first().1;
    let message = text(&message["text"]);
    assert!(
        message.contains(&refused) && message.contains("&lt;!channel&gt; &amp;") && !message.contains('<'),
        "{message}"
    );
    assert!(!daemon.logs().contains("secret-path"), "{}", daemon.logs());
}
