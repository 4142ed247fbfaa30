//! `server_networks` from the real executable.

use crate::spec::assert_requests_fit;
use crate::support::World;

#[test]
fn every_network_call_fits_the_spec_and_a_second_run_writes_nothing() {
    let world = World::new();
    let set = |rest: &str| world.run(&format!("run server_networks --server-name web-1 --json --networks {rest}"));
    set(r#"[{"network_id":4711,"alias_ips":["10.0.0.30"]},{"network_id":4712,"ip":"10.1.0.7"}]"#).exits(0);
    let only_4712 = r#"[{"network_id":4712,"alias_ips":[]}] --detach-others"#;
    assert_eq!(set(only_4712).exits(0).json()["state"], "succeeded");
    assert_eq!(set(only_4712).exits(0).json()["state"], "skipped");
    set(r#"[{"network_id":4712,"ip":"10.1.0.700"}]"#).exits(2).says("networks[0].ip");

    let ledger = world.sim.ledger();
    let calls: Vec<_> = ledger.writes().iter().filter_map(|write| write.path.rsplit('/').next()).collect();
    assert_eq!(calls, ["change_alias_ips", "attach_to_network", "detach_from_network"]);
    assert_requests_fit(&ledger);
}
