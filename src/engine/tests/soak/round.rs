//! One round of the soak: a new cloud and store, one pool, two daemons, and one request for each server.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use rekindle_sim::{Cloud, EffectKind, Fault, FaultKind, Loss, Options, Server, Sim};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::figures::Figures;
use super::judge::{self, Asked, Evidence};
use crate::api::{Control, Error, Resolution, Run, RunQuery, Service, State, Submission, Trigger, TriggerKind};
use crate::engine::tests::fake_hooks::ALL_HOOKS;
use crate::engine::tests::fuse::Mishap;
use crate::engine::tests::promises;
use crate::engine::tests::receiver::Receiver;
use crate::engine::tests::rig::{Process, Rig};
use crate::engine::tests::sweep::{self, MISHAPS};

const DAEMONS: usize = 2;
/// About as many store writes, requests and hooks as a run has, so that its mishap may strike at any of them.
const EVENTS_PER_RUN: usize = 50;
/// Past the hour after which a run that could not start is refused.
const LOST_AFTER: Duration = Duration::from_secs(2 * 3600);
const MOST_RESOLUTIONS: usize = 5;

struct Round {
    rig: Rig,
    cloud: Cloud,
    random: RefCell<fastrand::Rng>,
    /// Each server's name, under the id that it has at first.
    names: BTreeMap<String, String>,
    daemons: RefCell<Vec<Rc<Process>>>,
    /// A command that meets no fault and drives no run. The person looks through it.
    observer: Process,
    receiver: Receiver,
    /// What struck the daemons that have been replaced.
    struck: RefCell<Vec<Mishap>>,
}

pub async fn play(cloud: Cloud, seed: u64, size: usize) -> Figures {
    let mut random = fastrand::Rng::with_seed(seed);
    // The engine draws its jitter from the thread's generator.
    fastrand::seed(seed);
    let mut rig = Rig::with(cloud, Options { empty: true, seed, jitter: 0.5, ..Options::default() }).with_fake_hooks();
    let add_server = |number| {
        let name = format!("node-{number}");
        (rig.sim.add_server(Server::on(cloud).named(&name)), name)
    };
    let names: BTreeMap<_, _> = (0..size).map(add_server).collect();
    add_faults(&rig.sim, cloud);
    let max_unavailable = random.usize(3..=8);
    let approval = random.bool();
    // The breaker is out of the way, since a tripped one would keep runs from meeting their faults.
    rig.config = format!(
        "[pools.all]\nserver_ids = {}\nmax_unavailable = {max_unavailable}\napproval = {approval}\n\
         breaker = {{ failures = 1000 }}\n{ALL_HOOKS}",
        json!(names.keys().collect::<Vec<_>>())
    );
    let round = Round {
        receiver: Receiver::add_to(&mut rig),
        observer: rig.command(),
        rig,
        cloud,
        random: RefCell::new(random),
        names,
        daemons: RefCell::default(),
        struck: RefCell::default(),
    };
    round.daemons.replace((0..DAEMONS).map(|_| round.start_daemon()).collect());

    let restarts = futures::future::join_all((0..DAEMONS).map(|index| round.keep_restarting(index)));
    let requests = async {
        let requests: FuturesUnordered<_> = round.names.iter().map(|(id, name)| round.request(id, name)).collect();
        let asked: Vec<_> = requests.collect().await;
        round.come_to_rest().await;
        asked
    };
    let asked = tokio::select! {
        biased;
        asked = requests => asked,
        _ = restarts => unreachable!("daemons are restarted for ever"),
    };

    let mut mishaps = round.struck.take();
    mishaps.extend(round.daemons.borrow().iter().flat_map(|daemon| daemon.fuse.struck()));
    let everything = RunQuery { limit: Some(500), ..RunQuery::default() };
    let runs = round.observer.runs(everything).await.unwrap().runs;
    let delivered = round.receiver.delivered();
    let Round { rig, names, .. } = &round;
    judge::judge(&Evidence { rig, cloud, names, max_unavailable, approval, asked, runs, delivered, mishaps })
}

/// The call that erases the disk, and the action that makes it.
fn wipe_of(cloud: Cloud) -> (&'static str, &'static str) {
    match cloud {
        Cloud::Hetzner => ("/rebuild", "server_rebuild"),
        Cloud::Vultr => ("/reinstall", "server_rebuild"),
        Cloud::Latitude => ("/reinstall", "server_reinstall"),
        Cloud::Stackit => ("/servers", "server_recreate"),
    }
}

fn add_faults(sim: &Sim, cloud: Cloud) {
    let kinds = [
        FaultKind::RequestLost(Loss::BadGateway),
        FaultKind::ReplyLost(Loss::GatewayTimeout),
        FaultKind::ReplyLost(Loss::Hang),
        FaultKind::LandsLate { after: Duration::from_secs(10), loss: Loss::Reset },
        FaultKind::UnreadableReply,
        FaultKind::RateLimited,
    ];
    for kind in kinds {
        sim.add_fault(Fault::new(kind.clone()).writes().probability(0.01));
        sim.add_fault(Fault::new(kind).on("GET", "/").probability(0.002));
    }
    sim.add_fault(Fault::new(FaultKind::JobFails).on("POST", wipe_of(cloud).0).probability(0.02));
}

impl Round {
    fn up_to(&self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.borrow_mut().f64())
    }

    fn start_daemon(&self) -> Rc<Process> {
        let daemon = self.rig.daemon();
        self.receiver.listen_to(&daemon);
        Rc::new(daemon)
    }

    fn any_daemon(&self) -> Rc<Process> {
        self.daemons.borrow()[self.random.borrow_mut().usize(..DAEMONS)].clone()
    }

    async fn keep_restarting(&self, index: usize) {
        loop {
            let dead = self.daemons.borrow()[index].clone();
            dead.fuse.crashed.cancelled().await;
            sleep(self.up_to(Duration::from_secs(3))).await;
            let fresh = self.start_daemon();
            dead.fuse.pass_plans_to(&fresh.fuse);
            self.struck.borrow_mut().extend(dead.fuse.struck());
            self.daemons.borrow_mut()[index] = fresh;
        }
    }

    /// Asks one daemon after another until one answers.
    async fn ask<T>(&self, call: impl AsyncFn(&Process) -> Result<T, Error>) -> Result<T, Error> {
        loop {
            match timeout(Duration::from_secs(3), call(&self.any_daemon())).await {
                Ok(Err(Error::Unavailable(_))) | Err(_) => sleep(Duration::from_millis(100)).await,
                Ok(answer) => return answer,
            }
        }
    }

    async fn request(&self, server_id: &str, name: &str) -> Asked {
        sleep(self.up_to(Duration::from_secs(3) * self.names.len() as u32)).await;
        let user_data = format!("#cloud-config\nhostname: new-{name}\n");
        let mut input = json!({"server_id": server_id, "user_data": user_data, "idempotency_key": name});
        // Some clouds never show that a job failed, and the default would keep the round's daemons idle for long.
        input["timeout"] = "3m".into();
        if self.cloud == Cloud::Stackit {
            input["image"] = "Debian 12".into();
        }
        let submission = Submission::new(wipe_of(self.cloud).1, input, Trigger::new(TriggerKind::Http));
        let mut asked = Asked { server_name: name.to_owned(), user_data, ..Asked::default() };
        let submit = async || {
            let submitted = self.ask(async |daemon| daemon.submit(submission.clone()).await).await;
            submitted.unwrap().run.id
        };
        let attend = async {
            self.plan_mishap();
            self.attend(&submit().await, &mut asked).await;
        };
        // Every request is delivered twice.
        let repeat = async {
            sleep(self.up_to(Duration::from_secs(20))).await;
            submit().await
        };
        // A run that never ends is for the judge to count.
        timeout(LOST_AFTER, async { tokio::join!(attend, repeat) }).await.ok();
        asked
    }

    fn plan_mishap(&self) {
        let daemon = self.any_daemon();
        let mut random = self.random.borrow_mut();
        daemon.fuse.plan(random.usize(..EVENTS_PER_RUN), MISHAPS[random.usize(..MISHAPS.len())]);
    }

    /// Plays the person, until the run has ended.
    async fn attend(&self, id: &str, asked: &mut Asked) {
        loop {
            let run = self.wait_for_person(id).await;
            asked.states.push(run.state);
            let control = match run.state {
                State::AwaitingApproval => {
                    sleep(self.up_to(Duration::from_secs(10))).await;
                    asked.approved_at.get_or_insert(self.rig.elapsed());
                    Control::Approve
                }
                State::NeedsAttention => Control::Resolve(self.look_at_the_cloud(id, asked).await),
                state if state.is_good() => return,
                _ => {
                    // A broken server keeps its slot, and a few of those would stall the pool.
                    sleep(Duration::from_secs(10)).await;
                    self.observer.reset_pool("all", "tester").await.unwrap();
                    return;
                }
            };
            // A conflict means that a daemon stored the decision before it fell silent.
            let answer = self.ask(async |daemon| daemon.control(id, control, "tester").await).await;
            assert!(matches!(answer, Ok(_) | Err(Error::Conflict(_))), "{answer:?}");
        }
    }

    /// Looks when notified, and now and then. Following the run would cost more than the run does.
    async fn wait_for_person(&self, id: &str) -> Run {
        loop {
            let run = self.observer.run(id).await.unwrap();
            if run.state == State::AwaitingApproval || run.state.is_settled() {
                return run;
            }
            timeout(Duration::from_secs(60), self.receiver.news_of(id)).await.ok();
        }
    }

    async fn look_at_the_cloud(&self, id: &str, asked: &Asked) -> Resolution {
        sleep(Duration::from_secs(10)).await;
        let times = asked.states.iter().filter(|state| **state == State::NeedsAttention).count();
        let intended = sweep::latest_intent(self.rig.store.as_ref(), id).await;
        let Some(intended) = intended.filter(|_| times <= MOST_RESOLUTIONS) else { return Resolution::Abandon };
        self.rig.sim.with_ledger(|ledger| {
            let effect = promises::changes(&ledger.effects, &self.names).into_iter().find(|change| {
                // User data is stored by a call of its own, whose first try may land after the wipe's intent.
                change.effect.kind != EffectKind::UserData
                    && change.server_name == asked.server_name
                    && self.rig.started_at + change.effect.started.elapsed > intended
            });
            match effect {
                Some(change) if change.effect.failed => Resolution::Abandon,
                Some(_) => Resolution::Applied,
                None => Resolution::Resend,
            }
        })
    }

    /// Waits until the clean-up is over and every notification is out, or for longer than those can take.
    async fn come_to_rest(&self) {
        for _ in 0..60 {
            sleep(Duration::from_secs(10)).await;
            if self.rig.keys("open.").await.is_empty() && self.rig.keys("outbox.").await.is_empty() {
                return;
            }
        }
    }
}
