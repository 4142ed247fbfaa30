//! `rekindle audit`.

use super::output::{Exit, Outcome, note};
use super::session::Session;
use super::text::{self, Line, or_dash, table};
use crate::api::{AuditEntry, AuditQuery};
use crate::plain::count;

/// `--json` has them all.
const MOST_LISTED: usize = 5;

pub async fn execute(session: &mut Session, cursor: Option<String>) -> Outcome {
    let page = session.call(async |service| service.audit(AuditQuery { cursor }).await).await?;
    session.output.result(&page.entries, || lines(&page.entries))?;
    if let Some(cursor) = page.next {
        note(format!("There are older entries: add --cursor {cursor}"));
    }
    Ok(Exit::Done)
}

fn lines(entries: &[AuditEntry]) -> Vec<Line> {
    if entries.is_empty() {
        return vec!["Nobody has frozen, reset or adopted anything through this store.".into()];
    }
    let row = |entry: &AuditEntry| {
        let servers = match entry.server_ids.len() {
            0 => None,
            1..=MOST_LISTED => Some(entry.server_ids.join(", ")),
            number => Some(count(number, "server")),
        };
        vec![
            text::time(entry.at).into(),
            (&entry.by).into(),
            text::word(entry.what).into(),
            or_dash(entry.pool.as_ref()),
            or_dash(servers),
            or_dash(entry.reason.as_ref()),
        ]
    };
    table(&["WHEN", "BY", "WHAT", "POOL", "SERVERS", "REASON"], entries.iter().map(row).collect())
}
