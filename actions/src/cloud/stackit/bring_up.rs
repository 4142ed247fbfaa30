//! Steps 6 to 8 of a recreate: make a server around the NICs and volumes that the old one left.
//! The same steps make the new server and, if that fails, bring the old one back.

use std::net::Ipv6Addr;
use std::time::Duration;

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::calls::{create_server_step, or_warn};
use super::capture::Plan;
use super::fallback::{self, Creation, Try};
use super::{RUN_LABEL, Stackit, gone, wire};
use crate::model::journal::{NEW_SERVER_ID, Replacement};
use crate::model::url_text::segment;
use crate::model::{CloudError, Effect, Power, Server, Stop, step};
use crate::run::{Due, Pace, Permit, Seen};

const IMPORT_BLOCK: &str = "import_block";
/// How long addresses and volumes may take to show on a server that runs.
const SHOWS_WITHIN: Duration = Duration::from_secs(60);

/// One try at making the server. It holds user data, so it has no `Debug`.
#[derive(Clone, Copy)]
pub(super) struct Successor<'a> {
    pub cloud: &'a Stackit,
    pub ctx: &'a Permit<'a>,
    pub plan: &'a Plan,
    /// Tells the tries apart, in step names and in the run's label.
    pub role: &'static str,
    /// Exactly one of these two is set.
    pub boot_volume: Option<&'a str>,
    pub image: Option<&'a str>,
    /// Base64.
    pub user_data: Option<&'a str>,
    pub config_drive: bool,
    /// Nothing comes after it, so it does without whatever STACKIT refuses.
    pub is_last_resort: bool,
}

/// A server that runs.
pub(super) struct Made {
    pub id: String,
    /// In the order of the plan's.
    nics: Vec<String>,
    /// Each completes "without …".
    pub left_out: Vec<String>,
}

impl Successor<'_> {
    pub(super) fn what(&self) -> String {
        format!("the {} server", self.role)
    }

    fn label(&self) -> String {
        format!("{}-{}", self.ctx.host.run_id(), self.role)
    }

    /// A refusal or a failure means that no server runs, though one may be left in `ERROR`.
    pub(super) async fn create(&self) -> Result<Made, Stop> {
        let (Self { cloud, ctx, role, .. }, what) = (*self, &self.what());
        let mut nics = Vec::new();
        for (nic, id) in self.plan.nics.iter().zip(self.wait_for_release().await?) {
            nics.push(match id {
                Some(id) => id,
                None => self.remake(nic).await?,
            });
        }
        let whole = Try::whole(self.fields(&nics));
        let tries = if self.is_last_resort { fallback::for_server(self.plan, &whole) } else { vec![whole] };
        let creation = Creation { key: &format!("{role}-server"), what, path: "/servers", effect: Effect::Disrupt };
        let (id, left_out) = cloud.create_first(ctx, creation, &tries, || self.find()).await?;
        if !left_out.is_empty() {
            ctx.warn(format!("STACKIT took server {id} only without {}", left_out.join(" and ")));
        }
        ctx.remember(step!("follow:{role}-server", "follow {what}"), self.follow(&id)).await?;
        let watch = |(), due| {
            let id = &id;
            async move {
                Ok(match cloud.servers.poll(id, due).await? {
                    Some(now) if now.has_failed() => Seen::Done(Some(ctx.redact(&now.failure()))),
                    Some(now) if now.power() == Power::On => Seen::Done(None),
                    Some(now) => Seen::pending(format!("{what} is {}", now.status), Pace::Easing),
                    None => Seen::pending(format!("{what} is not listed"), Pace::Easing),
                })
            }
        };
        let step = step!("wait-created:{role}-server", "wait for {what}");
        if let Some(failure) = ctx.wait(step.clone(), watch).await? {
            return Err(ctx.fail(&step, failure));
        }
        ctx.advance(Replacement::Running).await?;
        Ok(Made { id, nics, left_out })
    }

    /// Returns the id of each NIC that outlived its server.
    async fn wait_for_release(&self) -> Result<Vec<Option<String>>, Stop> {
        let (ctx, role) = (self.ctx, self.role);
        let step = step!("wait-release:{role}-server", "wait for the volumes and NICs of the {role} server");
        // A replay skips the wait, but a failed server that a person has just removed may still hold them.
        if ctx.has_begun(&step) && ctx.is_unsent(&create_server_step(role)) {
            let (began, limit) = (Instant::now(), SHOWS_WITHIN.min(ctx.timeout()));
            while began.elapsed() < limit
                && matches!(self.find().await, Ok(None))
                && matches!(self.release(Due(Instant::now())).await, Ok(Seen::Pending { .. }))
            {
                sleep(Duration::from_secs(1)).await;
            }
        }
        ctx.wait(step, |(), due| self.release(due)).await
    }

    async fn release(&self, due: Due) -> Result<Seen<(), Vec<Option<String>>>, CloudError> {
        let ids: Vec<_> = self.plan.volumes.data.iter().map(String::as_str).chain(self.boot_volume).collect();
        let volumes = try_join_all(ids.iter().map(|id| self.cloud.volumes.poll(id, due)));
        let nics = try_join_all(self.plan.nics.iter().map(|nic| self.cloud.nics.poll(&nic.id, due)));
        let (volumes, nics) = futures::try_join!(volumes, nics)?;
        for (id, volume) in ids.into_iter().zip(volumes) {
            let status = volume.ok_or_else(|| gone("volume", id))?.status;
            if status != "AVAILABLE" {
                return Ok(Seen::pending(format!("volume {id} is {status}"), Pace::Easing));
            }
        }
        let mut free = Vec::new();
        for (then, now) in self.plan.nics.iter().zip(nics) {
            let now = if now.is_some() { now } else { self.twin_of(then).await? };
            if let Some(wire::Nic { id, device: Some(holder), .. }) = &now {
                return Ok(Seen::pending(format!("NIC {id} is held by server {holder}"), Pace::Easing));
            }
            free.push(now.map(|nic| nic.id));
        }
        Ok(Seen::Done(free))
    }

    /// `securityGroups` is left out: each NIC has its own.
    fn fields(&self, nics: &[String]) -> Value {
        let Plan { server, zone, volumes, .. } = self.plan;
        let mut labels = wire::settable(&server.labels);
        labels.insert(RUN_LABEL.into(), self.label());
        json!({
            "name": server.name, "machineType": server.machine_type, "availabilityZone": zone,
            "bootVolume": self.boot_volume.map(|id| json!({"source": {"type": "volume", "id": id}})),
            "imageId": self.image, "userData": self.user_data, "configDrive": self.config_drive,
            "networking": {"nicIds": nics}, "volumes": Some(&volumes.data).filter(|data| !data.is_empty()),
            "keypairName": server.keypair_name, "affinityGroup": server.affinity_group,
            "serviceAccountMails": Some(&server.service_account_mails).filter(|mails| !mails.is_empty()),
            "agent": server.agent.provisioned.map(|provisioned| json!({"provisioned": provisioned})),
            "metadata": Some(&server.metadata).filter(|metadata| !metadata.is_empty()), "labels": labels,
        })
    }

    /// By the run's label or, once that has been removed, by the id that the run reported.
    async fn find(&self) -> Result<Option<String>, CloudError> {
        let (label, reported) = (self.label(), self.ctx.journal().new_server_id());
        let is_ours = |server: &&wire::Server| {
            let marked = server.labels.get(RUN_LABEL) == Some(&label);
            server.status != "DELETED" && (marked || reported.as_ref().is_some_and(|id| *id == server.id))
        };
        Ok(self.cloud.servers.all().await?.iter().find(is_ours).map(|server| server.id.clone()))
    }

    async fn follow(&self, id: &str) -> Result<(), Stop> {
        self.ctx.host.moved(&Server { id: id.to_owned(), ..self.ctx.server().clone() }).await?;
        let Stackit { project_id, region, .. } = self.cloud;
        let name = terraform_name(&self.plan.server.name);
        let block = format!("import {{\n  to = stackit_server.{name}\n  id = \"{project_id},{region},{id}\"\n}}");
        self.ctx.output(NEW_SERVER_ID, id);
        self.ctx.output(IMPORT_BLOCK, block);
        Ok(())
    }

    /// Deletes the server that a failed create left, since it may hold the NICs and volumes.
    pub(super) async fn clear_away(&self) -> Result<(), Stop> {
        let Some(id) = self.ctx.read(step!("find-failed-server", "find the failed server"), || self.find()).await?
        else {
            return Ok(());
        };
        let last_look = |now: wire::Server| async move {
            if !now.has_failed() {
                return Err(CloudError::Refused(format!("server {} is now {}", now.id, now.status)));
            }
            let path = self.cloud.path(&format!("/servers/{}/volume-attachments", segment(&now.id)));
            let attached = self.cloud.reader.find::<wire::List<wire::Attachment>>(&path).await?;
            let data =
                attached.into_iter().flat_map(|list| list.items).filter(|it| Some(&*it.volume_id) != self.boot_volume);
            match data.into_iter().find(|attachment| attachment.delete_on_termination) {
                Some(doomed) => Err(CloudError::Refused(format!("volume {} would go with it", doomed.volume_id))),
                None => Ok(()),
            }
        };
        self.cloud.delete_server(self.ctx, "failed", &id, last_look).await?;
        let mut journal = self.ctx.journal();
        if journal.new_server_id() == Some(id) {
            journal.output.retain(|name, _| name != NEW_SERVER_ID && name != IMPORT_BLOCK);
        }
        Ok(())
    }

    /// Binds the public IPs, removes the run's label and restores the flags. Returns the server as it then is.
    pub(super) async fn complete(&self, made: &Made) -> Result<wire::Server, Stop> {
        let (Self { cloud, ctx, plan, .. }, id) = (*self, &made.id);
        for (then, now) in plan.nics.iter().zip(&made.nics) {
            for ip in plan.public_ips.iter().filter(|ip| ip.network_interface.as_ref() == Some(&then.id)) {
                match self.bind(ip, now).await {
                    Err(Stop::Refused(reason)) => ctx.warn(format!("{} could not be bound again: {reason}", ip.ip)),
                    bound => bound?,
                }
            }
        }
        let write = cloud.write(
            Method::PATCH,
            &format!("/servers/{}", segment(id)),
            Some(json!({"labels": {RUN_LABEL: null}})),
        );
        let unmarked = || async { Ok((!cloud.server(id).await?.labels.contains_key(RUN_LABEL)).then_some(())) };
        let removed =
            ctx.ensure(step!("remove-run-label", "remove the run's label"), Effect::Minor, write, unmarked).await;
        or_warn(ctx, removed, &format!("remove the label {RUN_LABEL} from server {id} yourself"))?;

        let step = step!("wait-attachments", "wait for its addresses and volumes");
        let (began, limit) = (ctx.wait_began(&step), SHOWS_WITHIN.min(ctx.timeout() / 2));
        let watch = |(), due| async move {
            let now = cloud.servers.poll(id, due).await?.ok_or_else(|| gone("server", id))?;
            Ok(match ctx.server().differences(&self.comparable(&now)).first() {
                Some(difference) if began.elapsed() < limit => Seen::pending(format!("its {difference}"), Pace::Easing),
                _ => Seen::Done(now),
            })
        };
        let after = ctx.wait_within(step.clone(), ctx.timeout(), None, watch).await?;
        if let Some(difference) = ctx.server().differences(&self.comparable(&after)).first() {
            // The rest is still put in place, and the caller decides how the run ends.
            ctx.fail(&step, format!("its {difference}"));
        }
        let present = plan.volumes.doomed.iter().map(String::as_str);
        let doomed =
            present.filter_map(|id| if Some(id) == plan.server.boot_volume_id() { self.boot_volume } else { Some(id) });
        cloud.restore_doomed(ctx, doomed.collect(), id).await?;
        Ok(after)
    }

    async fn bind(&self, ip: &wire::PublicIp, nic: &str) -> Result<(), Stop> {
        let path = format!("/public-ips/{}", segment(&ip.id));
        let write = self.cloud.write(Method::PATCH, &path, Some(json!({"networkInterface": nic})));
        let look = || async {
            match self.cloud.public_ips.get(&ip.id).await?.ok_or_else(|| gone("public IP", &ip.ip))?.network_interface {
                Some(other) if other != nic && Some(&other) != ip.network_interface.as_ref() => {
                    Err(CloudError::Refused(format!("someone has bound it to NIC {other}")))
                }
                bound => Ok(bound.filter(|bound| bound == nic).map(drop)),
            }
        };
        let address = &ip.ip;
        self.ctx.ensure(step!("bind:{address}", "bind {address}"), Effect::Minor, write, look).await
    }

    /// A reading of `now` in which the run's label, STACKIT's own and an accepted loss are no difference.
    pub(super) fn comparable(&self, now: &wire::Server) -> Server {
        let before = self.ctx.server();
        let mut reading = Server { labels: wire::settable(&now.labels), ..now.reading() };
        reading.labels.remove(RUN_LABEL);
        reading.labels.extend(before.labels.clone().into_iter().filter(|(key, _)| wire::is_reserved(key)));
        if self.plan.accepted.ipv6_loss {
            let is_ipv6 = |address: &String| address.parse::<Ipv6Addr>().is_ok();
            reading.addresses.retain(|address| !is_ipv6(address));
            // A NIC that had no other address was given one.
            if self.plan.nics.iter().any(|nic| nic.ipv4.is_none()) {
                reading.addresses.retain(|address| before.addresses.contains(address));
            }
            reading.addresses.extend(before.addresses.iter().filter(|address| is_ipv6(address)).cloned());
        }
        reading
    }
}

/// Only a guess at the resource's name, but a valid one.
fn terraform_name(server: &str) -> String {
    let name = server.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("_{name}") }
}
