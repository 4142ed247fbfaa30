//! What a process does unasked: it adopts orphaned runs, and a daemon keeps the store tidy.

mod recovery;
mod retention;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

pub use self::recovery::Recoverer;
pub use self::retention::Retention;
use super::fleet::{Membership, Revisions};
use super::live_config::LiveConfig;
use super::notifications::Sender;
use super::views::ServerViews;
use crate::api::Error;

const CHORE_GAP: Duration = Duration::from_secs(60);
/// This reads all the user data that is kept, and finds work mostly after a reload.
const ERASURE_GAP: Duration = Duration::from_secs(3600);

/// A daemon's work of every minute, and of every reload.
pub struct Chores {
    pub membership: Arc<Membership>,
    pub servers: Arc<ServerViews>,
    pub retention: Arc<Retention>,
    pub revisions: Revisions,
    pub sender: Arc<Sender>,
    pub config: LiveConfig,
}

impl Chores {
    pub async fn run(self) {
        let mut reloads = self.config.reloads();
        let mut next_erasure = Instant::now();
        loop {
            // One that fails does not keep the others from their turn.
            warn_of("record the pools in the store", self.membership.register().await);
            warn_of("record what the pools ask for", self.servers.note_wanted_revisions().await);
            warn_of("erase old user data and runs", self.retention.catch_up().await);
            warn_of("drop old events", self.sender.drop_undeliverable().await);
            if Instant::now() >= next_erasure {
                let erased = self.revisions.erase_surplus().await;
                next_erasure = Instant::now() + if erased.is_ok() { ERASURE_GAP } else { Duration::ZERO };
                warn_of("erase the user data that is no longer to be kept", erased);
            }
            if tokio::time::timeout(CHORE_GAP, reloads.changed()).await.is_ok() {
                next_erasure = Instant::now();
            }
        }
    }
}

fn warn_of(chore: &str, result: Result<(), Error>) {
    if let Err(error) = result {
        tracing::warn!(%error, "cannot {chore}; trying again in a minute");
    }
}
