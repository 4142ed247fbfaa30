//! This process among the others that share its store: who lives, and who drives which run.

mod active;
mod heartbeat;
mod lifecycle;
mod ownership;
mod peers;
mod unfinished;

use std::time::Duration;

pub use self::active::{Active, DrivenRun, Job, Reservation};
pub use self::heartbeat::Node;
pub use self::lifecycle::Lifecycle;
pub use self::ownership::Ownership;
pub use self::peers::Peers;
pub use self::unfinished::Unfinished;
use crate::config::StoreKind;

/// How often a process writes its heartbeat, and looks at the others'.
pub const BEAT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Drives only the runs that it was asked for.
    OneShot,
    /// Adopts every orphaned run, and acts only on members of its pools.
    Daemon,
}

/// How long a process keeps its runs without a heartbeat.
fn longest_silence(store: StoreKind) -> Duration {
    match store {
        StoreKind::Sqlite => Duration::from_secs(3),
        // Outlasts a NATS leader election.
        StoreKind::JetStream => Duration::from_secs(20),
    }
}

/// In the form of a run's id: 80 bits, as lower-case hex.
pub fn random_id() -> String {
    let mut bytes = [0; 10];
    getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
    hex::encode(bytes)
}
