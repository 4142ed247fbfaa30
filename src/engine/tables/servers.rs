//! `server.<cloud>.<server>`: what a server was built from, its recent wipes, and its new id after a recreate.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use rekindle_actions::CloudKind;

use super::documents::{Document, Documents, unless_unreadable};
use crate::api::Error;
use crate::engine::model::server::{Move, ServerRecord};
use crate::engine::model::{Run, ServerKey, Time};

pub(super) const PREFIX: &str = "server.";

impl Document for ServerRecord {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Servers(pub(super) Arc<Documents>);

fn key(server: &ServerKey) -> String {
    format!("{PREFIX}{}.{}", server.cloud, server.id)
}

impl Servers {
    /// Empty for a server that the store does not know.
    pub async fn get(&self, server: &ServerKey) -> Result<ServerRecord, Error> {
        Ok(self.0.get(&key(server)).await?.unwrap_or_default())
    }

    /// The server under the id that it has now, however often it was recreated.
    pub async fn current(&self, server: &ServerKey) -> Result<(ServerKey, ServerRecord), Error> {
        let mut server = server.clone();
        loop {
            let record = self.get(&server).await?;
            match record.moved_to {
                Some(moved) => server.id = moved.id,
                None => return Ok((server, record)),
            }
        }
    }

    /// `id`, and the earlier and later ids of a server that has had it, as far as the records can be read.
    pub async fn all_ids_of(&self, id: &str) -> Result<BTreeSet<String>, Error> {
        let mut ids = BTreeSet::new();
        for cloud in CloudKind::ALL {
            let mut next = Some(id.to_owned());
            while let Some(id) = next {
                let record = unless_unreadable(self.get(&ServerKey::new(cloud, &id)).await)?;
                ids.extend(record.former_ids.into_iter().chain([id]));
                next = record.moved_to.map(|moved| moved.id).filter(|id| !ids.contains(id));
            }
        }
        Ok(ids)
    }

    /// Leaves out the records that cannot be read.
    pub async fn all(&self) -> Result<HashMap<ServerKey, ServerRecord>, Error> {
        let keyed = |(key, record): (String, ServerRecord)| {
            let (cloud, id) = key[PREFIX.len()..].split_once('.')?;
            Some((ServerKey::new(serde_json::from_value(cloud.into()).ok()?, id), record))
        };
        Ok(self.0.scan(PREFIX, None, usize::MAX).await?.readable().filter_map(keyed).collect())
    }

    /// Changes the record of the run's server. Does nothing for a run that has none.
    pub async fn update(&self, run: &Run, change: impl FnMut(&mut ServerRecord)) -> Result<(), Error> {
        let Some(server) = run.server() else { return Ok(()) };
        self.update_at(&server, run, change).await
    }

    /// Replaces the record, unless it has changed since it was `seen`. The empty record deletes it.
    pub async fn replace(&self, server: &ServerKey, seen: &ServerRecord, new: &ServerRecord) -> Result<bool, Error> {
        let replace = |doc: &mut Option<ServerRecord>| {
            let stored = doc.clone().unwrap_or_default();
            if stored == *seen {
                *doc = Some(new.clone()).filter(|record| !record.is_empty());
            }
            stored == *seen || stored == *new
        };
        self.0.update(&key(server), replace).await
    }

    /// Carries the record over to the server's new id.
    pub async fn move_to(&self, run: &Run, from: &ServerKey, to: &ServerKey, now: Time) -> Result<(), Error> {
        let mut old = self.get(from).await?;
        if old.moved_to.is_some() {
            return Ok(());
        }
        old.former_ids.push(from.id.clone());
        self.update_at(to, run, |record| *record = old.clone()).await?;
        self.update_at(from, run, |record| record.moved_to = Some(Move { id: to.id.clone(), at: now })).await
    }

    async fn update_at(
        &self,
        server: &ServerKey,
        run: &Run,
        mut change: impl FnMut(&mut ServerRecord),
    ) -> Result<(), Error> {
        let change = |doc: &mut Option<ServerRecord>| {
            let record = doc.get_or_insert_default();
            let before = record.clone();
            change(record);
            if *record != before {
                let name = run.target().and_then(|target| target.name.as_deref());
                record.describe(&run.request.account, &server.id, name.unwrap_or_default());
            }
            doc.take_if(|record| record.is_empty());
        };
        self.0.update(&key(server), change).await
    }
}
