//! `older_than`: whether a server is old enough to be wiped.

use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Serialize};

use crate::cloud::Wipe;
use crate::model::{Stop, step};
use crate::ports::Known;
use crate::run::Context;

/// It is journaled, so that a replay does not judge by a later time.
#[derive(Serialize, Deserialize)]
pub(super) struct Age {
    pub is_due: bool,
    /// For people.
    pub finding: String,
}

pub(super) async fn judge(ctx: &Context, wipe: &impl Wipe, known: &Known, limit: Duration) -> Result<Age, Stop> {
    // Were it skipped as young, the next tick would take the same bad input on to another server.
    if *known == Known::Unsettled {
        return Ok(Age { is_due: true, finding: "an earlier change of this server did not succeed".into() });
    }
    let recorded = ctx.host.last_wipe().await?;
    ctx.read(step!("read-age", "read age"), || async {
        let cutoff = ctx.host.now() - limit;
        let last_wipe = match recorded {
            Some(at) if at > cutoff => recorded,
            _ => recorded.max(wipe.last_wipe(ctx, cutoff).await?),
        };
        Ok(of(last_wipe.or(ctx.server().created_at), cutoff))
    })
    .await
}

fn of(built_at: Option<DateTime<Utc>>, cutoff: DateTime<Utc>) -> Age {
    let text = |time: DateTime<Utc>| time.to_rfc3339_opts(SecondsFormat::Secs, true);
    let (is_due, finding) = match built_at {
        Some(at) if at > cutoff => (false, format!("was built at {}, which is within `older_than`", text(at))),
        Some(_) => (true, format!("the server was last built before {}", text(cutoff))),
        None => (true, "neither the store nor the cloud says when the server was built".to_owned()),
    };
    Age { is_due, finding }
}
