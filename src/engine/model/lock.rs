//! A server's lock. It belongs to a run, not a process, and never expires: only the end of that run frees it.

use serde::{Deserialize, Serialize};

use super::RunId;

/// Only this many runs watch the holder. Each one further back watches the run this many places ahead of it, so the
/// end of a run wakes a few others and not the whole queue.
const WATCHERS: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ServerLock {
    holder: Option<RunId>,
    /// In order of arrival.
    waiting: Vec<RunId>,
}

impl ServerLock {
    pub fn holder(&self) -> Option<&RunId> {
        self.holder.as_ref()
    }

    pub fn is_unused(&self) -> bool {
        self.holder.is_none() && self.waiting.is_empty()
    }

    /// Takes the lock, or else a place in its queue, and then gives a run that must go first.
    /// Waiting runs in `passed` may be overtaken.
    pub fn take(&mut self, run: &RunId, passed: &[RunId]) -> Option<RunId> {
        if self.holder.as_ref() == Some(run) {
            return None;
        }
        let waiting_ahead = self.waiting.iter().take_while(|id| *id != run).filter(|id| !passed.contains(id));
        let ahead: Vec<_> = self.holder.iter().chain(waiting_ahead).collect();
        let blocker = ahead.get(ahead.len().saturating_sub(WATCHERS)).map(|id| RunId::clone(id));
        if blocker.is_none() {
            self.holder = Some(run.clone());
            self.waiting.retain(|id| id != run);
        } else if !self.waiting.contains(run) {
            self.waiting.push(run.clone());
        }
        blocker
    }

    pub fn leave(&mut self, run: &RunId) {
        self.holder.take_if(|holder| holder == run);
        self.waiting.retain(|id| id != run);
    }
}
