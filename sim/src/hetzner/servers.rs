//! Reading and renaming servers.

use serde::Deserialize;
use serde_json::{Value, json};

use super::selector::{self, Labels, Selector};
use super::{CLOUD, LONG_AGO, body, catalog, error, list, networks, not_found, number};
use crate::wire::{Answer, Call, Reply};
use crate::world::{Machine, World};
use crate::{Architecture, EffectKind};

pub fn find<'a>(world: &'a World, id: &str) -> Answer<&'a Machine> {
    world.machine(CLOUD, id).ok_or_else(|| not_found("server"))
}

pub fn get(world: &World, id: &str) -> Answer {
    Ok(Reply::json(200, json!({"server": render(world, find(world, id)?)})))
}

pub fn list(world: &World, call: &Call) -> Answer {
    let selector = Selector::of(call)?;
    let name = call.parameter("name").filter(|name| !name.is_empty());
    let mut fleet = world.fleet(CLOUD);
    fleet.retain(|machine| {
        name.is_none_or(|name| name == machine.name)
            && selector.matches(&machine.labels)
            && call.admits("status", status(world, machine))
    });
    list::sort(call, &mut fleet, &["id", "name", "created"], |machine, field| match field {
        "name" => (0, &machine.name),
        "created" => (machine.serial.into(), ""),
        _ => (number(&machine.id).into(), ""),
    })?;
    list::paged(call, "servers", &fleet, |machine| render(world, machine))
}

pub fn update(world: &mut World, call: &Call, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Update {
        name: Option<String>,
        labels: Option<Labels>,
    }

    find(world, id)?;
    let Update { name, labels } = body(call)?;
    labels.iter().try_for_each(selector::check)?;
    if world.fleet(CLOUD).iter().any(|other| other.id != id && Some(&other.name) == name.as_ref()) {
        return Err(error(409, "uniqueness_error", "server name is already used"));
    }
    world.change(id, |server| {
        server.name = name.unwrap_or_else(|| server.name.clone());
        server.labels = labels.unwrap_or_else(|| server.labels.clone());
    });
    world.record(CLOUD, id, EffectKind::Other, "update_server");
    get(world, id)
}

fn status<'a>(world: &World, machine: &'a Machine) -> &'a str {
    let lagging = machine.last_work.filter(|work| world.now < work.ends + world.options.hetzner.status_lag);
    let work = world.visible_work(machine).map(|(work, _)| work).or(lagging);
    match (&machine.status, work.map(|work| work.kind)) {
        (Some(status), _) => status,
        (_, Some(EffectKind::Wipe)) => "rebuilding",
        (_, Some(EffectKind::PowerOn)) => "starting",
        (_, Some(EffectKind::PowerOff)) => "stopping",
        _ if machine.running => "running",
        _ => "off",
    }
}

fn render(world: &World, machine: &Machine) -> Value {
    let id = number(&machine.id);
    let image = catalog::find_image(world, &machine.image, machine.architecture);
    let ipv4 =
        |ip| json!({"id": id + 10_000_000, "ip": ip, "blocked": false, "dns_ptr": format!("static.{id}.example")});
    let ipv6 = |network| json!({"id": id + 20_000_000, "ip": format!("{network}/64"), "blocked": false, "dns_ptr": []});
    let mut server = json!({
        "id": id,
        "name": machine.name,
        "status": status(world, machine),
        "locked": machine.work.is_some(),
        "created": LONG_AGO,
        "labels": machine.labels,
        "protection": {"delete": machine.protected, "rebuild": machine.protected},
        "primary_disk_size": machine.disk_gb,
        "volumes": machine.volumes.iter().map(|volume| number(volume)).collect::<Value>(),
        "load_balancers": [],
        "placement_group": null,
        "rescue_enabled": false,
        "backup_window": null,
        "included_traffic": 21_990_232_555_520_u64,
        "ingoing_traffic": 0,
        "outgoing_traffic": 0,
        "location": {
            "id": 1, "name": "fsn1", "description": "Falkenstein DC Park 1", "city": "Falkenstein", "country": "DE",
            "latitude": 50.47612, "longitude": 12.370071, "network_zone": "eu-central",
        },
    });
    server["image"] = image.map(|image| catalog::render_image(world, image)).into();
    server["iso"] = machine.iso.as_deref().and_then(catalog::find_iso).map(catalog::render_iso).into();
    server["server_type"] = server_type(machine);
    server["private_net"] = networks::render_attachments(machine);
    server["public_net"] = json!({
        "ipv4": machine.public_ipv4().map(ipv4),
        "ipv6": machine.ipv6_network().map(ipv6),
        "floating_ips": [],
        "firewalls": [],
    });
    server
}

fn server_type(machine: &Machine) -> Value {
    let (id, name) = if machine.architecture == Architecture::Arm { (45, "cax11") } else { (114, "cx23") };
    json!({
        "id": id, "name": name, "description": name.to_uppercase(), "architecture": machine.architecture,
        "cores": 2, "cpu_type": "shared", "memory": 4, "disk": machine.disk_gb, "storage_type": "local",
        "deprecated": false, "deprecation": null, "prices": [],
        "locations": [{"id": 1, "name": "fsn1", "deprecation": null, "available": true, "recommended": true}],
    })
}
