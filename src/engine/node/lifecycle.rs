//! How the engine's tasks stop: first no new call begins, and a moment later everything stops where it is.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// How long a call in flight gets to be answered and journaled when the process stops.
const GRACE: Duration = Duration::from_millis(2500);

#[derive(Clone, Default)]
pub struct Lifecycle {
    /// No new call begins.
    pub closing: CancellationToken,
    /// Everything stops where it is.
    pub stopped: CancellationToken,
    awaited: TaskTracker,
}

impl Lifecycle {
    pub fn spawn_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    /// A stop gives this task its grace. It goes on if the returned future is dropped, which gives None if it was stopped.
    pub fn spawn_awaited<T, F>(&self, task: F) -> impl Future<Output = Option<T>> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let task = self.awaited.spawn(self.stopped.clone().run_until_cancelled_owned(task));
        async { task.await.ok().flatten() }
    }

    /// A stop gives its holder the same grace.
    pub fn awaited_token(&self) -> TaskTrackerToken {
        self.awaited.token()
    }

    pub async fn stop(&self) {
        self.closing.cancel();
        self.awaited.close();
        tokio::time::timeout(GRACE, self.awaited.wait()).await.ok();
        self.stopped.cancel();
    }
}
