//! Snapshots. An action does not say who started it, so a run knows its own image by a label that no other has.

use async_trait::async_trait;
use serde_json::json;

use super::command::Command;
use super::history::SNAPSHOT;
use super::wire::Snapshot;
use super::{Hetzner, list};
use crate::cloud::snapshot::{self, Snapshots};
use crate::model::{Effect, Stop};
use crate::run::{Due, Pace, Permit, Seen};

const LABEL: &str = "rekindle-snapshot";

#[async_trait]
impl Snapshots for Hetzner {
    async fn snapshot(&self, ctx: &Permit<'_>) -> Result<(), Stop> {
        let name = &snapshot::name(ctx).await?;
        let body = json!({"type": "snapshot", "description": name.description, "labels": {LABEL: name.label}});
        let command = Command::new(snapshot::take_step(), SNAPSHOT, SNAPSHOT, Effect::Aside);
        self.perform(ctx, Command { body: Some(body), ..command }).await?;

        let selector = &format!("{LABEL}={}", name.label);
        let watch = |(), due: Due| async move {
            due.arrive().await;
            let filters = [("type", "snapshot"), ("label_selector", selector.as_str())];
            let images = list::<Snapshot>(&self.reader, "/images", &filters, |_| false).await?;
            Ok(match images.into_iter().find(|image| image.labels.get(LABEL) == Some(&name.label)) {
                Some(image) if image.status == "creating" => {
                    Seen::pending(format!("snapshot {} is being created", image.id), Pace::Easing)
                }
                image => Seen::Done(image.map(|image| (image.id.to_string(), image.status))),
            })
        };
        let found = ctx.wait_within(snapshot::wait_step(), ctx.timeout(), None, watch).await?;
        let (id, status) = found.ok_or_else(|| snapshot::missing(ctx, "is not at Hetzner"))?;
        ctx.output(snapshot::OUTPUT, id.as_str());
        snapshot::conclude(ctx, &id, &status, "available")
    }
}
