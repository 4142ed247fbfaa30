//! The three ways to wipe a server: reinstall, restore, and the PATCH that also updates user data.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::json;

use super::catalog::{self, APPLICATIONS};
use super::{CLOUD, Kind, body, error, not_found, operations, servers, uuid};
use crate::job::Job;
use crate::wire::{Answer, Call, Reply, is_hostname};
use crate::world::World;
use crate::{EffectKind, SameOs};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Update {
    os_id: Option<u64>,
    app_id: Option<u64>,
    image_id: Option<String>,
    user_data: Option<String>,
    label: Option<String>,
    tags: Option<Vec<String>>,
    user_scheme: Option<String>,
    mdisk_mode: Option<String>,
    ipxe_chain_url: Option<String>,
    /// The vendor's Go client always sends this, as null.
    #[serde(rename = "ddos_protection")]
    _ddos_protection: Option<bool>,
}

impl Update {
    /// What the PATCH asks to install, if anything.
    fn image(&self) -> Answer<Option<String>> {
        let application = |id, image_id: &str| {
            let named =
                APPLICATIONS.iter().find(|app| app.image_id == image_id && (app.id == id || !image_id.is_empty()));
            named.map(|application| application.name.into())
        };
        let image = match (self.os_id, self.app_id, self.image_id.as_deref()) {
            (None, None, None) => return Ok(None),
            (Some(id), None, None) => catalog::is_installable(id).then(|| id.to_string()),
            (None, Some(id), None) => application(id, ""),
            (None, None, Some(image_id)) => application(0, image_id),
            _ => return Err(error(400, "Only one of os_id, app_id and image_id may be given.")),
        };
        image.map(Some).ok_or_else(|| error(400, "Invalid os_id, app_id or image_id."))
    }

    fn check(&self, kind: Kind) -> Answer<()> {
        let valid = self.user_scheme.as_deref().is_none_or(|scheme| ["root", "limited"].contains(&scheme))
            && self.mdisk_mode.as_deref().is_none_or(|mode| ["raid1", "jbod", "none"].contains(&mode))
            && (kind == Kind::BareMetal || self.mdisk_mode.is_none() && self.ipxe_chain_url.is_none());
        if valid { Ok(()) } else { Err(error(400, "Invalid user_scheme, mdisk_mode or ipxe_chain_url.")) }
    }
}

pub fn update(world: &mut World, call: &Call, kind: Kind, id: &str) -> Answer {
    let (machine, options) = (servers::idle(world, kind, id)?, world.options.vultr.clone());
    let update: Update = body(call)?;
    update.check(kind)?;
    let image = match (update.image()?, options.same_os_patch) {
        (Some(image), SameOs::Refused) if image == machine.image => {
            return Err(error(400, "This OS is already installed."));
        }
        (Some(image), SameOs::Ignored) if image == machine.image => None,
        (image, _) => image,
    };
    let user_data = update.user_data.map(|data| BASE64_STANDARD.decode(data)).transpose();
    let user_data = user_data.map_err(|_| error(400, "user_data must be base64."))?;
    let mut user_data = user_data.filter(|data| options.empty_user_data_clears || !data.is_empty());

    world.change(id, |server| {
        server.name = update.label.unwrap_or_else(|| server.name.clone());
        server.tags = update.tags.unwrap_or_else(|| server.tags.clone());
        server.raid = update.mdisk_mode.or(server.raid.take());
        server.ipxe_url = update.ipxe_chain_url.or(server.ipxe_url.take());
    });
    if let Some(data) = user_data.take_if(|_| image.is_some() && options.combined_patch_uses_new_data) {
        store_user_data(world, id, data, Duration::ZERO);
    }
    let job =
        image.map(|image| Job::wipe("os_change", image, options.reinstall_powers_on || world.machines[id].broken));
    let work = job.map(|job| world.begin(CLOUD, id, job, |_, _| ()));
    if let Some(data) = user_data {
        store_user_data(world, id, data, options.user_data_lag);
    }

    let mut reply = servers::wrapped(world, kind, id)?;
    if kind == Kind::BareMetal {
        // The documented reply reads `pending` even when only the label changed.
        reply["bare_metal"]["status"] = "pending".into();
    } else if let Some(work) = work.filter(|_| options.job_ids) {
        let job_id = uuid(3, work.effect as u64);
        reply["job_ids"] = json!([job_id]);
        world.vultr.jobs.insert(job_id, (id.into(), work));
    }
    Ok(Reply::json(202, reply))
}

fn store_user_data(world: &mut World, id: &str, data: Vec<u8>, lag: Duration) {
    world.record(CLOUD, id, EffectKind::UserData, "user_data").user_data = Some(String::from_utf8_lossy(&data).into());
    let id = id.to_owned();
    let store = move |world: &mut World| world.change(&id, |server| server.store_user_data(data));
    if lag.is_zero() { store(world) } else { world.after(lag, store) }
}

pub fn reinstall(world: &mut World, call: &Call, kind: Kind, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Reinstall {
        hostname: Option<String>,
    }

    let machine = servers::idle(world, kind, id)?;
    let job = Job::wipe("reinstall", machine.image.clone(), world.options.vultr.reinstall_powers_on || machine.broken);
    if let Some(hostname) = body::<Reinstall>(call)?.hostname {
        if !is_hostname(&hostname) {
            return Err(error(400, "Invalid hostname."));
        }
        world.change(id, |server| server.hostname = hostname);
    }
    world.begin(CLOUD, id, job, |_, _| ());
    let mut reply = servers::wrapped(world, kind, id)?;
    if kind == Kind::BareMetal {
        reply["bare_metal"]["status"] = "pending".into();
    }
    Ok(Reply::json(202, reply))
}

pub fn restore(world: &mut World, call: &Call, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Restore {
        snapshot_id: String,
    }

    servers::idle(world, Kind::Instance, id)?;
    let Restore { snapshot_id } = body(call)?;
    if operations::find_snapshot(world, &snapshot_id)?.status(world) != "complete" {
        return Err(error(400, "The snapshot is not complete."));
    }
    let status = json!({"restore_type": "snapshot_id", "restore_id": snapshot_id, "status": "inprogress"});
    world.begin(CLOUD, id, Job::wipe("restore", snapshot_id, true), |_, _| ());
    Ok(Reply::json(202, json!({"status": status})))
}

pub fn job(world: &World, id: &str) -> Answer {
    let (server, work) = world.vultr.jobs.get(id).ok_or_else(not_found)?;
    let state = if world.now < work.ends {
        "processing"
    } else {
        world.show_end(work.effect);
        if work.fails { "failed" } else { "success" }
    };
    let time = |at| world.clock.date(at).naive_utc().to_string()[.."2025-05-05 14:54:34".len()].to_owned();
    let job = json!({
        "id": id, "vps_id": server, "type": "UPGRADE", "state": state, "info": "",
        "added_at": time(work.started), "updated_at": time(work.ends.min(world.now)),
    });
    Ok(Reply::json(200, if world.options.vultr.job_wrapped { json!({"job": job}) } else { job }))
}
