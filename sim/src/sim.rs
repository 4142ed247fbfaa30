//! The handle through which the simulator is called, steered and inspected.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::sync::watch;

use crate::guest::Listeners;
use crate::wire::{Call, Reply};
use crate::world::{Cause, World};
use crate::{Cloud, Fault, FaultKind, Ledger, Loss, Options, Request, Server, control, fault, stackit};

/// Four simulated clouds. Clones share one state.
///
/// The methods that take a server id return false, or none, when there is no such server.
#[derive(Clone)]
pub struct Sim(Arc<Shared>);

struct Shared {
    world: Mutex<World>,
    changed: watch::Sender<()>,
    guests_started: Once,
}

/// The connection was dropped without a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnectionLost;

impl fmt::Display for ConnectionLost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the connection was lost")
    }
}

impl std::error::Error for ConnectionLost {}

impl Default for Sim {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Sim {
    pub fn new(options: Options) -> Self {
        let world = Mutex::new(World::new(options));
        Self(Arc::new(Shared { world, changed: watch::Sender::new(()), guests_started: Once::new() }))
    }

    /// Answers one request, without sockets. Only the path and query of its URI count.
    pub async fn handle(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, ConnectionLost> {
        let call = Call::new(request);
        if call.path.starts_with("/_sim/") {
            return Ok(control::answer(self, &call).into_http());
        }
        if self.world().options.guest_port.is_some() {
            self.start_guests();
        }
        let Delivery { reply, shown, delay } = self.mutate(|world| receive(world, call));
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if !shown.is_empty() {
            let mut world = self.world();
            let now = world.clock.stamp(world.now);
            for effect in shown {
                world.ledger.effects[effect].end_shown.get_or_insert(now);
            }
        }
        reply.map(Reply::into_http).ok_or(ConnectionLost)
    }

    /// The credential and endpoint variables of all four clouds. `base_url` is like `http://127.0.0.1:7421`.
    pub fn env(&self, base_url: &str) -> Vec<(String, String)> {
        Cloud::ALL.into_iter().flat_map(|cloud| self.env_for(cloud, base_url)).collect()
    }

    pub fn env_for(&self, cloud: Cloud, base_url: &str) -> Vec<(String, String)> {
        let variables = cloud.api().env(&self.options(), base_url.trim_end_matches('/'));
        variables.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    /// The bearer token that a cloud accepts.
    pub fn token(&self, cloud: Cloud) -> String {
        let credentials = self.options().credentials;
        match cloud {
            Cloud::Hetzner => credentials.hetzner,
            Cloud::Latitude => credentials.latitude,
            Cloud::Vultr => credentials.vultr,
            Cloud::Stackit => credentials.stackit,
        }
    }

    /// The text of a STACKIT service-account key file that the token endpoint accepts.
    pub fn stackit_key(&self) -> String {
        stackit::key_file()
    }

    pub fn options(&self) -> Options {
        self.world().options.clone()
    }

    /// Jobs that have begun keep their duration.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        self.mutate(|world| change(&mut world.options));
    }

    pub fn add_fault(&self, fault: Fault) {
        self.world().faults.push(fault);
    }

    pub fn clear_faults(&self) {
        self.world().faults.clear();
    }

    /// A copy of the ledger. To poll a long one, use [`Sim::with_ledger`].
    pub fn ledger(&self) -> Ledger {
        self.with_ledger(Ledger::clone)
    }

    /// `read` must not call the simulator.
    pub fn with_ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        read(&self.world().ledger)
    }

    /// How often requests have wiped this server.
    pub fn wipes_of(&self, id: &str) -> usize {
        self.with_ledger(|ledger| ledger.wipes_of(id))
    }

    /// Returns the new server's id.
    pub fn add_server(&self, server: Server) -> String {
        self.mutate(|world| world.add_server(server))
    }

    pub fn server(&self, id: &str) -> Option<Server> {
        self.world().machines.get(id).map(|machine| machine.server.clone())
    }

    /// The oldest server of this name on a cloud.
    pub fn server_named(&self, cloud: Cloud, name: &str) -> Option<Server> {
        self.world().fleet(cloud).into_iter().find(|machine| machine.name == name).map(|machine| machine.server.clone())
    }

    /// A cloud's servers, oldest first.
    pub fn servers(&self, cloud: Cloud) -> Vec<Server> {
        self.world().fleet(cloud).into_iter().map(|machine| machine.server.clone()).collect()
    }

    /// Whether a job is running on the server.
    pub fn is_busy(&self, id: &str) -> bool {
        self.world().machines.get(id).is_some_and(|machine| machine.work.is_some())
    }

    /// Whether the guest would answer a probe, with or without a guest port.
    pub fn guest_is_up(&self, id: &str) -> bool {
        let world = self.world();
        world.machines.get(id).is_some_and(|machine| world.guest_answers(machine))
    }

    /// Changes a server behind the client's back. `change` must leave its id and cloud alone.
    pub fn change_server(&self, id: &str, change: impl FnOnce(&mut Server)) -> bool {
        self.on_server(id, |world, _| {
            world.change(id, change);
            if world.machines[id].work.is_none() {
                world.boot_guest(id);
            }
        })
    }

    /// Like [`Sim::change_server`], when the server's next wipe ends.
    pub fn change_during_wipe(&self, id: &str, change: impl FnOnce(&mut Server) + Send + 'static) -> bool {
        self.mutate(|world| {
            world.machines.get_mut(id).map(|machine| machine.change_during_wipe = Some(Box::new(change))).is_some()
        })
    }

    pub fn delete_server(&self, id: &str) -> bool {
        self.on_server(id, |world, cloud| cloud.api().remove(world, id))
    }

    /// Starts someone else's rebuild. The ledger has its effect, and leaves it out of the counts.
    pub fn wipe_elsewhere(&self, id: &str) -> bool {
        self.on_server(id, |world, cloud| cloud.api().wipe(world, id))
    }

    /// Keeps a server busy with someone else's harmless job.
    pub fn occupy(&self, id: &str, duration: Duration) -> bool {
        self.on_server(id, |world, cloud| cloud.api().occupy(world, id, duration))
    }

    /// Uses up part of Hetzner's hourly allowance, as another client of the project would.
    pub fn spend_hetzner_allowance(&self, requests: u32) {
        self.mutate(|world| crate::hetzner::spend(world, requests));
    }

    fn on_server(&self, id: &str, act: impl FnOnce(&mut World, Cloud)) -> bool {
        self.mutate(|world| {
            let cloud = world.machines.get(id).map(|machine| machine.cloud);
            cloud.map(|cloud| act(world, cloud)).is_some()
        })
    }

    fn world(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.world.lock().unwrap_or_else(PoisonError::into_inner);
        world.advance();
        world
    }

    fn mutate<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        let result = change(&mut self.world());
        self.0.changed.send_replace(());
        result
    }

    pub(crate) fn start_guests(&self) {
        self.0.guests_started.call_once(|| {
            tokio::spawn(run_guests(Arc::downgrade(&self.0), self.0.changed.subscribe()));
        });
    }
}

/// Opens and closes the guests' ports, until the last handle is dropped.
async fn run_guests(shared: Weak<Shared>, mut changed: watch::Receiver<()>) {
    const REBIND: Duration = Duration::from_millis(50);
    let mut listeners = Listeners::default();
    loop {
        let Some((wanted, next_timer)) = shared.upgrade().map(Sim).map(|sim| {
            let world = sim.world();
            (world.guest_addresses(), world.options.guest_port.and(world.until_next_timer()))
        }) else {
            return;
        };
        let wake = if listeners.reconcile(wanted).await { next_timer } else { Some(REBIND) };
        // Whatever ends the wait, the next round looks at the state afresh.
        match wake {
            Some(delay) => drop(tokio::time::timeout(delay, changed.changed()).await),
            None => drop(changed.changed().await),
        }
    }
}

/// What the client gets, and when.
struct Delivery {
    /// None drops the connection.
    reply: Option<Reply>,
    shown: Vec<usize>,
    delay: Duration,
}

/// Enters a request in the ledger and carries it out, as far as a fault lets it.
fn receive(world: &mut World, call: Call) -> Delivery {
    let index = world.ledger.requests.len();
    let mut entry = Request {
        at: world.clock.stamp(world.now),
        cloud: call.cloud,
        method: call.method.clone(),
        path: call.path.clone(),
        query: call.query.clone(),
        body: match &*call.body {
            [] => Value::Null,
            body => serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into()),
        },
        status: None,
        fault: None,
    };
    entry.fault = fault::strike(&mut world.faults, &call, entry.is_write(), &mut world.rng);
    let cause = Cause { request: Some(index), job_fails: entry.fault == Some(FaultKind::JobFails) };
    let hang = world.options.durations.hang;
    let at_once = |reply| Delivery { reply: Some(reply), shown: Vec::new(), delay: Duration::ZERO };
    let lost = |loss| match loss {
        Loss::BadGateway => at_once(Reply::new(502, "text/html", "<h1>502 Bad Gateway</h1>")),
        Loss::GatewayTimeout => at_once(Reply::new(504, "text/html", "<h1>504 Gateway Time-out</h1>")),
        Loss::Reset => Delivery { reply: None, shown: Vec::new(), delay: Duration::ZERO },
        Loss::Hang => Delivery { reply: None, shown: Vec::new(), delay: hang },
    };
    let answered = |(reply, shown), delay| Delivery { reply: Some(reply), shown, delay };
    let api = call.cloud.api();
    let mut delivery = match entry.fault.clone() {
        None | Some(FaultKind::JobFails) => answered(world.carry_out(&call, cause), Duration::ZERO),
        Some(FaultKind::Delay(delay)) => answered(world.carry_out(&call, cause), delay),
        Some(FaultKind::RequestLost(loss)) => lost(loss),
        Some(FaultKind::ReplyLost(loss)) => {
            world.carry_out(&call, cause);
            lost(loss)
        }
        Some(FaultKind::LandsLate { after, loss }) => {
            world.after(after, move |world| drop(world.carry_out(&call, cause)));
            lost(loss)
        }
        Some(FaultKind::UnreadableReply) => {
            let (mut reply, _) = world.carry_out(&call, cause);
            if reply.status != 204 {
                reply.body = Bytes::from_static(b"{\"truncat");
            }
            at_once(reply)
        }
        Some(FaultKind::RateLimited) => at_once(api.rate_limited(world)),
        Some(FaultKind::Locked) => at_once(api.locked(world)),
        Some(FaultKind::Reply { status, body }) => at_once(Reply::new(status, "application/json", body)),
        Some(FaultKind::NoCapacity) => at_once(stackit::error(400, "no valid host was found")),
    };
    delivery.delay += world.options.durations.latency;
    entry.status = delivery.reply.as_ref().map(|reply| reply.status);
    world.ledger.requests.push(entry);
    delivery
}
