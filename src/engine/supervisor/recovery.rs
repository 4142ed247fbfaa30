//! Carries out the [recovery plan](crate::engine::model::recovery::plan).

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::api::Error;
use crate::clock::Clock;
use crate::engine::cleanup::Cleanup;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::RunId;
use crate::engine::model::recovery::{LONG_AGO, Recovery};
use crate::engine::node::{BEAT, Lifecycle, Node, Ownership, Peers, Role, Unfinished};
use crate::engine::tables::{OpenRuns, Runs, unless_unreadable};

/// A hint can be lost.
const READ_ALL_AGAIN: Duration = Duration::from_secs(600);

pub struct Recoverer {
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub node: Arc<Node>,
    pub peers: Arc<Peers>,
    pub ownership: Arc<Ownership>,
    pub unfinished: Arc<Unfinished>,
    pub cleanup: Arc<Cleanup>,
    pub config: LiveConfig,
    pub lifecycle: Lifecycle,
    pub clock: Clock,
}

impl Recoverer {
    pub async fn run(self) {
        self.node.started().await;
        let mut reloads = self.config.reloads();
        let mut all_read_at = Instant::now();
        let mut reported = BTreeSet::new();
        while !self.lifecycle.closing.is_cancelled() {
            if reloads.has_changed().unwrap_or(false) || all_read_at.elapsed() > READ_ALL_AGAIN {
                reloads.mark_unchanged();
                all_read_at = Instant::now();
                reported.clear();
                self.unfinished.read_all_again();
            }
            let recovered = match self.node.role {
                Role::OneShot => self.ownership.adopt_wanted().await,
                Role::Daemon => self.recover(&mut reported).await,
            };
            // The heartbeat warns of a store that is away.
            if let Err(error) = recovered {
                tracing::debug!(%error, "cannot look for orphaned runs");
            }
            sleep(BEAT).await;
        }
    }

    async fn recover(&self, reported: &mut BTreeSet<RunId>) -> Result<(), Error> {
        self.peers.survey().await?;
        for (id, recovery) in self.unfinished.plan_recovery(self.clock.now()).await? {
            if recovery != Recovery::ReportStranded || reported.insert(id.clone()) {
                unless_unreadable(self.carry_out(&id, recovery).await)?;
            }
        }
        Ok(())
    }

    /// The plan rests on earlier readings, so each step reads again.
    async fn carry_out(&self, id: &RunId, recovery: Recovery) -> Result<(), Error> {
        match (recovery, self.runs.find_own(id).await?) {
            (Recovery::Adopt, Some(run)) => self.ownership.adopt(&run).await?,
            (Recovery::ReportStranded, Some(run)) => {
                if let Err(error) = self.ownership.can_drive(&run) {
                    tracing::warn!(run_id = &**id, %error, "cannot take the run over");
                }
            }
            (Recovery::RemoveLeftovers, None) => {
                if let Some(entry) =
                    self.open_runs.get(id).await?.filter(|entry| self.clock.since(entry.created_at) > LONG_AGO)
                {
                    self.cleanup.remove_leftovers(id, &entry).await?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
