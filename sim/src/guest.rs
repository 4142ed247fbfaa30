//! Guests: what runs on a server, and answers on its loopback address while it is up.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use crate::job::Work;
use crate::world::{Machine, World};
use crate::{Addresses, EffectKind};

pub(crate) struct Guest {
    up: bool,
    /// The old guest answers until then.
    lingers_until: Duration,
    /// Counts stops, so that a boot that was overtaken by one does nothing.
    stops: u64,
    /// The effects that wait for the guest's return.
    outages: Vec<usize>,
}

impl Guest {
    pub fn booted() -> Self {
        Self { up: true, lingers_until: Duration::ZERO, stops: 0, outages: Vec::new() }
    }
}

impl World {
    pub fn guest_answers(&self, machine: &Machine) -> bool {
        machine.guest.up && machine.running && !machine.broken || self.now < machine.guest.lingers_until
    }

    pub fn stop_guest(&mut self, id: &str, work: Work) {
        let Some(Machine { guest, server, .. }) = self.machines.get_mut(id) else { return };
        let lingers = work.kind == EffectKind::Wipe && guest.up && server.running;
        let linger = if lingers { self.options.durations.old_guest } else { Duration::ZERO };
        (guest.up, guest.lingers_until) = (false, self.now + linger);
        guest.stops += 1;
        guest.outages.push(work.effect);
        // Wakes the listeners.
        self.after(linger, |_| ());
    }

    pub fn boot_guest(&mut self, id: &str) {
        let Some(machine) = self.machines.get(id).filter(|machine| !machine.guest.up) else { return };
        let delay = machine.guest.lingers_until.saturating_sub(self.now) + self.options.durations.boot;
        let (id, stops) = (id.to_owned(), machine.guest.stops);
        self.after(delay, move |world| {
            let Some(Machine { guest, server, .. }) = world.machines.get_mut(&id) else { return };
            let poison = server.user_data.as_ref().zip(world.options.unhealthy_user_data.as_ref());
            let poisoned = poison.is_some_and(|(user_data, text)| user_data.contains(text));
            if guest.stops == stops && server.running && !(poisoned || server.never_healthy || server.broken) {
                guest.up = true;
                for effect in guest.outages.drain(..) {
                    world.ledger.effects[effect].guest_back = Some(world.clock.stamp(world.now));
                }
            }
        });
    }

    pub fn guest_addresses(&self) -> HashSet<SocketAddr> {
        let Some(port) = self.options.guest_port else { return HashSet::new() };
        let address = |machine: &Machine| match machine.addresses {
            Addresses::Ipv6Only => IpAddr::from(Ipv6Addr::LOCALHOST),
            Addresses::Public | Addresses::PrivateOnly => machine.ip.into(),
        };
        let up = self.machines.values().filter(|machine| self.guest_answers(machine));
        up.map(address).filter(IpAddr::is_loopback).map(|ip| SocketAddr::new(ip, port)).collect()
    }
}

/// One listening task for each guest that is up.
#[derive(Default)]
pub(crate) struct Listeners(HashMap<SocketAddr, JoinHandle<()>>);

impl Listeners {
    /// Returns false when an address could not be bound, so that the caller tries again.
    pub async fn reconcile(&mut self, wanted: HashSet<SocketAddr>) -> bool {
        self.0.extract_if(|address, _| !wanted.contains(address)).for_each(|(_, task)| task.abort());
        for address in &wanted {
            if !self.0.contains_key(address)
                && let Ok(listener) = TcpListener::bind(address).await
            {
                self.0.insert(*address, tokio::spawn(answer(listener)));
            }
        }
        self.0.len() == wanted.len()
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.0.values().for_each(JoinHandle::abort);
    }
}

async fn answer(listener: TcpListener) {
    // Dropping the set closes open connections when the guest goes down.
    let mut connections = JoinSet::new();
    loop {
        let stream = crate::serve::accept(&listener).await;
        let ok = service_fn(|_| async { Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from("ok\n")))) });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), ok));
        while connections.try_join_next().is_some() {}
    }
}
