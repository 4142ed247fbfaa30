//! All simulated state. Nothing runs in the background: timers fire when someone next looks.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::net::Ipv4Addr;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

use crate::guest::Guest;
use crate::job::Work;
use crate::time::Clock;
use crate::wire::{Call, Reply};
use crate::{Cloud, Fault, Ledger, Options, Server, hetzner, latitude, stackit, vultr};

type Timer = Box<dyn FnOnce(&mut World) + Send>;
pub(crate) type Change = Box<dyn FnOnce(&mut Server) + Send>;

pub(crate) struct World {
    pub options: Options,
    pub clock: Clock,
    /// Time since the start. While a timer fires, the time for which it was set.
    pub now: Duration,
    pub rng: fastrand::Rng,
    pub machines: BTreeMap<String, Machine>,
    pub ledger: Ledger,
    pub faults: Vec<Fault>,
    pub cause: Cause,
    /// The effects whose end the reply being written shows.
    pub shown: RefCell<Vec<usize>>,
    pub hetzner: hetzner::State,
    pub latitude: latitude::State,
    pub vultr: vultr::State,
    pub stackit: stackit::State,
    timers: BTreeMap<(Duration, u64), Timer>,
    timers_set: u64,
    servers_added: HashMap<Cloud, u64>,
}

/// The request being carried out, if any.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cause {
    pub request: Option<usize>,
    pub job_fails: bool,
}

/// A server, with the state that only the simulator may touch.
pub(crate) struct Machine {
    pub server: Server,
    /// The order in which a cloud's servers were added.
    pub serial: u64,
    /// For a server that was recreated, the id that it had at first.
    pub first_id: Option<String>,
    pub work: Option<Work>,
    pub last_work: Option<Work>,
    pub guest: Guest,
    pub change_during_wipe: Option<Change>,
}

impl Deref for Machine {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}

impl World {
    pub fn new(options: Options) -> Self {
        let mut world = Self {
            clock: Clock::start(),
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(options.seed),
            machines: BTreeMap::new(),
            ledger: Ledger::default(),
            faults: Vec::new(),
            cause: Cause::default(),
            shown: RefCell::default(),
            hetzner: hetzner::State::new(),
            latitude: latitude::State::default(),
            vultr: vultr::State::default(),
            stackit: stackit::State::default(),
            timers: BTreeMap::new(),
            timers_set: 0,
            servers_added: HashMap::new(),
            options,
        };
        if !world.options.empty {
            for server in Cloud::ALL.into_iter().flat_map(|cloud| cloud.api().default_fleet()) {
                world.add_server(server);
            }
        }
        world
    }

    pub fn after(&mut self, delay: Duration, timer: impl FnOnce(&mut World) + Send + 'static) {
        self.timers_set += 1;
        self.timers.insert((self.now + delay, self.timers_set), Box::new(timer));
    }

    pub fn until_next_timer(&self) -> Option<Duration> {
        self.timers.keys().next().map(|(due, _)| due.saturating_sub(self.now))
    }

    /// Fires every timer that is due, in order and each at its own time.
    pub fn advance(&mut self) {
        let now = self.clock.elapsed().max(self.now);
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            self.now = timer.key().0;
            timer.remove()(self);
        }
        self.now = now;
    }

    /// Hands a request to its cloud. Also returns the effects whose end the reply shows.
    pub fn carry_out(&mut self, call: &Call, cause: Cause) -> (Reply, Vec<usize>) {
        let answer = self.on_behalf_of(cause, |world| call.cloud.api().answer(world, call));
        (answer.unwrap_or_else(|refusal| refusal), self.shown.take())
    }

    /// Puts the effects of `act` down to a request.
    pub fn on_behalf_of<T>(&mut self, cause: Cause, act: impl FnOnce(&mut World) -> T) -> T {
        let outer = std::mem::replace(&mut self.cause, cause);
        let result = act(self);
        self.cause = outer;
        result
    }

    pub fn add_server(&mut self, server: Server) -> String {
        let mut machine = self.new_machine(server);
        machine.cloud.api().adopt(self, &mut machine.server);
        let id = machine.id.clone();
        self.machines.insert(id.clone(), machine);
        id
    }

    /// Gives a server its id, name and address, where it lacks them.
    pub fn new_machine(&mut self, mut server: Server) -> Machine {
        let api = server.cloud.api();
        let added = self.servers_added.entry(server.cloud).or_default();
        if server.id.is_empty() {
            while self.machines.contains_key(&api.server_id(*added)) {
                *added += 1;
            }
            server.id = api.server_id(*added);
        }
        let serial = *added;
        *added += 1;
        if server.name.is_empty() {
            server.name = format!("server-{}", serial + 1);
        }
        if server.ip.is_unspecified() {
            server.ip = Ipv4Addr::new(127, 10 + server.cloud as u8, (serial / 250) as u8, (serial % 250) as u8 + 1);
        }
        Machine {
            server,
            serial,
            first_id: None,
            work: None,
            last_work: None,
            guest: Guest::booted(),
            change_during_wipe: None,
        }
    }

    pub fn machine(&self, cloud: Cloud, id: &str) -> Option<&Machine> {
        self.machines.get(id).filter(|machine| machine.cloud == cloud)
    }

    /// A cloud's servers, oldest first.
    pub fn fleet(&self, cloud: Cloud) -> Vec<&Machine> {
        let mut fleet: Vec<_> = self.machines.values().filter(|machine| machine.cloud == cloud).collect();
        fleet.sort_by_key(|machine| machine.serial);
        fleet
    }

    /// Does nothing when the server has been deleted meanwhile.
    pub fn change(&mut self, id: &str, change: impl FnOnce(&mut Server)) {
        if let Some(machine) = self.machines.get_mut(id) {
            change(&mut machine.server);
        }
    }
}
