//! One struct for each kind of document. It owns its keys and its format version.
//!
//! Users keep these keys, so a key's form never changes. ARCHITECTURE.md lists them.

mod alerts;
mod audit;
mod documents;
mod expiry;
mod freeze;
mod heartbeats;
mod history;
mod joins;
mod kept;
mod locks;
mod open_runs;
mod outbox;
mod plans;
mod pools;
mod quotas;
mod runs;
mod schedules;
mod secrets;
mod sequence;
mod servers;
mod unreadable;

use std::sync::Arc;

use secrecy::SecretString;

pub use self::alerts::Alerts;
pub use self::audit::Audit;
use self::documents::Documents;
pub use self::documents::{ChangeLog, Listener, unless_unreadable};
pub use self::expiry::Expiry;
pub use self::freeze::FreezeSwitch;
pub use self::heartbeats::{Heartbeat, Heartbeats};
pub use self::history::{History, ServerFilter, Summary};
pub use self::joins::Joins;
pub use self::kept::Kept;
pub use self::locks::Locks;
pub use self::open_runs::{OpenEntry, OpenRuns};
pub use self::outbox::{Delivery, Outbox, Sink};
pub use self::plans::Plans;
pub use self::pools::Pools;
pub use self::quotas::Quotas;
pub use self::runs::Runs;
pub use self::schedules::{ScheduleRecord, Schedules};
pub use self::secrets::Secrets;
pub use self::sequence::Sequence;
pub use self::servers::Servers;
pub use self::unreadable::Unreadable;
use crate::store::Store;

/// Only the wiring holds this. Every other part of the engine names the tables that it may touch.
pub struct Tables {
    pub alerts: Alerts,
    pub audit: Audit,
    pub expiry: Expiry,
    pub freeze: FreezeSwitch,
    pub heartbeats: Heartbeats,
    pub history: History,
    pub joins: Joins,
    pub kept: Kept,
    pub locks: Locks,
    pub open_runs: OpenRuns,
    pub outbox: Outbox,
    pub plans: Plans,
    pub pools: Pools,
    pub quotas: Quotas,
    pub runs: Runs,
    pub schedules: Schedules,
    pub secrets: Secrets,
    pub sequence: Sequence,
    pub servers: Servers,
    pub unreadable: Unreadable,
    documents: Arc<Documents>,
}

impl Tables {
    pub fn new(store: Arc<dyn Store>, encryption_key: Option<&SecretString>) -> Self {
        let documents = Arc::new(Documents::new(store));
        let secrets = Secrets::new(documents.clone(), encryption_key);
        Self {
            alerts: Alerts(documents.clone()),
            audit: Audit(documents.clone()),
            expiry: Expiry(documents.clone()),
            freeze: FreezeSwitch(documents.clone()),
            heartbeats: Heartbeats(documents.clone()),
            history: History::new(documents.clone()),
            joins: Joins(documents.clone()),
            kept: Kept { documents: documents.clone(), secrets: secrets.clone() },
            locks: Locks(documents.clone()),
            open_runs: OpenRuns(documents.clone()),
            outbox: Outbox(documents.clone()),
            plans: Plans(documents.clone()),
            pools: Pools::new(documents.clone()),
            quotas: Quotas(documents.clone()),
            runs: Runs(documents.clone()),
            schedules: Schedules(documents.clone()),
            secrets,
            sequence: Sequence::new(documents.clone()),
            servers: Servers(documents.clone()),
            unreadable: Unreadable(documents.clone()),
            documents,
        }
    }

    /// No listener hears of another process's writes unless this runs.
    pub fn relay_changes(&self) -> impl Future<Output = ()> + use<> {
        self.documents.relay_changes()
    }
}
