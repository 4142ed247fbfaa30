//! What happens to a run while the cloud's job is at work, and what its steps say of that.

mod cancel;
mod overdue;
mod states;

use std::time::Duration;

use rekindle_sim::{Cloud, Effect, EffectKind, Fault, FaultKind, Server};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::rig::Rig;
use crate::api::Run;

const MINUTE: Duration = Duration::from_secs(60);
const USER_DATA: &str = "#cloud-config\nruncmd: [steps]\n";

/// The server `node`, alone in its pool. Its wipe takes a minute.
struct Node {
    rig: Rig,
    cloud: Cloud,
    id: String,
}

impl Node {
    /// `pool` has more lines for the pool's config.
    fn on(cloud: Cloud, pool: &str) -> Self {
        // Shown if the test fails.
        println!("on {cloud:?}");
        let account = format!("{cloud:?}").to_lowercase();
        let config = format!("[pools.nodes]\naccount = '{account}'\nselector = 'node'\n{pool}");
        let rig = Rig::new(cloud).with_fake_hooks().configured(&config);
        let id = rig
            .sim
            .add_server(Server { tags: vec!["node".into()], ..Server::on(cloud).named("node").label("node", "yes") });
        let node = Self { rig, cloud, id };
        node.make_jobs_take(MINUTE);
        node
    }

    fn make_jobs_take(&self, time: Duration) {
        self.rig.sim.configure(|options| match self.cloud {
            Cloud::Stackit => options.durations.other = time,
            _ => options.durations.wipe = time,
        });
    }

    fn action(&self) -> &'static str {
        match self.cloud {
            Cloud::Hetzner | Cloud::Vultr => "server_rebuild",
            Cloud::Latitude => "server_reinstall",
            Cloud::Stackit => "server_recreate",
        }
    }

    fn input(&self, more: Value) -> Value {
        let mut input = json!({"server_id": self.id, "user_data": USER_DATA});
        if self.cloud == Cloud::Stackit {
            input["config_drive"] = true.into();
        }
        input.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        input
    }

    async fn wipe(&self, more: Value) -> Run {
        self.rig.run(self.action(), self.input(more)).await
    }

    /// Returns what the input needs for that, since Vultr has a job only for a change of image.
    fn make_the_install_fail(&self) -> Value {
        let fault = Fault::new(FaultKind::JobFails);
        self.rig.sim.add_fault(match self.cloud {
            Cloud::Hetzner => fault.on("POST", "/actions/rebuild"),
            // The first stores the user data.
            Cloud::Vultr => fault.on("PATCH", "/instances/").nth(2),
            Cloud::Latitude => fault.on("POST", "/reinstall"),
            // The first stops the old server.
            Cloud::Stackit => fault.on("POST", "/servers").nth(2),
        });
        if self.cloud == Cloud::Vultr { json!({"image": 2136}) } else { json!({}) }
    }

    fn wipes(&self) -> usize {
        self.rig.sim.wipes_of(&self.id)
    }

    fn writes(&self) -> usize {
        self.rig.sim.ledger().writes().len()
    }

    fn installs(&self) -> Vec<Effect> {
        let effects = self.rig.sim.ledger().effects.into_iter();
        effects.filter(|effect| matches!(effect.kind, EffectKind::Wipe | EffectKind::Create)).collect()
    }
}

async fn until(holds: impl Fn() -> bool) {
    for _ in 0..36_000 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("it did not happen within an hour");
}

/// The name and the state of each step that is not done.
fn not_done(run: &Run) -> Vec<String> {
    let steps = run.steps.iter().filter(|step| step.state != "done");
    // Hetzner's end in the id of their action.
    steps
        .map(|step| format!("{}: {}", step.name.trim_end_matches(|c: char| c.is_ascii_digit()).trim(), step.state))
        .collect()
}

/// The step that waits for the wipe.
fn wait_for_wipe(cloud: Cloud) -> &'static str {
    match cloud {
        Cloud::Hetzner => "wait for rebuild_server",
        Cloud::Vultr | Cloud::Latitude => "wait for the reinstall to end",
        Cloud::Stackit => "wait for the old server to go",
    }
}
