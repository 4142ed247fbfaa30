//! `rekindle check`.

use serde_json::json;

use crate::support::bus::Bus;
use crate::support::nats::{NEW, NatsServer, OLD};
use crate::support::{OPERATOR, World};

const WEB: &str = "[pools.web]\naccount = 'prod'\nselector = 'role=web'\n";

#[test]
fn a_good_config_passes_with_its_schedule_previewed_and_nothing_created() {
    let world = World::new();
    world.config(&format!(
        "{WEB}[[schedules]]\nname = 'nightly'\ncron = '30 2 * * *'\ntimezone = 'Europe/Berlin'\npool = 'web'\naction = 'server_rebuild'"
    ));

    let report = world.run("check --json --now 2027-03-26T13:00:00+01:00").exits(0).json();

    // On the 28th the clocks in Berlin go from 02:00 to 03:00.
    let next = ["27T01:30", "28T01:00", "29T00:30", "30T00:30", "31T00:30"].map(|time| format!("2027-03-{time}:00Z"));
    let when = "at 02:30 every day (Europe/Berlin)";
    assert_eq!(report["schedules"], json!([{"name": "nightly", "when": when, "next": next}]));
    world
        .run("check --now 2027-03-26T12:00:00Z")
        .exits(0)
        .says("pool web: 3 servers")
        .says("Sun 2027-03-28 03:00 CEST");
    assert!(!world.path("state").exists());
    world.assert_no_write();
}

#[test]
fn a_day_and_a_weekday_that_widen_each_other_are_warned_of() {
    let world = World::new();
    let configure = |cron: &str| {
        world.config(&format!(
            "{WEB}ready = ['true']\nwindow = {{ cron = '{cron}', duration = '1h' }}\n\
             [[schedules]]\nname = 'monthly'\ncron = '{cron}'\npool = 'web'\naction = 'server_rebuild'"
        ))
    };

    configure("0 3 1-7 * SUN");
    let warnings = ["schedule monthly", "the window of pool web"].map(|place| {
        format!(
            "{place}: `0 3 1-7 * SUN` means at 03:00 on days 1 to 7 of the month, and also on Sunday (UTC), since \
             either the day or the weekday is enough. To need both, write `0 3 1-7 * +SUN`"
        )
    });
    assert_eq!(world.run("check --json").exits(0).json()["warnings"], json!(warnings));

    for cron in ["0 3 1-7 * +SUN", "0 3 */100,1-7 * SUN"] {
        configure(cron);
        assert_eq!(world.run("check --json").exits(0).json()["warnings"], json!([]));
        world.run("check").exits(0).says("schedule monthly: at 03:00 on the first Sunday of the month (UTC)");
    }
}

#[test]
fn every_kind_of_error_exits_2_and_is_named() {
    let cases = [
        ("[pools.web]\naccount = 'prod'\nselecter = 'role=web'".to_owned(), "selector"),
        (format!("{WEB}[pools.front]\naccount = 'prod'\nserver_ids = ['43']"), "web-2 (43)"),
        (
            format!("{WEB}[[schedules]]\nname = 's'\ncron = '0 0 30 2 *'\npool = 'web'\naction = 'server_rebuild'"),
            "cron",
        ),
        ("[server]\ntoken_env = 'UNSET_TOKEN'".to_owned(), "UNSET_TOKEN"),
        ("[[notify]]\nurl_env = 'UNSET_URL'".to_owned(), "UNSET_URL"),
        ("[[notify]]\nurl_env = 'HCLOUD_TOKEN'".to_owned(), "https://"),
        (format!("{WEB}after = ['./absent.sh']"), "absent.sh is missing"),
        ("[pools.web]\naccount = 'prod'\nserver_ids = [42, 9999]".to_owned(), "no server 9999"),
    ];
    let world = World::new();
    for (config, cause) in cases {
        world.config(&config);
        world.run("check").exits(2).says(cause);
        let report = world.run("check --json").exits(2).json();
        assert!(report["errors"][0].as_str().unwrap().contains(cause) && report["schedules"].is_array(), "{report}");
    }
    world.run("check --config absent.toml").exits(2).says("absent.toml");
    world.run("check --now tomorrow").exits(2).says("2027-03-27T12:00:00Z");
}

#[test]
fn a_credential_that_is_wrong_or_missing_is_an_error() {
    let mut world = World::new();
    world.run("check").exits(0).says("account hetzner");
    world.set_env("HCLOUD_TOKEN", "revoked");
    world.run("check").exits(2).says("error: account hetzner");
    world.env.remove("HCLOUD_TOKEN");
    world.run("check").exits(2).says("HCLOUD_TOKEN");
}

#[test]
fn check_says_how_each_rule_is_read_and_warns_of_unencrypted_jetstream() {
    let (mut world, mut nats) = (World::new(), NatsServer::single(NEW));
    let rule = |name: &str| {
        format!(
            "[[rules]]\nname = '{name}'\nsubject = '{name}.>'\nserver_name = 'event.host'\npool = 'web'\naction = 'server_rebuild'\n"
        )
    };
    let rest = format!("{}{WEB}input.ready_tcp_port = 80\n{}{}", nats.config_section(), rule("alerts"), rule("pings"));
    let bus = Bus::to(&nats);
    bus.add_stream("ALERTS", "alerts.>");

    world.config(&format!("[store]\nkind = 'jetstream'\n{rest}"));
    let checked = world.run("check").exits(0).says("warning: ").says("encryption_key_env");
    checked.says("rule alerts: JetStream, from the stream ALERTS").says("rule pings: queue subscription");

    world.set_env("REKINDLE_KEY", "0123456789abcdef".repeat(4));
    world.config(&format!("[store]\nkind = 'jetstream'\nencryption_key_env = 'REKINDLE_KEY'\n{rest}"));
    assert_eq!(world.run("check --json").exits(0).json()["warnings"], json!([]));
    assert_eq!(bus.wait(bus.jetstream.query_account()).unwrap().streams, 1);
    nats.kill(0);
    // The daemon starts while NATS is down, so a check made before its start must pass.
    world.run("check").exits(0).says("warning: NATS");
}

#[test]
fn a_pool_is_warned_of_wherever_a_wipe_of_it_has_no_gate() {
    let rule = |action: &str, input: &str| {
        format!(
            "[[rules]]\nname = 'r'\nwebhook = 'json'\nserver_name = 'event.host'\npool = 'web'\naction = '{action}'\n\
             input = {{ {input} }}\n"
        )
    };
    let gated = "input.ready_cloud_init = true\n";
    let cases = [
        (String::new(), Some("its input")),
        (gated.to_owned(), None),
        ("input.ready_url = 'http://{ip}/'".to_owned(), None),
        ("ready = ['true']".to_owned(), None),
        (rule("server_rebuild", ""), Some("rule r")),
        (rule("server_rebuild", "ready_tcp_port = 80"), None),
        (rule("server_rebuild", "ready_tcp_port = 22"), Some("rule r")),
        (gated.to_owned() + &rule("server_rebuild", ""), None),
        (gated.to_owned() + &rule("server_rebuild", "ready_cloud_init = false"), Some("rule r")),
        (gated.to_owned() + &rule("server_power", "operation = 'reset'"), None),
    ];
    let mut world = World::new();
    world.set_env("REKINDLE_TOKEN", OPERATOR);
    world.set_env("REKINDLE_SSH_CONFIG", world.write("ssh_config", "").display());
    for (rest, place) in cases {
        world.config(&format!("{WEB}{rest}"));
        let warnings = world.run("check --json").exits(0).json()["warnings"].to_string();
        match place {
            Some(place) => {
                assert!(warnings.contains(&format!("pool web has no health gate in {place}:")), "{warnings}")
            }
            None => assert_eq!(warnings, "[]", "{rest}"),
        }
    }
}

#[test]
fn ssh_settings_that_could_not_work_are_errors() {
    let mut world = World::new();
    world.write("good", "User admin\n");
    world.write("bad", "Usr admin\n");
    let cases = [
        ("config_file = 'absent'", "absent"),
        ("config_file = 'bad'", "bad: line 1: Bad configuration option: usr"),
        ("config_file = 'good'\nknown_hosts_file = 'no/folder/known_hosts'", "its folder must exist"),
        ("address = 'nearest'", "private"),
    ];
    for (settings, cause) in cases {
        world.config(&format!("[ssh]\n{settings}"));
        world.run("check").exits(2).says(cause);
    }
    world.config("[ssh]\nconfig_file = 'good'\nknown_hosts_file = '~/known_hosts'");
    world.run("check").exits(0);
    assert!(!world.path("home/known_hosts").exists());
    world.set_env("PATH", world.path("home").display());
    world.run("check").exits(2).says("openssh-client");
}

#[test]
fn a_cluster_too_old_to_hold_the_store_is_an_error() {
    let (world, nats) = (World::new(), NatsServer::cluster_of(OLD));
    world.config(&format!("[store]\nkind = 'jetstream'\n{}", nats.config_section()));
    world.run("check").exits(2).says("2.10.27 or newer");
}
