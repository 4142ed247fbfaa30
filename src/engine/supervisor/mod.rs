//! What a process does unasked: it adopts orphaned runs, and a daemon keeps the store tidy.

mod recovery;
mod retention;

use std::sync::Arc;
use std::time::Duration;

pub use self::recovery::Recoverer;
pub use self::retention::Retention;
use super::fleet::Membership;
use super::live_config::LiveConfig;
use super::notifications::Sender;
use super::views::ServerViews;
use crate::api::Error;

const CHORE_GAP: Duration = Duration::from_secs(60);

/// A daemon's work of every minute, and of every reload.
pub struct Chores {
    pub membership: Arc<Membership>,
    pub servers: Arc<ServerViews>,
    pub retention: Arc<Retention>,
    pub sender: Arc<Sender>,
    pub config: LiveConfig,
}

impl Chores {
    pub async fn run(self) {
        let mut reloads = self.config.reloads();
        loop {
            // One that fails does not keep the others from their turn.
            warn_of("record the pools in the store", self.membership.register().await);
            warn_of("record what the pools ask for", self.servers.note_wanted_revisions().await);
            warn_of("erase old user data and runs", self.retention.catch_up().await);
            warn_of("drop old events", self.sender.drop_undeliverable().await);
            tokio::time::timeout(CHORE_GAP, reloads.changed()).await.ok();
        }
    }
}

fn warn_of(chore: &str, result: Result<(), Error>) {
    if let Err(error) = result {
        tracing::warn!(%error, "cannot {chore}; trying again in a minute");
    }
}
