//! Logging in: keys, users, ports, jump hosts, and `ssh` itself.

use std::net::TcpListener;

use super::*;
use crate::support::Run;

#[test]
fn a_missing_ssh_is_refused_before_the_wipe() {
    let mut world = World::new();
    world.set_env("PATH", world.path("home").display());
    world.write("user-data", GOOD);

    let run = world.run(REBUILD).exits(2).says("OpenSSH").json();

    assert_eq!(run["state"], "refused");
    assert!(world.sim.ledger().writes().is_empty());
}

#[test]
fn a_refused_key_fails_and_names_the_user_and_the_way_out() {
    let site = Site::new(Image::NEW.with_settings("allow_public_ssh_keys: false"));
    failed(site.rebuild_until_timeout(GOOD, "10s"), &["refuses the SSH key", "root@", "ssh_user"]);
}

#[test]
fn a_key_that_only_the_user_data_installs_is_enough() {
    let site = Site::new(Image::NEW);
    let own_key = site.world.make_ssh_key("own-key");
    let (port, file) = (site.guests.port, site.world.path("own-key"));
    site.world.write_ssh_config(&format!("Port {port}\nUser deploy\nIdentityFile {file:?}"));
    // Late, so that sshd refuses the key at first.
    let user_data = format!(
        "#cloud-config\nusers:\n  - {{name: deploy, sudo: 'ALL=(ALL) NOPASSWD:ALL'}}\nruncmd:\n  - sleep 2\n  \
         - mkdir -p /home/deploy/.ssh\n  - echo {own_key} > /home/deploy/.ssh/authorized_keys\n"
    );

    proven(site.rebuild(user_data, ""));
}

#[test]
fn an_image_that_turns_root_away_fails_and_names_the_way_out() {
    let site = Site::new(Image::NEW.with_settings("disable_root: true"));
    // It holds each login for 10 s.
    failed(site.rebuild_until_timeout(GOOD, "20s"), &["asks for `debian`", "ssh_user"]);
}

#[test]
fn the_fields_for_user_and_port_override_the_ssh_config() {
    let site = Site::new(Image::OLD.with_settings("disable_root: true"));
    site.world.write_ssh_config(&format!("User nobody\nPort {}", site.world.guest_port));

    proven(site.rebuild(GOOD, &format!("--ssh-user debian --ssh-port {}", site.guests.port)));
}

#[test]
fn a_user_without_sudo_fails_and_is_told_so() {
    let site = Site::new(Image::NEW);
    let user_data =
        format!("#cloud-config\nusers:\n  - name: app\n    ssh_authorized_keys: [{}]\n", site.guests.public_key);

    failed(site.rebuild(user_data, "--ssh-user app"), &["`sudo -n` is refused", "ssh_user"]);
}

#[test]
fn a_server_behind_a_jump_host_is_reached_through_the_ssh_config() {
    let site = Site::new(Image::NEW);
    let Site { guests, world, web } = &site;
    let jump = world.sim.server("47").unwrap();
    let forwarding = ("/etc/ssh/sshd_config.d/forwarding.conf", "GatewayPorts clientspecified\n");
    guests.install(Image::NEW.without_cloud_init(&guests.public_key).with_file(forwarding.0, forwarding.1));
    guests.boot(&jump, "");
    guests.install(Image::NEW);

    // The server's address is closed at this port here, and leads to the server inside the jump host.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let (hidden, port, ip) = (reserved.local_addr().unwrap().port(), guests.port, web.ip);
    world.write_ssh_config(&format!(
        "Host jump\nHostName {}\nPort {port}\nUser root\nStrictHostKeyChecking accept-new\n\n\
         Host {ip}\nPort {hidden}\nProxyJump jump",
        jump.ip
    ));
    let route = format!("-F ssh_config -N -R {ip}:{hidden}:{ip}:{port} jump");
    let _route = world.program("ssh").args(route.split(' ')).start();
    eventually("the route", || guests.shell(&jump, "ss -Hltn").contains(&format!("{ip}:{hidden}")));

    proven(site.rebuild(GOOD, ""));
}
