//! A CloudEvent is one event, in the binary and in the structured mode. Each repeat comes after the first run has
//! ended, so that it cannot merely join it.

use super::*;

type Headers = [(&'static str, &'static str); 3];

const FIRST: Headers = [("ce-specversion", "1.0"), ("ce-source", "/ci"), ("ce-id", "job%20%E2%82%AC")];
const FIRST_SPELT_OTHERWISE: Headers =
    [("Ce-Specversion", "1.0"), ("CE-SOURCE", "%2fci"), ("Ce-Id", "\"job %e2%82%ac\"")];
const OTHER_SOURCE: Headers = [FIRST[0], ("ce-source", "/cd"), FIRST[2]];
const NOT_UTF_8: Headers = [FIRST[0], FIRST[1], ("ce-id", "%C0%A0")];

fn first_structured(data: Value) -> Value {
    json!({"specversion": "1.0", "type": "done", "source": "/ci", "id": "job €", "data": data})
}

fn rule(source: &str) -> String {
    format!(
        "[[rules]]\nname = 'done'\n{source}\nserver_id = 'has(event.data) ? event.data.server_id : event.server_id'\n\
         pool = 'workers'\naction = 'server_rebuild'\n"
    )
}

#[test]
fn over_http_a_repeat_in_either_mode_wipes_nothing() {
    let world = World::new();
    let daemon = Daemon::start(&world, &(rule("webhook = 'json'") + WORKERS));
    let send = |headers: &[(&str, &str)], body: Value| {
        let request = daemon.request("POST", "/hooks/done").json(&body);
        headers.iter().fold(request, |request, (name, value)| request.header(name, value)).send()
    };
    send(&FIRST, rebuild("47")).is(201);
    finished(&daemon, 1);

    send(&FIRST, rebuild("47")).is(200);
    send(&FIRST_SPELT_OTHERWISE, rebuild("47")).is(200);
    send(&[], first_structured(rebuild("47"))).is(200);
    send(&OTHER_SOURCE, first_structured(rebuild("47"))).is(200);
    assert!(send(&NOT_UTF_8, rebuild("47")).is(400).text.contains("ce-id"));
    send(&OTHER_SOURCE, rebuild("48")).is(201);
    send(&[&FIRST[..], &[("Idempotency-Key", "own")]].concat(), rebuild("49")).is(201);
    send(&[("Idempotency-Key", "own")], rebuild("49")).is(200);

    assert_all(&finished(&daemon, 3), "succeeded");
    assert_wiped(&world, &[("47", 1), ("48", 1), ("49", 1)]);
}

fn assert_repeats_wipe_nothing(site: &Site, subject: &str) {
    let rejected = site.bus.listen("rekindle.rejected");
    site.bus.publish_with(subject, &FIRST, rebuild("47"));
    finished(&site.daemon, 1);

    site.bus.publish_with(subject, &FIRST, rebuild("47"));
    site.bus.publish_with(subject, &FIRST_SPELT_OTHERWISE, rebuild("47"));
    site.bus.publish(subject, first_structured(rebuild("47")));
    site.bus.publish_with(subject, &NOT_UTF_8, rebuild("47"));
    site.bus.publish_with(subject, &OTHER_SOURCE, rebuild("48"));
    site.bus.publish_with(subject, &[&FIRST[..], &[("Nats-Msg-Id", "own")]].concat(), rebuild("49"));

    assert_all(&finished(&site.daemon, 3), "succeeded");
    site.assert_wiped(&[("47", 1), ("48", 1), ("49", 1)]);
    let notices = rejected.at_least(1);
    assert!(notices.len() == 1 && text(&notices[0]["reason"]).contains("ce-id"), "{notices:#?}");
}

on_both_servers! {
    fn a_request_that_is_repeated_in_either_mode_wipes_nothing(version) {
        assert_repeats_wipe_nothing(&Site::new(version), REBUILD);
    }

    fn an_event_that_is_repeated_in_either_mode_wipes_nothing(version) {
        let rule = rule("subject = 'jobs.done'");
        assert_repeats_wipe_nothing(&Site::with(version, &rule, |_| {}), "jobs.done");
        assert_repeats_wipe_nothing(&Site::with(version, &rule, |bus| bus.add_stream("JOBS", "jobs.>")), "jobs.done");
    }
}
