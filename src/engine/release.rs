//! What follows a run's end. Each part can be repeated, and the run's `open.` marker goes last, so a crash loses none.

use super::history::Summary;
use super::record::Record;
use super::{Engine, key};
use crate::api::Error;

impl Engine {
    pub(super) async fn clean_up(&self, run: &Record) -> Result<(), Error> {
        let summary = Summary::of(run);
        let history = key::history(run.order.created_at, &run.id);
        futures::try_join!(
            self.release(run),
            self.documents().create(&history, &summary),
            self.forget_join(&run.id, &run.order.fingerprint),
            self.dispose_of_secrets(run),
            self.post(run),
        )?;
        self.documents().delete(&key::open(&run.id)).await
    }

    /// The lock goes last, so that its next holder finds the revision and the slot settled.
    pub(super) async fn release(&self, run: &Record) -> Result<(), Error> {
        if run.server_id.is_none() || run.order.dry_run {
            return Ok(());
        }
        self.resettle(run).await?;
        if let Some(pool) = &run.pool {
            self.settle_slot(pool, run).await?;
        }
        let former_ids = match &run.new_server_id {
            Some(id) => self.server_record(run.order.cloud, id).await?.former_ids,
            None => Vec::new(),
        };
        // A server that was brought back had the id of its failed successor in between.
        let between = former_ids.iter().rev().take_while(|id| Some(*id) != run.server_id.as_ref());
        for id in run.new_server_id.iter().chain(between).chain(&run.server_id) {
            self.unlock(&key::lock(run.order.cloud, id), &run.id).await?;
        }
        Ok(())
    }

    pub(super) async fn forget_join(&self, id: &str, fingerprint: &str) -> Result<(), Error> {
        let forget = |named: &mut Option<String>| drop(named.take_if(|named| named == id));
        self.documents().update(&key::join(fingerprint), forget).await
    }

    /// User data is kept only for as long as the run can be retried.
    async fn dispose_of_secrets(&self, run: &Record) -> Result<(), Error> {
        let secrets = key::secrets(&run.id, &run.order.fingerprint);
        if run.has_work_left() && (run.changed() || !run.order.secret_fields.is_empty()) {
            self.delete_at(run.state_since + self.config().store.retry_window, &secrets).await
        } else {
            self.documents().delete(&secrets).await
        }
    }
}
