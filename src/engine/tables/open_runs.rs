//! `open.<id>`: one entry for each run that is unfinished or not yet cleaned up after, so nobody scans the history.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{ChangeLog, Document, Documents, Listener, unless_unreadable};
use super::runs;
use crate::api::Error;
use crate::engine::model::{Run, RunId, Time};

pub(super) const PREFIX: &str = "open.";

/// The default stands for an entry that cannot be read. Its key still says which run is open.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenEntry {
    pub created_at: Time,
    pub fingerprint: String,
    nudges: u64,
}

impl Document for OpenEntry {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct OpenRuns(pub(super) Arc<Documents>);

pub(super) fn key(id: &RunId) -> String {
    format!("{PREFIX}{id}")
}

impl OpenRuns {
    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<RunId>, Error> {
        let mut entries = self.0.scan::<OpenEntry>(PREFIX, None, usize::MAX).await?.documents;
        entries.sort_by_key(|(_, entry)| entry.as_ref().map(|entry| entry.created_at));
        Ok(entries.iter().map(|(key, _)| key[PREFIX.len()..].into()).collect())
    }

    pub async fn get(&self, id: &RunId) -> Result<Option<OpenEntry>, Error> {
        match self.0.get(&key(id)).await {
            Err(Error::Unreadable(_)) => Ok(Some(OpenEntry::default())),
            entry => entry,
        }
    }

    /// Replaces what an earlier try at the same run left behind, so that it no longer looks old.
    pub async fn add(&self, run: &Run) -> Result<(), Error> {
        let request = &run.request;
        let entry = OpenEntry { created_at: request.created_at, fingerprint: request.fingerprint.clone(), nudges: 0 };
        if !self.0.create(&key(&run.id), &entry).await? {
            self.0.replace(&key(&run.id), &entry).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, id: &RunId) -> Result<(), Error> {
        self.0.delete(&key(id)).await
    }

    /// False if the entry has been replaced since it was `seen`.
    pub async fn remove_if_unchanged(&self, id: &RunId, seen: &OpenEntry) -> Result<bool, Error> {
        let remove = |entry: &mut Option<OpenEntry>| entry.take_if(|now| now.created_at == seen.created_at).is_some();
        unless_unreadable(self.0.update(&key(id), remove).await)
    }

    /// Tells every process to read the run again: its driver after a decision, or the runs that queue behind it.
    pub async fn nudge(&self, id: &RunId) -> Result<(), Error> {
        let nudge = |entry: &mut Option<OpenEntry>| entry.iter_mut().for_each(|entry| entry.nudges += 1);
        unless_unreadable(self.0.update(&key(id), nudge).await)
    }

    /// Hears each nudge, and the end of the run's clean-up. Unlike a listener to the run, it sleeps through its steps.
    pub fn listen(&self, id: &RunId) -> Listener {
        self.0.changes.listen(&key(id))
    }

    /// Collects the ids of the runs that change or are opened or closed.
    pub fn log_changes(&self) -> Arc<ChangeLog> {
        self.0.changes.log(&[PREFIX, runs::PREFIX])
    }
}
