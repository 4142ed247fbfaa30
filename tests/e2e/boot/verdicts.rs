//! What passes, what fails, and what a rollout makes of it.

use std::time::Duration;

use super::*;

const ROLLOUT: &str =
    "rollout server_rebuild --selector role=web --batch 2 --user-data-file user-data --ready-cloud-init --yes --json";

#[track_caller]
fn assert_stops_at_the_canary(site: &Site, user_data: &str, flags: &str, cause: &str) {
    site.world.write("user-data", user_data);
    let run = site.world.run(&format!("{ROLLOUT} {flags}")).exits(1).says(cause).json();
    let states: Vec<_> = run["members"].as_array().unwrap().iter().map(|member| member["state"].as_str()).collect();
    assert_eq!(states, [Some("failed"), None, None]);
    let ledger = site.world.sim.ledger();
    let writes: Vec<_> = ledger.writes().iter().map(|write| write.path.as_str()).collect();
    assert_eq!(writes, ["/v1/servers/42/actions/rebuild"]);
}

#[test]
fn a_rollout_stops_at_a_canary_whose_script_fails() {
    assert_stops_at_the_canary(&Site::new(Image::NEW), "#!/bin/sh\nexit 1\n", "", "scripts");
}

#[test]
fn a_rollout_stops_at_a_canary_that_booted_other_user_data() {
    assert_stops_at_the_canary(&Site::new(Image::OLD.with_user_data("")), GOOD, "", "other user data");
}

#[test]
fn a_rollout_stops_at_a_canary_whose_old_system_still_answers() {
    let site = Site::new(Image::NEW);
    site.guests.boot(&site.web, GOOD);
    site.world.sim.configure(|options| options.durations.old_guest = Duration::from_secs(3600));
    assert_stops_at_the_canary(&site, GOOD, "--ready-timeout 10s", "old system");
}

#[test]
fn a_rollout_goes_on_only_once_its_canary_has_finished() {
    let site = Site::new(Image::NEW);
    site.world.write("user-data", HELD);
    let rollout = site.world.start(ROLLOUT);
    wait_until_held(&site.guests, &site.web);
    assert_eq!(site.world.sim.ledger().writes().len(), 1);

    for id in ["42", "43", "44"] {
        let server = site.world.sim.server(id).unwrap();
        wait_until_held(&site.guests, &server);
        let_finish(&site.guests, &server);
    }

    assert_eq!(rollout.wait().exits(0).json()["state"], "succeeded");
    assert_eq!(site.world.sim.ledger().wipes().len(), 3);
}

#[test]
fn an_old_system_that_failed_and_is_slow_to_go_does_not_fail_the_new_one() {
    let site = Site::new(Image::NEW);
    site.guests.boot(&site.web, FAILING);
    site.world.sim.configure(|options| options.durations.old_guest = Duration::from_secs(5));

    proven(site.rebuild(GOOD, ""));

    site.guests.shell(&site.web, "test -e /root/done");
}

#[test]
fn a_run_that_is_killed_at_the_gate_is_taken_up_without_a_second_wipe() {
    let site = Site::new(Image::NEW);
    let mut first = site.start(HELD, "");
    first.wait_for_output("modules-final");
    first.kill();
    let_finish(&site.guests, &site.web);

    proven(site.rebuild(HELD, ""));

    assert_eq!(site.world.sim.wipes_of("42"), 1);
}

#[test]
fn if_changed_wipes_again_after_a_failed_boot_and_not_after_a_proven_one() {
    let site = Site::new(Image::NEW);
    let needs_a_file = "#!/bin/sh\ntest -e /etc/needed\n";
    failed(site.rebuild(needs_a_file, "--if-changed"), &["scripts"]);

    site.guests.install(Image::NEW.with_file("/etc/needed", ""));
    proven(site.rebuild(needs_a_file, "--if-changed"));

    assert_eq!(site.rebuild(needs_a_file, "--if-changed").exits(0).json()["state"], "skipped");
    assert_eq!(site.world.sim.wipes_of("42"), 2);
}

#[test]
fn an_image_without_cloud_init_fails_and_names_the_way_out() {
    let site = Site::new(Image::NEW);
    site.guests.install(Image::NEW.without_cloud_init(&site.guests.public_key));
    failed(site.rebuild(GOOD, ""), &["no cloud-init", "ready_cloud_init"]);
}

on_both_versions! {
    fn an_image_with_cloud_init_disabled_fails_and_says_so(image) {
        let site = Site::new(image.clone());
        site.guests.install(image.with_cloud_init_disabled(&site.guests.public_key));
        failed(site.rebuild(GOOD, ""), &["disabled"]);
    }

    fn a_recoverable_error_is_a_warning(image) {
        let user_data = format!("{GOOD}write_files:\n  - {{path: /root/note, content: text, encoding: rot13}}\n");
        let run = proven(Site::new(image).rebuild(user_data, ""));
        assert!(run["boot"]["warnings"].to_string().contains("Unknown encoding type rot13"), "{run:#}");
        assert!(run["warnings"].to_string().contains("recoverable error"), "{run:#}");
    }

    fn a_template_that_cloud_init_drops_with_a_mere_warning_is_no_success(image) {
        let user_data = format!("## template: jinja\n{GOOD}fqdn: {{{{ ds.meta_data.placement.region }}}}\n");
        let run = failed(Site::new(image).rebuild(user_data, ""), &["could not render or read"]);
        assert!(run["boot"]["errors"].to_string().contains("placement"), "{run:#}");
    }

    fn an_error_in_an_early_stage_fails_although_the_last_command_passes(image) {
        let user_data = format!("{GOOD}bootcmd:\n  - echo \"early $((6 * 7))\"\n  - exit 1\n");
        let run = failed(Site::new(image).rebuild(user_data, ""), &["bootcmd"]);
        assert!(text(&run["boot"]["log"]).contains("early 42"), "{run:#}");
    }

    fn a_snapshot_of_the_same_server_skips_the_user_data_and_is_no_success(image) {
        let site = Site::new(image);
        site.guests.boot(&site.web, GOOD);
        site.guests.shell(&site.web, "rm /root/done");
        site.guests.install(site.guests.snapshot(&site.web));

        failed(site.rebuild(GOOD, "--image 2001"), &["skipped its first-boot modules", "cloud-init clean"]);

        site.guests.wait_for_boots(&site.web, 1);
        site.guests.shell(&site.web, "! test -e /root/done && cloud-init status | grep done");
    }

    fn a_snapshot_of_another_server_is_judged_by_the_new_boot_and_not_by_its_old_logs(image) {
        let site = Site::new(image);
        let other = site.world.sim.server("43").unwrap();
        site.guests.boot(&other, FAILING);
        site.guests.install(site.guests.snapshot(&other));

        let run = proven(site.rebuild(GOOD, "--image 2001"));

        assert_eq!(run["boot"]["warnings"], Value::Array(vec![]), "{run:#}");
        assert!(site.guests.shell(&site.web, "test -e /root/done && cat /var/log/cloud-init-output.log").contains(FAILURE));
    }
}
