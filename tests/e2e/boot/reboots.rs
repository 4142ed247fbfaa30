//! User data that reboots its server. The second boot's status replaces the first's.

use super::*;

const POWER_STATE: &str = "power_state:\n  mode: reboot\n";

/// Holds the second boot in its last stage until [`let_finish`].
const HOLD_SECOND_BOOT: &str = "
write_files:
  - path: /var/lib/cloud/scripts/per-boot/hold
    permissions: '0755'
    content: |
      #!/bin/sh
      if test -e /root/booted; then touch /run/held; until test -e /run/finish; do sleep 0.1; done; fi
      touch /root/booted
";

/// A `reboot` that does not return, so that it always cuts its script short.
const SLOW_REBOOT: &str = r##"
write_files:
  - {path: /usr/local/sbin/reboot, permissions: '0755', content: "#!/bin/sh\nshutdown -r now\nsleep 600\n"}
"##;

on_both_versions! {
    fn a_reboot_from_power_state_succeeds_only_after_the_second_boot(image) {
        let site = Site::new(image);
        let mut rebuild = site.start(format!("{GOOD}{POWER_STATE}{HOLD_SECOND_BOOT}"), "");
        site.guests.wait_for_sshd(&site.web);
        eventually("the second boot", || site.guests.login(&site.web, "root", "test -e /run/held").code == Some(0));
        assert!(rebuild.is_running(), "{}", rebuild.output());

        let_finish(&site.guests, &site.web);

        proven(rebuild.wait());
    }

    fn an_error_in_the_first_boot_fails_although_only_a_clean_second_boot_is_seen(image) {
        let site = Site::new(image);
        site.world.sim.change_during_wipe("42", |server| server.status = Some("starting".into()));
        let rebuild = site.start(format!("{FAILING}{POWER_STATE}"), "");
        site.guests.wait_for_boots(&site.web, 2);
        site.guests.shell(&site.web, "cloud-init status | grep done");
        site.world.sim.change_server("42", |server| server.status = None);

        let run = failed(rebuild.wait(), &["scripts"]);

        assert!(text(&run["boot"]["log"]).contains(FAILURE), "{run:#}");
    }

    fn a_reboot_that_cuts_a_script_short_is_no_success(image) {
        let site = Site::new(image);
        let user_data = "#cloud-config\nruncmd:\n  - reboot\n  - sleep 600\n  - test -e /root/done && reboot\n";

        failed(site.rebuild(user_data, ""), &["a reboot stopped cloud-init"]);
    }

    fn a_reboot_as_the_last_command_succeeds_with_a_warning(image) {
        let user_data = format!("{GOOD}  - [/usr/local/sbin/reboot]\n{SLOW_REBOOT}");

        let run = proven(Site::new(image).rebuild(user_data, ""));

        assert!(run["warnings"].to_string().contains("last command rebooted"), "{run:#}");
    }
}

#[test]
fn a_reboot_that_is_scheduled_is_waited_for_only_if_it_is_near() {
    let scheduled = |seconds: u32| {
        let file = "/run/systemd/shutdown/scheduled";
        format!(
            "#!/bin/sh\nmkdir -p $(dirname {file})\n\
             printf 'USEC=%s000000\\nWARN_WALL=1\\nMODE=reboot\\n' $(($(date +%s) + {seconds})) >{file}\n"
        )
    };
    proven(Site::new(Image::NEW).rebuild(scheduled(8 * 3600), ""));
    failed(Site::new(Image::NEW).rebuild_until_timeout(&scheduled(120), "10s"), &["about to reboot"]);
}
