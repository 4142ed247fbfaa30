//! `status --live`: whether a server still runs what the store says.

use std::sync::Arc;

use rekindle_actions::{Account, Next, Server};

use crate::api::{Error, Standing};
use crate::config::Pool;
use crate::engine::driver::{Inspection, Inspector};
use crate::engine::model::server::ServerRecord;

pub struct DriftCheck(pub Inspector);

impl DriftCheck {
    /// `stored` is the standing by the store alone.
    pub(super) async fn standing(
        &self,
        account: &Account,
        server: &Server,
        pool: Option<&Arc<Pool>>,
        record: &ServerRecord,
        stored: Standing,
    ) -> Result<Standing, Error> {
        let Some(reached) = record.present() else { return Ok(stored) };
        // A server that is behind differs from its pool's input with no drift at all.
        let pool = pool.filter(|_| stored == Standing::Current);
        let Some(Inspection { findings, .. }) = self.0.inspect(account, server, pool).await? else { return Ok(stored) };
        // As after a change of the label behind a placeholder.
        let wants_more = matches!(&findings.next, Next::Match { build, .. } if !reached.build.covers(build));
        Ok(match stored {
            _ if findings.is_not_installed || record.is_wiped_by_another(&findings) => Standing::Drifted,
            Standing::Current if wants_more => Standing::Behind,
            _ if !findings.contradicted.is_empty() => Standing::Drifted,
            stored => stored,
        })
    }
}
