//! A run that passes to another process while its owner is in a hook.

use std::time::Duration;

use rekindle_sim::Cloud;
use serde_json::json;
use tokio::time::sleep;

use super::fake_hooks::ALL_HOOKS;
use super::fuse::Mishap;
use super::promises;
use super::rig::{Expect, Rig};
use crate::api::{State, TriggerKind};

#[tokio::test(start_paused = true)]
async fn a_claim_that_lands_after_the_owner_is_back_starts_no_second_hook() {
    // The owner is back, and in its hook again, about 2 s after it was taken for dead.
    for held_for in (1500..6000).step_by(250).map(Duration::from_millis) {
        let config = format!("[pools.web]\naccount = 'hetzner'\nselector = 'role=web'\n{ALL_HOOKS}");
        let rig = Rig::new(Cloud::Hetzner).with_fake_hooks().configured(&config);
        let (owner, successor) = (rig.daemon(), rig.daemon());
        let id = owner.begin_by(TriggerKind::Http, "server_rebuild", json!({"server_id": "42"})).await.id;
        while rig.hook_executions().is_empty() {
            sleep(Duration::from_millis(100)).await;
        }
        let claim = successor.fuse.events().len();
        owner.fuse.plan(0, Mishap::FrozenBefore(Duration::from_secs(5)));
        successor.fuse.plan(0, Mishap::FrozenBefore(held_for));

        owner.settled(&id).await.is(State::Succeeded, "");
        assert_eq!(successor.fuse.events()[claim], format!("put run.{id}"));
        assert_eq!(promises::overlapping_hooks(&rig.hook_executions()), [""; 0], "held for {held_for:?}");
        assert_eq!(rig.sim.wipes_of("42"), 1);
    }
}
