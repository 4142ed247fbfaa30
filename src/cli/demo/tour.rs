//! Three short scenes, each ending with what the simulator itself recorded.

use std::sync::Arc;
use std::time::Duration;

use rekindle_sim::{Cloud, Durations, Fault, FaultKind, Loss, Options};
use serde_json::{Value, json};

use super::{Stage, cloud_config, server};
use crate::api::{State, Submission};
use crate::cli::output::{Exit, Failure, Outcome, Output, print};
use crate::cli::session::{Part, Session, trigger};
use crate::cli::text::{Line, Tone};
use crate::connect::Connection;
use crate::engine::{Engine, Role};
use crate::plain::count;

const WORKERS: usize = 6;
/// A simulated server whose user data holds this command never answers again.
const LOCKOUT: &str = "iptables -P INPUT DROP";

pub async fn tour() -> Outcome {
    // A wipe that ends before the first poll is never waited for at the pace that spares a real cloud's allowance.
    let durations = Durations { boot: Duration::from_millis(800), ..Durations::all(Duration::from_millis(350)) };
    let stage =
        Stage::new(Options { durations, unhealthy_user_data: Some(LOCKOUT.into()), ..Options::default() }).await?;
    let engine = Engine::open(stage.config("[accounts.hetzner]\ncloud = 'hetzner'")?, Role::OneShot).await?;
    let mut session = Session::new(Connection { service: Arc::new(engine), daemon_url: None }, Output { json: false })?;
    let toured = Tour { stage: &stage, session: &mut session }.play().await;
    session.service.close().await;
    toured.map(|()| Exit::Done)
}

struct Tour<'a> {
    stage: &'a Stage,
    session: &'a mut Session,
}

impl Tour<'_> {
    async fn play(&mut self) -> Result<(), Failure> {
        print(["This is the real engine, against a simulated Hetzner Cloud on loopback.".into()])?;
        self.lost_reply().await?;
        for number in 1..=WORKERS {
            self.stage.sim.add_server(server(Cloud::Hetzner, format!("worker-{number}")).label("role", "worker"));
        }
        scene("2. A new cloud-init goes out to a fleet: one canary, then the rest, each behind a health gate.")?;
        self.roll_out("systemctl start worker", State::Succeeded).await?;
        scene("3. A bad cloud-init locks the server out. The cloud reports success; the health gate does not.")?;
        self.roll_out(LOCKOUT, State::Failed).await?;
        print([
            Line::default(),
            "Next: `rekindle demo --serve` for the dashboard, or `rekindle sim` to try commands yourself.".into(),
        ])
    }

    async fn lost_reply(&mut self) -> Result<(), Failure> {
        let sim = &self.stage.sim;
        let id = sim.add_server(server(Cloud::Hetzner, "web-1"));
        sim.add_fault(Fault::new(FaultKind::ReplyLost(Loss::BadGateway)).on("POST", "/rebuild"));
        scene("1. A rebuild whose reply is lost to a 502. Sending it again would erase the disk twice.")?;
        let input =
            json!({"server_name": "web-1", "image": "debian-13", "user_data": cloud_config("systemctl start web")});
        self.perform("server_rebuild", input, State::Succeeded).await?;
        let requests = sim.with_ledger(|ledger| ledger.requests_to("POST", "/rebuild").len());
        ledger(format!("{}, {} of web-1", count(requests, "rebuild request"), count(sim.wipes_of(&id), "wipe")))
    }

    async fn roll_out(&mut self, command: &str, ends: State) -> Result<(), Failure> {
        let before = self.stage.sim.ledger().wipes_per_server();
        let input = json!({
            "action": "server_rebuild",
            "selector": "role=worker",
            "user_data": cloud_config(command),
            "batch": WORKERS - 1,
            "ready_tcp_port": self.stage.guest_port,
            "ready_timeout": if ends.is_good() { "1m" } else { "2s" },
        });
        self.perform("server_rollout", input, ends).await?;
        let after = self.stage.sim.ledger().wipes_per_server();
        let wipes: Vec<usize> =
            after.iter().map(|(id, wipes)| wipes - before.get(id).unwrap_or(&0)).filter(|new| *new > 0).collect();
        let (total, servers) = (count(wipes.iter().sum(), "wipe"), count(wipes.len(), "server"));
        ledger(format!("{total} on {servers}, {} untouched", WORKERS.saturating_sub(wipes.len())))
    }

    async fn perform(&mut self, action: &str, input: Value, ends: State) -> Result<(), Failure> {
        let run = self.session.service.submit(Submission::new(action, input, trigger())).await?.run;
        let run = self.session.watch(run, Part::Shown).await.run;
        match run.state {
            state if state == ends => Ok(()),
            state if state.is_settled() => Err(Failure::failed(format!("the demo's run ended {state}, not {ends}"))),
            _ => Err(Failure::cancelled("the demo was stopped")),
        }
    }
}

fn scene(title: &str) -> Result<(), Failure> {
    print([Line::default(), Line::new(Tone::Strong, title)])
}

fn ledger(entry: String) -> Result<(), Failure> {
    print([Line::new(Tone::Strong, "The simulator's ledger: ").text(entry).text(".")])
}
