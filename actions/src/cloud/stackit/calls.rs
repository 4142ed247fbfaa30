//! The writes that a recreate is made of. The API has no idempotency keys, so each create has its own way to be found.

use async_trait::async_trait;
use http::Method;
use serde_json::{Value, json};

use super::{Stackit, power, wire};
use crate::cloud::is_uuid;
use crate::model::journal::Replacement;
use crate::model::url_text::segment;
use crate::model::{CloudError, Effect, StepName, Stop, step};
use crate::ports::Reply;
use crate::run::{Context, Once, Pace, Permit, Seen, Sent, Write};

/// A request body without the fields that have no value.
pub(super) fn body(mut fields: Value) -> Option<Value> {
    fields.as_object_mut()?.retain(|_, value| !value.is_null());
    Some(fields)
}

pub(super) fn create_step(key: &str, what: &str) -> StepName {
    step!("create:{key}", "create {what}")
}

/// The step in which [`create`] makes the server of this role.
pub(super) fn create_server_step(role: &str) -> StepName {
    create_step(&format!("{role}-server"), &format!("the {role} server"))
}

pub(super) fn delete_step(role: &str) -> StepName {
    step!("delete:{role}-server", "delete the {role} server")
}

struct Create<'a, F> {
    write: Write,
    find: &'a F,
}

#[async_trait]
impl<F, R> Once for Create<'_, F>
where
    F: Fn() -> R + Send + Sync,
    R: Future<Output = Result<Option<String>, CloudError>> + Send,
{
    type Baseline = ();
    type Accepted = String;

    /// Not even a person's `--resend` makes a second one.
    async fn baseline(&self, _ctx: &Context) -> Result<(), CloudError> {
        (self.find)().await?.map_or(Ok(()), |id| Err(CloudError::Refused(format!("not sent, since {id} exists"))))
    }

    fn write(&self) -> Write {
        self.write.clone()
    }

    fn accepted(&self, reply: &Reply) -> Option<String> {
        serde_json::from_slice::<wire::Reference>(&reply.body).ok().map(|made| made.id).filter(|id| is_uuid(id))
    }

    async fn evidence(&self, (): &()) -> Result<Option<String>, CloudError> {
        (self.find)().await
    }
}

/// Creates `what` at most once, and returns its id. `find` looks for it at the cloud. A refusal means that it is absent.
/// `key` stands for `what` in the ids of steps.
pub(super) async fn create<F, R>(
    ctx: &Permit<'_>,
    key: &str,
    what: &str,
    effect: Effect,
    write: Write,
    find: F,
) -> Result<String, Stop>
where
    F: Fn() -> R + Send + Sync,
    R: Future<Output = Result<Option<String>, CloudError>> + Send,
{
    let absent = match ctx.once(create_step(key, what), effect, &Create { write, find: &find }).await {
        Ok(Sent::Accepted(id)) => return Ok(id),
        Ok(Sent::Vouched) => Stop::Attention(format!("STACKIT does not show {what}, so that call had no effect")),
        Err(Stop::Refused(reason)) => Stop::Refused(format!("could not create {what}: {reason}")),
        Err(stop) => return Err(stop),
    };
    ctx.read(step!("look-for:{key}", "look for {what}"), &find).await?.ok_or(absent)
}

struct Delete<'a, F> {
    cloud: &'a Stackit,
    id: &'a str,
    last_look: F,
}

#[async_trait]
impl<F, R> Once for Delete<'_, F>
where
    F: Fn(wire::Server) -> R + Send + Sync,
    R: Future<Output = Result<(), CloudError>> + Send,
{
    type Baseline = ();
    type Accepted = ();

    async fn baseline(&self, _ctx: &Context) -> Result<(), CloudError> {
        (self.last_look)(self.cloud.server(self.id).await?).await
    }

    fn write(&self) -> Write {
        self.cloud.write(Method::DELETE, &format!("/servers/{}", segment(self.id)), None)
    }

    fn accepted(&self, _reply: &Reply) -> Option<()> {
        Some(())
    }

    async fn evidence(&self, (): &()) -> Result<Option<()>, CloudError> {
        Ok(self.cloud.is_going(self.id).await?.then_some(()))
    }
}

impl Stackit {
    async fn is_going(&self, id: &str) -> Result<bool, CloudError> {
        Ok(self.servers.get(id).await?.is_none_or(|server| server.status.starts_with("DELET")))
    }

    /// Deletes a server if `last_look` agrees, and waits until it is gone.
    pub(super) async fn delete_server<F, R>(
        &self,
        ctx: &Permit<'_>,
        role: &str,
        id: &str,
        last_look: F,
    ) -> Result<(), Stop>
    where
        F: Fn(wire::Server) -> R + Send + Sync,
        R: Future<Output = Result<(), CloudError>> + Send,
    {
        let what = &format!("the {role} server");
        // The intent's own write stores this.
        ctx.journal().advance(Replacement::Begun);
        match ctx.once(delete_step(role), Effect::Wipe, &Delete { cloud: self, id, last_look }).await {
            // Unless this run has sent a delete, a server that is going is someone else's doing.
            Err(Stop::Refused(reason)) => {
                if !ctx.journal().wiped()
                    || !ctx.read(step!("look-for:{role}-server", "look for {what}"), || self.is_going(id)).await?
                {
                    return Err(Stop::Refused(format!("could not delete {what}: {reason}")));
                }
            }
            Ok(Sent::Accepted(())) => ctx.advance(Replacement::Deleted).await?,
            Ok(Sent::Vouched) => {}
            Err(stop) => return Err(stop),
        }
        ctx.wait(step!("wait-deleted:{role}-server", "wait for {what} to go"), |(), due| async move {
            Ok(match self.servers.poll(id, due).await?.filter(|server| server.status != "DELETED") {
                Some(server) => Seen::pending(format!("{what} is {}", server.status), Pace::Easing),
                None => Seen::Done(()),
            })
        })
        .await?;
        ctx.advance(Replacement::Deleted).await
    }

    /// Sets whether a volume is deleted with its server, and reads that back.
    pub(super) async fn set_doomed(
        &self,
        ctx: &Permit<'_>,
        step: StepName,
        (server, volume): (&str, &str),
        doomed: bool,
    ) -> Result<(), Stop> {
        let path = &format!("/servers/{}/volume-attachments/{}", segment(server), segment(volume));
        let write = self.write(Method::PATCH, path, Some(json!({"deleteOnTermination": doomed})));
        ctx.ensure(step, Effect::Minor, write, || async move {
            let attachment: wire::Attachment = self.reader.get(&self.path(path)).await?;
            if attachment.delete_on_termination == doomed {
                return Ok(Some(()));
            }
            // Whoever is deleting the server counts on the volume to stay.
            if doomed {
                power::refuse_foreign_work(&self.server(server).await?)?;
                self.refuse_rival(ctx, server).await?;
            }
            Ok(None)
        })
        .await
    }

    /// A run of another store shows by the volumes that it has made for the server.
    pub(super) async fn refuse_rival(&self, ctx: &Context, server: &str) -> Result<(), CloudError> {
        let (own, description) = (volume_name(ctx, ""), Some(volume_description(server)));
        let is_rival = |volume: &&wire::Volume| {
            let is_own = volume.name.as_ref().is_some_and(|name| name.starts_with(&own));
            volume.description == description && !is_own && !volume.status.starts_with("DELET")
        };
        self.volumes.all().await?.iter().find(is_rival).map_or(Ok(()), |volume| {
            Err(CloudError::Refused(format!(
                "another run has made volume {} to recreate server {server}. It may be this same request from another \
                 machine, so let it finish; if that run has ended, delete the volume",
                volume.id
            )))
        })
    }

    /// The volume of this run for `purpose`. Its name says so, since a label would stay on it as drift.
    pub(super) async fn own_volume(&self, ctx: &Context, purpose: &str) -> Result<Option<String>, CloudError> {
        let name = Some(volume_name(ctx, purpose));
        Ok(self.volumes.all().await?.iter().find(|volume| volume.name == name).map(|volume| volume.id.clone()))
    }

    /// Makes a volume in the zone, size and class of `like`, and waits until it can be used.
    pub(super) async fn create_volume(
        &self,
        ctx: &Permit<'_>,
        purpose: &str,
        like: &wire::Volume,
        source: Value,
    ) -> Result<String, Stop> {
        let fields = json!({
            "name": volume_name(ctx, purpose), "availabilityZone": like.availability_zone, "size": like.size,
            "performanceClass": like.performance_class, "labels": wire::settable(&like.labels), "source": source,
            "description": volume_description(&ctx.server().id),
        });
        let (what, write) = (&format!("the {purpose} volume"), self.write(Method::POST, "/volumes", body(fields)));
        let id =
            &create(ctx, &format!("{purpose}-volume"), what, Effect::Aside, write, || self.own_volume(ctx, purpose))
                .await?;
        let watch = |(), due| async move {
            let status = self.volumes.poll(id, due).await?.map_or("not listed".into(), |volume| volume.status);
            Ok(if status == "AVAILABLE" || status.starts_with("ERROR") {
                Seen::Done(status)
            } else {
                Seen::pending(format!("{what} is {status}"), Pace::Easing)
            })
        };
        let step = step!("wait-created:{purpose}-volume", "wait for {what}");
        match ctx.wait(step.clone(), watch).await?.as_str() {
            "AVAILABLE" => Ok(id.clone()),
            status => Err(ctx.fail(&step, format!("{what} {id} ended as {status}"))),
        }
    }

    /// STACKIT refuses this while the volume is in use, and a repeat finds nothing to delete.
    pub(super) async fn delete_volume(&self, ctx: &Permit<'_>, id: &str) -> Result<(), Stop> {
        let write = self.write(Method::DELETE, &format!("/volumes/{}", segment(id)), None);
        ctx.ensure(step!("delete-volume:{id}", "delete volume {id}"), Effect::Aside, write, || async move {
            Ok(self.volumes.get(id).await?.is_none_or(|volume| volume.status.starts_with("DELET")).then_some(()))
        })
        .await
    }
}

fn volume_name(ctx: &Context, purpose: &str) -> String {
    format!("rekindle-{}-{purpose}", ctx.host.run_id())
}

fn volume_description(server: &str) -> String {
    format!("Made by rekindle to recreate server {server}")
}

/// For a step that the run goes on without. `Some` says why it failed.
pub(super) fn failure_of(result: Result<(), Stop>) -> Result<Option<String>, Stop> {
    match result {
        Ok(()) => Ok(None),
        Err(Stop::Refused(reason) | Stop::Failed(reason) | Stop::Attention(reason)) => Ok(Some(reason)),
        Err(stop) => Err(stop),
    }
}

/// For tidying up, whose failure must not hide how the run went. `left` says what stays undone. False if it failed.
pub(super) fn or_warn(ctx: &Context, result: Result<(), Stop>, left: &str) -> Result<bool, Stop> {
    Ok(failure_of(result)?.inspect(|reason| ctx.warn(format!("{left}: {reason}"))).is_none())
}
