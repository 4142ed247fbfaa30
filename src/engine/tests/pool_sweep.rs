//! The fault sweep for a daemon whose pool has one slot, approvals and hooks, and whose runs are notified.
//!
//! The mishap strikes the first of two daemons. The second takes over where it must, and has a run of its own: the
//! reboot of another member, which waits for the slot and so shows if that is free too early.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use rekindle_sim::{EffectKind, Server};
use serde_json::json;
use tokio::time::sleep;

use super::fake_hooks::{ALL_HOOKS, BUSY_CODE, SECRETS_HOOK};
use super::fuse::Mishap;
use super::promises;
use super::receiver::Receiver;
use super::rig::{Process, Rig};
use super::sweep::{self, Case, Counts, LONG_FREEZE};
use crate::api::{Control, Error, Run, RunQuery, Service, State, Submission, Trigger, TriggerKind};
use crate::config::HookName;
use crate::engine::Role;

/// A crash before a write is one after the write before it.
const MISHAPS: [Mishap; 5] = [
    Mishap::CrashAfter,
    Mishap::Lost,
    Mishap::ReplyLost,
    Mishap::FrozenBefore(LONG_FREEZE),
    Mishap::FrozenAfter(LONG_FREEZE),
];
/// How long a person takes to approve. A run that does not wait would have begun by then.
const HESITATION: Duration = Duration::from_secs(2);
const NONE: [&str; 0] = [];

/// A run's id and a state that it was in.
type Notice = (String, State);

/// Strikes each event with each mishap.
pub fn sweep(case: &Case) {
    sweep::repeat(case, |_, event| mishaps_at(event), |plan| sweep::on_paused_time(trial(case, plan)));
}

pub fn sweep_lightly(case: &Case) {
    sweep::repeat(case, light_mishaps, |plan| sweep::on_paused_time(trial(case, plan)));
}

/// One mishap for each event, taking them in turn, which is a fifth of the work. `just sweep` does it all.
pub fn light_mishaps(at: usize, event: &str) -> Vec<Mishap> {
    match event.split(' ').next() {
        _ if std::env::var_os("FULL_SWEEP").is_some() => mishaps_at(event),
        // These two leave a call in doubt, once with its effect and once without.
        Some("POST" | "PATCH" | "DELETE") => vec![Mishap::CrashAfter, Mishap::Lost],
        _ => mishaps_at(event).into_iter().cycle().skip(at).take(1).collect(),
    }
}

fn mishaps_at(event: &str) -> Vec<Mishap> {
    match event.split(' ').next() {
        // A pool adds nothing to what the sweep of commands shows of a read.
        Some("GET") => Vec::new(),
        Some("hook") => vec![Mishap::CrashAfter, Mishap::FrozenBefore(LONG_FREEZE)],
        _ => MISHAPS.to_vec(),
    }
}

struct Trial {
    rig: Rig,
    first: Process,
    second: Process,
    /// Each member's name, under the id that it has at first.
    names: BTreeMap<String, String>,
    /// When each run was first approved.
    approvals: Mutex<BTreeMap<String, Duration>>,
    /// The states in which a person found runs waiting for them.
    seen: Mutex<Vec<Notice>>,
    receiver: Receiver,
}

async fn trial(case: &Case, plan: Option<(usize, Mishap)>) -> (Vec<String>, Counts) {
    let mut rig = Rig::new(case.cloud).with_fake_hooks();
    let submission = sweep::submission(case, &rig.sim, TriggerKind::Http);
    let rival_id = rig.sim.add_server(Server::on(case.cloud).named("rival"));
    let names: BTreeMap<_, _> =
        rig.sim.servers(case.cloud).into_iter().map(|server| (server.id, server.name)).collect();
    let ids = json!(names.keys().collect::<Vec<_>>());
    rig.config = format!("[pools.all]\nserver_ids = {ids}\nmax_unavailable = 1\napproval = true\n{ALL_HOOKS}");
    if case.has_secrets {
        rig.config += SECRETS_HOOK;
    }
    if let Some(name) = case.busy {
        rig.config += &format!("{BUSY_CODE}busy_retry = '2s'\n");
        rig.make_busy(name, 1);
    }
    let receiver = Receiver::add_to(&mut rig);
    let trial = Trial {
        first: rig.start(Role::Daemon, plan),
        second: rig.daemon(),
        rig,
        names,
        approvals: Mutex::default(),
        seen: Mutex::default(),
        receiver,
    };
    trial.receiver.listen_to(&trial.first);

    let id = trial.submit(&submission).await;
    let (state, rival_state) = tokio::join!(trial.attend(&id), trial.compete(&rival_id));
    assert_eq!((state, rival_state), (case.ends, State::Succeeded));
    assert!(!sweep::is_wiping(&trial.rig.sim), "the run ended before its wipe did");
    // Until now the first daemon had the outbox to itself, so that mishaps strike its deliveries.
    sleep(Duration::from_millis(100)).await;
    trial.receiver.listen_to(&trial.second);
    trial.come_to_rest().await;

    (case.check)(&trial.rig.sim);
    let runs = trial.second.runs(RunQuery::default()).await.unwrap().runs;
    trial.assert_limits_held(&id, &runs);
    if case.has_secrets {
        trial.assert_secrets_were_fresh(plan.is_none());
    }
    trial.assert_notified(&runs);
    for prefix in ["lock.", "open.", "join.", "outbox."] {
        assert_eq!(trial.rig.keys(prefix).await, NONE, "left in the store");
    }
    if runs.iter().all(|run| run.state.is_good()) {
        assert_eq!(trial.rig.keys("data.").await, NONE, "left in the store");
    }
    assert_eq!(trial.second.pools().await.unwrap()[0].unavailable, [], "a slot is left");
    (trial.first.fuse.events(), sweep::counts(&trial.rig.sim))
}

impl Trial {
    /// As a client behind a load balancer does it: with no answer from the first daemon, it asks the second.
    async fn ask<T>(&self, call: impl AsyncFn(&Process) -> Result<T, Error>) -> Result<T, Error> {
        match tokio::time::timeout(Duration::from_secs(1), call(&self.first)).await {
            Ok(Err(Error::Unavailable(_))) | Err(_) => call(&self.second).await,
            Ok(answer) => answer,
        }
    }

    async fn submit(&self, submission: &Submission) -> String {
        self.ask(async |daemon| daemon.submit(submission.clone()).await).await.unwrap().run.id
    }

    /// Does what the run asks of a person, and returns how the work ended.
    async fn attend(&self, id: &str) -> State {
        let mut id = id.to_owned();
        loop {
            let run = self.wait_for_person(&id).await;
            match (run.state, sweep::member_in_doubt(&run)) {
                (State::AwaitingApproval, _) => {
                    sleep(HESITATION).await;
                    self.approvals.lock().entry(id.clone()).or_insert(self.rig.elapsed());
                    // A conflict means that the first daemon stored the approval before it fell silent.
                    let answer = self.ask(async |daemon| daemon.control(&id, Control::Approve, "tester").await).await;
                    assert!(matches!(answer, Ok(_) | Err(Error::Conflict(_))), "{answer:?}");
                }
                (State::NeedsAttention, _) => self.resolve(&id).await,
                (_, Some(member)) => {
                    assert_eq!(Box::pin(self.attend(&member)).await, State::Succeeded);
                    match sweep::retry_rollout(&self.second, &run).await {
                        Some(retry) => id = retry,
                        None => return State::Succeeded,
                    }
                }
                (state, None) => return state,
            }
        }
    }

    async fn wait_for_person(&self, id: &str) -> Run {
        let run = self.second.until(id, |run| run.state == State::AwaitingApproval || run.state.is_settled()).await;
        self.seen.lock().push((run.id.clone(), run.state));
        run
    }

    async fn resolve(&self, id: &str) {
        let resolution = sweep::true_resolution(&self.rig, id).await;
        self.second.control(id, Control::Resolve(resolution), "tester").await.unwrap();
    }

    /// Asks for the slot once the swept run has it.
    async fn compete(&self, server_id: &str) -> State {
        while self.rig.hook_executions().is_empty() {
            assert!(self.rig.elapsed() < Duration::from_secs(600), "no hook ever ran");
            sleep(Duration::from_millis(500)).await;
        }
        let input = json!({"server_id": server_id, "operation": "reboot"});
        let submission = Submission::new("server_power", input, Trigger::new(TriggerKind::Http));
        let id = self.second.submit(submission).await.unwrap().run.id;
        assert_eq!(self.wait_for_person(&id).await.state, State::AwaitingApproval);
        self.second.control(&id, Control::Approve, "tester").await.unwrap();
        self.second.settled(&id).await.state
    }

    /// Waits until the first daemon has woken and the clean-up is over, or for longer than those can take.
    async fn come_to_rest(&self) {
        for _ in 0..60 {
            self.first.fuse.thawed().await;
            let is_clean = self.rig.keys("open.").await.is_empty() && self.rig.keys("outbox.").await.is_empty();
            // What a daemon does on waking belongs to the trial too.
            sleep(Duration::from_secs(1)).await;
            if is_clean && !self.first.fuse.is_frozen() {
                return;
            }
        }
    }

    fn assert_limits_held(&self, id: &str, runs: &[Run]) {
        let ledger = self.rig.sim.ledger();
        let hooks = self.rig.hook_executions();
        let changes = promises::changes(&ledger.effects, &self.names);
        assert!(changes.iter().any(|change| change.effect.kind.wipes()));
        assert!(changes.iter().any(|change| change.server_name == "rival" && change.effect.kind == EffectKind::Reboot));
        assert_eq!(ledger.most_out_at_once(), 1);
        assert_eq!(promises::most_out_at_once(&changes, &hooks), 1, "{hooks:#?}");
        assert_eq!(promises::wipes_without_drain(&changes, &hooks), NONE);
        assert_eq!(promises::good_runs_not_restored(runs, &hooks), NONE);
        assert_eq!(promises::overlapping_hooks(&hooks), NONE);

        let approvals = self.approvals.lock();
        assert!(ledger.writes()[0].at.elapsed >= approvals[id], "the cloud received a write before the approval");
        // Every wipe follows a hook of its run, and a member has the approval of its rollout.
        for hook in &hooks {
            let run = runs.iter().find(|run| run.id == hook.run_id).unwrap();
            let approved = approvals.get(run.parent.as_ref().unwrap_or(&run.id));
            assert!(approved.is_some_and(|at| *at <= hook.started), "{hook:?} ran unapproved");
        }
    }

    /// The store's fuse sees to it that no token is ever written.
    fn assert_secrets_were_fresh(&self, is_clean: bool) {
        let ledger = self.rig.sim.ledger();
        let hooks = self.rig.hook_executions();
        assert_eq!(
            promises::installs_without_fresh_token(&promises::changes(&ledger.effects, &self.names), &hooks),
            NONE
        );
        if is_clean {
            assert_eq!(hooks.iter().filter(|hook| hook.name == HookName::Secrets).count(), ledger.wipes().len());
        }
    }

    fn assert_notified(&self, runs: &[Run]) {
        let mut due = self.seen.lock().clone();
        due.extend(runs.iter().map(|run| (run.id.clone(), run.state)));
        let delivered = self.receiver.delivered();
        for notice in &due {
            assert!(delivered.contains(notice), "{notice:?} is not among {delivered:?}");
        }
    }
}
