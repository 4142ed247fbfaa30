//! `server_power`.

use super::*;

#[tokio::test(start_paused = true)]
async fn power_is_proven_as_far_as_stackit_shows_it() {
    for hidden in [false, true] {
        let (rig, old) = fragile(|options| {
            (options.hide_transitions, options.durations.power) = (hidden, Duration::from_secs(4));
        });
        let restart = Some(if hidden { Proof::Accepted } else { Proof::Api });
        let steps = [("on", None), ("reboot", restart), ("reset", restart), ("shutdown", Some(Proof::Api))];
        for (operation, proof) in steps.into_iter().chain([("off", None), ("on", Some(Proof::Api))]) {
            let run = rig.run("server_power", json!({"server_id": old.id, "operation": operation})).await;
            assert!(run.state.is_good() && run.proof == proof && !rig.sim.is_busy(&old.id), "{run:#?}");
        }
        let ledger = rig.sim.ledger();
        let calls =
            ledger.writes().into_iter().map(|it| format!("{}{}", it.path.rsplit('/').next().unwrap(), it.query));
        assert_eq!(Vec::from_iter(calls), ["rebootaction=soft", "rebootaction=hard", "stop", "start"]);
    }
}
