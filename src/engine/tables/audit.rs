//! `audit.<time>.<id>`: what a person did outside any run, newest first. It is never deleted.

use std::sync::Arc;

use super::History;
use super::documents::{Document, Documents};
use crate::api::{AuditEntry, AuditPage, Error};
use crate::engine::model::digest;

pub(super) const PREFIX: &str = "audit.";
const PAGE: usize = 100;

impl Document for AuditEntry {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Audit(pub(super) Arc<Documents>);

impl Audit {
    pub async fn add(&self, entry: &AuditEntry) -> Result<(), Error> {
        let position = History::position(entry.at, &digest(&[&serde_json::json!(entry).to_string()]));
        tracing::info!(by = entry.by, what = ?entry.what, pool = entry.pool, "recorded for the audit");
        self.0.create(&format!("{PREFIX}{position}"), entry).await.map(drop)
    }

    pub async fn page(&self, cursor: Option<&str>) -> Result<AuditPage, Error> {
        let after = cursor.map(|cursor| format!("{PREFIX}{cursor}"));
        let mut page = self.0.scan(PREFIX, after.as_deref(), PAGE + 1).await?;
        let has_more = page.documents.len() > PAGE;
        page.documents.truncate(PAGE);
        let next = page.end().filter(|_| has_more).map(|key| key[PREFIX.len()..].to_owned());
        Ok(AuditPage { entries: page.readable().map(|(_, entry)| entry).collect(), next })
    }
}
