//! Snapshots. None names its instance, so a run finds its own by a description that no other has.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use serde_json::json;

use super::wire::{One, Snapshot};
use super::{Vultr, list};
use crate::cloud::snapshot::{self, Snapshots};
use crate::cloud::{Cadence, Merged, Reader};
use crate::model::url_text::segment;
use crate::model::{CloudError, Effect, Stop, step};
use crate::ports::Reply;
use crate::run::{Context, Once, Pace, Permit, Seen, Sent, Write};

pub(super) fn merged(reader: &Reader) -> Merged<String, Snapshot> {
    let cadence = Cadence { least: |_| Duration::from_millis(500), fleet: |_| None };
    Merged::with_fallback(reader, cadence, read_list, read)
}

async fn read_list(reader: Reader, ids: Vec<String>) -> Result<HashMap<String, Snapshot>, CloudError> {
    let found: Vec<Snapshot> = if ids.len() > 1 { list(&reader, "/snapshots", &[]).await? } else { Vec::new() };
    Ok(found.into_iter().map(|snapshot| (snapshot.id.clone(), snapshot)).collect())
}

async fn read(reader: Reader, id: String) -> Result<Option<Snapshot>, CloudError> {
    Ok(reader.find::<One<Snapshot>>(&format!("/snapshots/{}", segment(&id))).await?.map(|one| one.item))
}

struct Take<'a> {
    cloud: &'a Vultr,
    server_id: &'a str,
    description: String,
}

#[async_trait]
impl Once for Take<'_> {
    type Baseline = ();
    /// The snapshot's id.
    type Accepted = String;

    async fn baseline(&self, ctx: &Context) -> Result<(), CloudError> {
        self.cloud.unlocked(ctx, true).await.map(drop)
    }

    fn write(&self) -> Write {
        let body = json!({"instance_id": self.server_id, "description": self.description});
        Write::new(Method::POST, "/snapshots", Some(body))
    }

    fn accepted(&self, reply: &Reply) -> Option<String> {
        serde_json::from_slice::<One<Snapshot>>(&reply.body).ok().map(|one| one.item.id)
    }

    async fn evidence(&self, (): &()) -> Result<Option<String>, CloudError> {
        let found: Vec<Snapshot> =
            list(&self.cloud.reader, "/snapshots", &[("description", &self.description)]).await?;
        Ok(found.into_iter().find(|found| found.description.as_ref() == Some(&self.description)).map(|found| found.id))
    }
}

#[async_trait]
impl Snapshots for Vultr {
    async fn snapshot(&self, ctx: &Permit<'_>) -> Result<(), Stop> {
        let take =
            Take { cloud: self, server_id: &ctx.server().id, description: snapshot::name(ctx).await?.description };
        let id = match ctx.once(snapshot::take_step(), Effect::Aside, &take).await? {
            Sent::Accepted(id) => Some(id),
            Sent::Vouched => ctx.read(step!("find-snapshot", "find the snapshot"), || take.evidence(&())).await?,
        };
        let id = &id.ok_or_else(|| snapshot::missing(ctx, "is not at Vultr"))?;
        ctx.output(snapshot::OUTPUT, id.as_str());
        let status = ctx.wait(snapshot::wait_step(), |(), due| async move {
            Ok(match self.snapshots.poll(id.clone(), due).await?.map(|snapshot| snapshot.status) {
                Some(status) if status == "pending" => Seen::pending(format!("snapshot {id} is pending"), Pace::Easing),
                status => Seen::Done(status.unwrap_or_else(|| "gone".into())),
            })
        });
        snapshot::conclude(ctx, id, &status.await?, "complete")
    }
}
