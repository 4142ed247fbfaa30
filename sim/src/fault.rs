//! Faults: which requests they strike, and what they do.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Cloud;
use crate::time::seconds;
use crate::wire::Call;

/// By default a fault strikes the next request, once. Every condition that is set must hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    pub kind: FaultKind,
    pub cloud: Option<Cloud>,
    pub method: Option<String>,
    /// Any part of the path.
    pub path: Option<String>,
    /// A server id in the path.
    pub server: Option<String>,
    #[serde(default)]
    pub writes_only: bool,
    /// The first matching request to strike, counted from 1.
    #[serde(default = "one")]
    pub nth: u64,
    /// How often to strike; null is without end.
    #[serde(default = "once")]
    pub count: Option<u64>,
    /// The chance of striking each matching request, from the seeded generator.
    pub probability: Option<f64>,
}

fn one() -> u64 {
    1
}

fn once() -> Option<u64> {
    Some(1)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum FaultKind {
    /// The request has no effect.
    RequestLost(Loss),
    /// The request takes effect.
    ReplyLost(Loss),
    /// The request takes effect, and its reply has the right status and a body that is not JSON.
    UnreadableReply,
    /// The request takes effect at once, and its reply comes this much later.
    Delay(#[serde(with = "seconds")] Duration),
    /// The client sees a loss, and the request takes effect later all the same.
    LandsLate {
        #[serde(with = "seconds")]
        after: Duration,
        loss: Loss,
    },
    /// The cloud's 429.
    RateLimited,
    /// The cloud's refusal of a busy server.
    Locked,
    /// This reply, and no effect.
    Reply { status: u16, body: String },
    /// The job that the request starts ends in failure: a wipe after erasing the disk, a STACKIT create in `ERROR`.
    JobFails,
    /// STACKIT's refusal of a create: no valid host.
    NoCapacity,
}

/// How the client learns that something was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// 502, with a body that is not JSON.
    BadGateway,
    /// 504, with a body that is not JSON.
    GatewayTimeout,
    Reset,
    Hang,
}

impl Loss {
    pub const ALL: [Self; 4] = [Self::BadGateway, Self::GatewayTimeout, Self::Reset, Self::Hang];
}

impl Fault {
    pub fn new(kind: FaultKind) -> Self {
        Self {
            kind,
            cloud: None,
            method: None,
            path: None,
            server: None,
            writes_only: false,
            nth: one(),
            count: once(),
            probability: None,
        }
    }

    /// Only requests with this method whose path contains `path`.
    pub fn on(self, method: &str, path: &str) -> Self {
        Self { method: Some(method.into()), path: Some(path.into()), ..self }
    }

    pub fn cloud(self, cloud: Cloud) -> Self {
        Self { cloud: Some(cloud), ..self }
    }

    pub fn server(self, id: &str) -> Self {
        Self { server: Some(id.into()), ..self }
    }

    pub fn writes(self) -> Self {
        Self { writes_only: true, ..self }
    }

    pub fn nth(self, nth: u64) -> Self {
        Self { nth, ..self }
    }

    pub fn times(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    pub fn always(self) -> Self {
        Self { count: None, ..self }
    }

    /// Strikes each matching request with this chance, without end.
    pub fn probability(self, probability: f64) -> Self {
        Self { probability: Some(probability), count: None, ..self }
    }

    fn matches(&self, call: &Call, is_write: bool) -> bool {
        self.cloud.is_none_or(|cloud| cloud == call.cloud)
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&call.method))
            && self.path.as_ref().is_none_or(|fragment| call.path.contains(fragment))
            && self.server.as_ref().is_none_or(|id| call.segments().contains(&id.as_str()))
            && (is_write || !self.writes_only)
    }
}

/// Lets every fault count the request, and spends the oldest one that is due.
pub(crate) fn strike(
    faults: &mut Vec<Fault>,
    call: &Call,
    is_write: bool,
    rng: &mut fastrand::Rng,
) -> Option<FaultKind> {
    faults.retain(|fault| fault.count != Some(0));
    let mut struck = None;
    for fault in faults.iter_mut().filter(|fault| fault.matches(call, is_write)) {
        if fault.nth > 1 {
            fault.nth -= 1;
        } else if struck.is_none() && fault.probability.is_none_or(|chance| rng.f64() < chance) {
            fault.count = fault.count.map(|count| count - 1);
            struck = Some(fault.kind.clone());
        }
    }
    struck
}
