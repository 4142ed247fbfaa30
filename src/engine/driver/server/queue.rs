//! Taking a server's lock, and waiting in its queue.

use std::sync::Arc;
use std::time::Duration;

use rekindle_actions::{Lock, Stop};

use crate::api::{Error, State};
use crate::engine::cleanup::Cleanup;
use crate::engine::driver::Lease;
use crate::engine::model::run::{Blocker, Reason};
use crate::engine::model::{RunId, ServerKey};
use crate::engine::node::{Ownership, Role};
use crate::engine::tables::{Locks, OpenRuns, Runs, Servers};

const LOOK_AGAIN: Duration = Duration::from_secs(1);

pub struct Queue {
    pub locks: Locks,
    pub servers: Servers,
    pub runs: Runs,
    pub open_runs: OpenRuns,
    pub ownership: Arc<Ownership>,
    pub cleanup: Arc<Cleanup>,
    pub role: Role,
}

impl Queue {
    /// Pins the run to the server, and takes its lock or a place in its queue.
    pub(super) async fn enter(&self, lease: &Lease, server_id: &str) -> Result<Lock, Stop> {
        let run = lease.snapshot();
        let mut server = ServerKey::new(run.request.cloud, server_id);
        // A request that queued while its server was recreated follows it.
        while !run.changed()
            && let Some(moved) = lease.retry(|| self.servers.get(&server)).await?.moved_to
        {
            lease.retry(|| self.locks.leave(&server, &run.id)).await?;
            // The runs that queue behind this one are listening to it, not to the lock.
            lease.retry(|| self.open_runs.nudge(&run.id)).await?;
            if moved.came_before(&run) {
                let (now, _) = lease.retry(|| self.servers.current(&server)).await?;
                return Err(Stop::Refused(server.recreated_as(&now)));
            }
            server.id = moved.id;
        }
        lease.place(|placement| placement.server_id = Some(server.id.clone()));
        let blocker = lease.retry(|| self.locks.take(&server, &run.id, &[])).await?;
        Ok(if blocker.is_none() { Lock::Held } else { Lock::Queued })
    }

    /// Returns once the run holds the lock.
    pub(super) async fn wait(&self, lease: &Lease) -> Result<(), Stop> {
        let server = lease.snapshot().server().ok_or(Stop::Lost)?;
        let mut passed = Vec::new();
        while let Some(run) = lease.retry(|| self.locks.take(&server, lease.id(), &passed)).await? {
            let mut listener = self.open_runs.listen(&run);
            let Some(blocker) = lease.retry(|| self.examine(&server, &run)).await? else { continue };
            // Nothing may ever come back for a command that was killed while it queued.
            if blocker == Blocker::Orphaned && self.role == Role::OneShot && !passed.contains(&run) {
                passed.push(run);
                continue;
            }
            // The death of a process changes no document. A daemon need not look for it, since it adopts the run.
            let news = async {
                match self.role {
                    Role::OneShot => listener.changed_within(LOOK_AGAIN).await,
                    Role::Daemon => listener.changed().await,
                }
            };
            lease.wait(&Reason::Lock { run, blocker }, news).await?;
        }
        Ok(())
    }

    /// Whoever holds the lock of a recreated server's new id found it while it was being made, and its checks will
    /// refuse it.
    pub(super) async fn take_new_id(&self, lease: &Lease, server: &ServerKey) -> Result<(), Stop> {
        let mut lock = self.locks.listen(server);
        while lease.retry(|| self.locks.take(server, lease.id(), &[])).await?.is_some() && !lease.is_cancelled() {
            lock.changed_within(LOOK_AGAIN).await;
        }
        Ok(())
    }

    /// Says what holds the run up. One that has ended is cleared out of the way.
    async fn examine(&self, server: &ServerKey, id: &RunId) -> Result<Option<Blocker>, Error> {
        match self.runs.find(id).await {
            Ok(Some(run)) if run.has_ended() => self.cleanup.release_server(&run).await?,
            Ok(Some(run)) if run.state() == State::NeedsAttention => return Ok(Some(Blocker::InDoubt)),
            Ok(Some(run)) if self.ownership.is_left_alone(&run).await => return Ok(Some(Blocker::Orphaned)),
            Ok(Some(_)) => return Ok(Some(Blocker::AtWork)),
            Ok(None) => {}
            Err(Error::Unreadable(_)) => return Ok(Some(Blocker::Unreadable)),
            Err(error) => return Err(error),
        }
        self.locks.leave(server, id).await?;
        Ok(None)
    }
}
