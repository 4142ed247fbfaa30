//! The k3s example's hooks on their own, in the orders that a crash or a slow cluster brings about.

use serde_json::json;

use super::cluster::{Cluster, is_cordoned, node, password, working_node};
use super::{example, hook};
use crate::support::{Run, World};

const BEFORE: &str = "drain.sh 1m";
const READY: &str = "replace-node.sh";
const AFTER: &str = "uncordon.sh";

fn cluster_of(names: &[&str]) -> (World, Cluster) {
    let mut world = example("k3s");
    let cluster = Cluster::start(&mut world);
    cluster.create(&Vec::from_iter(names.iter().copied().flat_map(working_node)));
    (world, cluster)
}

#[test]
fn ready_passes_only_on_the_new_systems_record_and_every_hook_may_repeat() {
    let (world, cluster) = cluster_of(&["agent-1"]);
    // k3s puts a node's name in lower case.
    let run = |line| hook(&world, line, "Agent-1").finish();
    run(READY).exits(1).says("not found");
    run(BEFORE).exits(0);
    run(BEFORE).exits(0);
    assert!(is_cordoned(&cluster.node("agent-1").unwrap()));
    assert_eq!(cluster.pods(), [""; 0]);

    // The old record is Ready, and a finalizer holds it as k3s's does until the etcd member is gone.
    cluster.patch("node/agent-1", json!({"metadata": {"finalizers": ["example.com/etcd-member"]}}));
    run(READY).exits(1).says("old record");
    run(READY).exits(1).says("old record");
    assert!(cluster.password("agent-1").is_some());
    cluster.patch("node/agent-1", json!({"metadata": {"finalizers": null}}));
    assert_eq!(cluster.node("agent-1"), None);

    // The old kubelet has registered again.
    cluster.create(&[node("agent-1", "old-boot", true)]);
    run(READY).exits(1).says("old record");
    run(READY).exits(1).says("has not joined");
    assert_eq!((cluster.node("agent-1"), cluster.password("agent-1")), (None, None));

    cluster.create(&[password("agent-1", "new")]);
    run(READY).exits(1).says("has not joined");
    cluster.create(&[node("agent-1", "new-boot", false)]);
    run(READY).exits(1).says("not Ready");
    cluster.set_ready("agent-1", true);
    for line in [READY, AFTER, READY, AFTER] {
        run(line).exits(0);
    }
    assert!(cluster.password("agent-1").is_some());
    assert!(!is_cordoned(&cluster.node("agent-1").unwrap()));
}

#[test]
fn a_node_that_never_came_back_can_be_rebuilt_again_but_an_unknown_one_cannot() {
    let (world, cluster) = cluster_of(&["agent-1"]);
    hook(&world, BEFORE, "agent-9").finish().exits(1).says("no node agent-9");
    hook(&world, AFTER, "agent-9").finish().exits(0);

    let run = |line| hook(&world, line, "agent-1").finish();
    run(BEFORE).exits(0);
    // A reboot between the drain and the wipe does not make the old record new.
    cluster.patch("node/agent-1", json!({"status": {"nodeInfo": {"bootID": "another-boot"}}}));
    run(READY).exits(1).says("old record");
    run(READY).exits(1).says("has not joined");
    // The new system got as far as its password, which would lock the next one out.
    cluster.create(&[password("agent-1", "new")]);
    run(BEFORE).exits(0);
    run(READY).exits(1).says("has not joined");
    assert_eq!(cluster.password("agent-1"), None);
}

#[test]
fn a_server_is_drained_only_while_the_others_keep_the_quorum() {
    let (world, cluster) = cluster_of(&["server-1", "agent-1", "agent-2"]);
    let before = |name| hook(&world, BEFORE, name).finish();
    before("server-1").exits(1).says("two other servers");
    cluster.create(&[node("server-2", "old-boot", true)]);
    before("server-1").exits(1).says("two other servers");
    cluster.create(&[node("server-3", "old-boot", false)]);
    before("server-1").exits(75).says("server-3");
    assert!(!is_cordoned(&cluster.node("server-1").unwrap()));
    assert_eq!(cluster.pods().len(), 3);
    // The one that is down may be repaired.
    before("server-3").exits(0);
}
