//! The record of what the clouds received and what that did.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cloud, FaultKind, Stamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub requests: Vec<Request>,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub at: Stamp,
    pub cloud: Cloud,
    pub method: String,
    pub path: String,
    /// As sent, without the `?`.
    pub query: String,
    /// Null when empty, and a string when it is not JSON.
    pub body: Value,
    /// What the client was sent; none after a reset or a hang.
    pub status: Option<u16>,
    pub fault: Option<FaultKind>,
}

impl Request {
    /// Fetching a STACKIT token changes nothing, so it is no write.
    pub fn is_write(&self) -> bool {
        self.method != "GET" && self.path != "/token"
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub cloud: Cloud,
    /// Empty for a volume that belongs to no server.
    pub server_id: String,
    /// For a server that was recreated, the id that it had at first.
    pub first_id: Option<String>,
    pub kind: EffectKind,
    /// The cloud's word for the operation; for a volume, its id.
    pub detail: String,
    /// What a wipe or create installed: the image's name, or its id where it has none.
    pub image: Option<String>,
    /// The decoded user data that a wipe, create or update took.
    pub user_data: Option<String>,
    /// Index of the request that caused it; none when it was done behind the client's back.
    pub request: Option<usize>,
    pub started: Stamp,
    pub ended: Option<Stamp>,
    /// When a reply first showed the end.
    pub end_shown: Option<Stamp>,
    /// When the guest answered again.
    pub guest_back: Option<Stamp>,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectKind {
    /// A rebuild, reinstall, restore or Vultr OS change.
    Wipe,
    Reboot,
    PowerOn,
    PowerOff,
    Create,
    Delete,
    Snapshot,
    UserData,
    Iso,
    Network,
    VolumeCreated,
    VolumeDeleted,
    Other,
}

impl EffectKind {
    /// Deleting a server loses what it ran, so it counts as a wipe.
    pub fn wipes(self) -> bool {
        matches!(self, Self::Wipe | Self::Delete)
    }

    pub(crate) fn stops_guest(self) -> bool {
        matches!(self, Self::Wipe | Self::Delete | Self::Create | Self::Reboot | Self::PowerOff)
    }
}

impl Ledger {
    /// Every write received, also those that were refused or lost.
    pub fn writes(&self) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.is_write()).collect()
    }

    /// The requests with this method whose path contains `fragment`.
    pub fn requests_to(&self, method: &str, fragment: &str) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.method == method && request.path.contains(fragment)).collect()
    }

    /// The effects of one kind that requests caused.
    pub fn effects_of(&self, kind: EffectKind) -> Vec<&Effect> {
        self.requested().filter(|effect| effect.kind == kind).collect()
    }

    /// The wipes that requests caused, oldest first.
    pub fn wipes(&self) -> Vec<&Effect> {
        self.requested().filter(|effect| effect.kind.wipes()).collect()
    }

    pub fn wipes_of(&self, server_id: &str) -> usize {
        self.requested().filter(|effect| effect.kind.wipes() && effect.server_id == server_id).count()
    }

    pub fn wipes_per_server(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for wipe in self.wipes() {
            *counts.entry(wipe.server_id.clone()).or_default() += 1;
        }
        counts
    }

    /// The most servers that were being wiped, created, rebooted or stopped at one moment.
    pub fn most_out_at_once(&self) -> usize {
        self.most_at_once(|effect| effect.ended)
    }

    /// Like [`Self::most_out_at_once`], but a server counts until its guest answers again.
    pub fn most_down_at_once(&self) -> usize {
        self.most_at_once(|effect| effect.guest_back)
    }

    fn requested(&self) -> impl Iterator<Item = &Effect> {
        self.effects.iter().filter(|effect| effect.request.is_some())
    }

    fn most_at_once(&self, end: impl Fn(&Effect) -> Option<Stamp>) -> usize {
        let mut edges = Vec::new();
        for effect in self.requested().filter(|effect| effect.kind.stops_guest()) {
            let started = effect.started.elapsed;
            // An end sorts before a start at the same moment, so it must come after its own start.
            let ended = end(effect).map_or(Duration::MAX, |end| end.elapsed.max(started + Duration::from_nanos(1)));
            let server = effect.first_id.as_ref().unwrap_or(&effect.server_id);
            edges.extend([(started, 1, server), (ended, -1, server)]);
        }
        edges.sort_unstable();
        let mut out = HashMap::<_, i32>::new();
        let mut most = 0;
        for (_, step, server) in edges {
            let open = out.entry(server).or_default();
            *open += step;
            if *open == 0 {
                out.remove(server);
            }
            most = most.max(out.len());
        }
        most
    }
}
