//! Records the build that a server has reached, and keeps the user data of its newest builds if the config asks.
//!
//! What drops out is released before the record changes, and what is new is held after that. So at no moment, and after
//! no crash, is there user data that no server's record names.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::api::Error;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::server::ServerRecord;
use crate::engine::model::{ServerKey, digest};
use crate::engine::tables::{Kept, Servers};

/// As [`rekindle_actions::Request::secrets_to_keep`] gives them.
pub type SecretsToKeep = BTreeMap<String, (String, String)>;

#[derive(Clone)]
pub struct Revisions {
    pub servers: Servers,
    pub kept: Kept,
    pub config: LiveConfig,
}

impl Revisions {
    pub fn to_keep(&self) -> usize {
        self.config.get().store.kept_revisions()
    }

    /// Replaces the record that was `seen` with one that has reached a build. False if it has changed meanwhile.
    pub async fn record(
        &self,
        server: &ServerKey,
        seen: &ServerRecord,
        mut new: ServerRecord,
        secrets: &SecretsToKeep,
    ) -> Result<bool, Error> {
        if let Some(reached) = &new.reached {
            // Those of a field that the request left out are held already, if at all.
            let carried = reached.setup.iter().flat_map(|setup| setup.secrets().clone());
            let digests =
                secrets.iter().map(|(field, (digest, _))| (field.clone(), digest.clone())).chain(carried).collect();
            new.kept.add(reached.build.revision(), digests, self.to_keep());
        }
        let (holder, wanted) = (holder(server, seen), new.kept.digests(usize::MAX));
        for dropped in seen.kept.digests(usize::MAX).difference(&wanted) {
            self.kept.release(dropped, &holder).await?;
        }
        if new != *seen && !self.servers.replace(server, seen, &new).await? {
            return Ok(false);
        }
        for (field, (digest, text)) in secrets.iter().filter(|(_, (digest, _))| wanted.contains(digest)) {
            if !self.kept.hold(digest, &holder, text).await? {
                tracing::warn!(
                    server = server.id,
                    field,
                    "the store cannot keep this, so there is no going back to it"
                );
            }
        }
        Ok(true)
    }

    /// Deletes the server's record, and lets go of its user data. False if it has changed since it was `seen`.
    pub async fn forget(&self, server: &ServerKey, seen: &ServerRecord) -> Result<bool, Error> {
        self.record(server, seen, ServerRecord::default(), &SecretsToKeep::new()).await
    }

    /// Erases what is no longer to be kept: `keep_revisions` was lowered, or an earlier release rewrote a record.
    pub async fn erase_surplus(&self) -> Result<(), Error> {
        // In this order, every hold that is seen has its record, since that was written first.
        let holds = self.kept.holds().await?;
        if holds.is_empty() {
            return Ok(());
        }
        let records = self.servers.all().await?;
        let present = records.iter().filter(|(_, record)| record.moved_to.is_none());
        let wanted: HashMap<_, BTreeSet<_>> =
            present.map(|(server, record)| (holder(server, record), record.kept.digests(self.to_keep()))).collect();
        for (digest, holder) in holds {
            if wanted.get(&holder).is_none_or(|digests| !digests.contains(&digest)) {
                self.kept.release(&digest, &holder).await?;
            }
        }
        Ok(())
    }
}

/// It stays the same when the server is recreated.
fn holder(server: &ServerKey, record: &ServerRecord) -> String {
    digest(&[server.cloud.as_str(), record.former_ids.first().unwrap_or(&server.id)])
}
