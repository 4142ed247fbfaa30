//! Reading, renaming, locking and powering servers.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    CLOUD, Latitude, as_plain_json, attributes, catalog, document, invalid, not_found, paged, reply, resource,
};
use crate::EffectKind::{Other, PowerOff, PowerOn, Reboot, Wipe};
use crate::cloud::Api;
use crate::job::Job;
use crate::time::LONG_AGO;
use crate::wire::{Answer, Call, is_hostname};
use crate::world::{Machine, World};

pub fn find<'a>(world: &'a World, id: &str) -> Answer<&'a Machine> {
    world.machine(CLOUD, id).ok_or_else(not_found)
}

/// Refuses a server that its owner has locked, or that is being deployed.
pub fn writable<'a>(world: &'a World, id: &str) -> Answer<&'a Machine> {
    let machine = find(world, id)?;
    if machine.protected {
        let detail = "Server is locked and cannot be updated or deleted";
        let error = json!({"code": null, "status": "locked", "title": "Locked Server", "detail": detail, "meta": {}});
        return Err(as_plain_json(reply(world.options.latitude.locked_status, json!({"errors": [error]}))));
    }
    if machine.work.is_some_and(|work| matches!(work.kind, Wipe | Other)) {
        return Err(Latitude.locked(world));
    }
    Ok(machine)
}

pub fn check_hostname(hostname: Option<&str>) -> Answer<()> {
    match hostname {
        Some(name) if name.len() > 32 || !is_hostname(name) => Err(invalid("hostname is not valid")),
        _ => Ok(()),
    }
}

pub fn get(world: &World, call: &Call, id: &str) -> Answer {
    Ok(document(200, render(world, call, find(world, id)?)))
}

pub fn list(world: &World, call: &Call) -> Answer {
    let filter = |name, passes: &dyn Fn(&str) -> bool| call.parameter(name).is_none_or(passes);
    let exact = world.options.latitude.hostname_filter_exact;
    let mut fleet = world.fleet(CLOUD);
    fleet.retain(|machine| {
        let name = machine.name.as_str();
        let has_tag = |id: &str| machine.tags.iter().any(|tag| catalog::tag_id(tag) == id);
        filter("filter[project]", &catalog::is_project)
            && filter("filter[id]", &|ids| ids.split(',').any(|id| id == machine.id))
            && filter("filter[tags]", &|ids| ids.split(',').all(has_tag))
            && filter("filter[hostname]", &|text| if exact { name == text } else { name.contains(text) })
            && filter("filter[hostname][prefix]", &|text| name.starts_with(text))
            && filter("filter[hostname][suffix]", &|text| name.ends_with(text))
            && filter("filter[hostname][match]", &|text| name.contains(text))
            && filter("filter[plan]", &|plan| plan.replace('-', ".") == catalog::plan_name(machine))
            && filter("filter[label]", &|text| text == label(machine))
            && call.admits("filter[hostname][eql]", name)
            && call.admits("filter[region]", "FRA")
            && call.admits("filter[status]", status(world, machine))
    });
    let order = call.parameter("sort").unwrap_or("created_at");
    match order.trim_start_matches('-') {
        "hostname" => fleet.sort_by_key(|machine| &machine.name),
        "operating_system" => fleet.sort_by_key(|machine| &machine.image),
        "created_at" | "location" => {}
        _ => return Err(invalid("not a sortable field")),
    }
    if order.starts_with('-') {
        fleet.reverse();
    }
    paged(world, call, &fleet, |machine| render(world, call, machine))
}

pub fn update(world: &mut World, call: &Call, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Update {
        hostname: Option<String>,
        tags: Option<Vec<String>>,
    }

    writable(world, id)?;
    let Update { hostname, tags } = attributes(call, "servers")?;
    check_hostname(hostname.as_deref())?;
    let known = catalog::tag_names(world);
    let name_of = |id: &String| known.iter().find(|name| catalog::tag_id(name) == *id).map(|name| (*name).clone());
    let tags = tags.map(|ids| ids.iter().map(name_of).collect::<Option<_>>().ok_or_else(not_found)).transpose()?;
    world.change(id, |server| {
        server.name = hostname.unwrap_or_else(|| server.name.clone());
        server.tags = tags.unwrap_or_else(|| server.tags.clone());
    });
    world.record(CLOUD, id, Other, "update_server");
    get(world, call, id)
}

pub fn lock(world: &mut World, id: &str, locked: bool) -> Answer {
    find(world, id)?;
    let action = if locked { "servers.lock" } else { "servers.unlock" };
    world.change(id, |server| server.protected = locked);
    world.record(CLOUD, id, Other, action);
    catalog::log(world, action, id);
    let server = resource("servers", id, core_attributes(world, find(world, id)?));
    Ok(as_plain_json(reply(200, json!({"data": server}))))
}

pub fn power(world: &mut World, call: &Call, id: &str) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Power {
        action: String,
    }

    writable(world, id)?;
    let (job, status) = match attributes::<Power>(call, "actions")?.action.as_str() {
        "power_on" => (Job::new(PowerOn, "power_on"), "Powering on device"),
        "power_off" => (Job::new(PowerOff, "power_off"), "Powering off device"),
        "reboot" => (Job::new(Reboot, "reboot"), "Rebooting device"),
        _ => return Err(invalid("action must be power_on, power_off or reboot")),
    };
    let work = world.begin(CLOUD, id, job, |_, _| ());
    Ok(document(201, resource("actions", &format!("act_{}", work.effect), json!({"status": status}))))
}

fn status<'a>(world: &'a World, machine: &'a Machine) -> &'a str {
    let steps = &world.options.latitude.install_statuses;
    let installing = world.visible_work(machine).filter(|(work, _)| work.kind == Wipe);
    let step = installing.and_then(|(_, done)| steps.get((done * steps.len() as f64) as usize));
    // A power action changes the status at once, before the hardware follows.
    match (machine.status.as_ref().or(step), machine.work.map(|work| work.kind)) {
        (Some(status), _) => status,
        _ if machine.broken => "failed_deployment",
        (_, Some(PowerOff)) => "off",
        (_, Some(PowerOn | Reboot)) => "on",
        _ if machine.running => "on",
        _ => "off",
    }
}

fn label(machine: &Machine) -> String {
    format!("SIM{:08}", machine.serial + 1)
}

/// All that the replies to lock and unlock hold.
fn core_attributes(world: &World, machine: &Machine) -> Value {
    let mut attributes = json!({
        "hostname": machine.name, "label": label(machine), "price": 0.18, "role": "Bare Metal",
        "primary_ipv4": machine.public_ipv4(), "status": status(world, machine), "ipmi_status": "Normal",
        "created_at": LONG_AGO, "scheduled_deletion_at": null, "locked": machine.protected,
        "region": {
            "city": "Frankfurt", "country": "Germany",
            "site": {"id": "loc_fra", "name": "Frankfurt", "slug": "FRA", "facility": "Simulated FR1"},
        },
    });
    attributes["team"] = catalog::team();
    attributes["project"] = catalog::project();
    attributes
}

fn render(world: &World, call: &Call, machine: &Machine) -> Value {
    world.show_last_end(machine);
    let plan = catalog::plan_name(machine);
    let tag =
        |name: &String| json!({"id": catalog::tag_id(name), "name": name, "description": null, "color": "#336699"});
    let mut attributes = core_attributes(world, machine);
    attributes["tags"] = machine.tags.iter().map(tag).collect();
    attributes["primary_ipv6"] = json!(machine.public_ipv6());
    attributes["rescue_allowed"] = true.into();
    attributes["operating_system"] = catalog::installed_system(machine);
    attributes["plan"] =
        json!({"id": "plan_simulated", "name": plan, "slug": plan.replace('.', "-"), "billing": "hourly"});
    attributes["specs"] =
        json!({"cpu": "8 cores", "disk": "2 X 1 TB NVMe", "ram": "64 GB", "nic": "10 Gbit/s", "gpu": null});
    attributes["interfaces"] = json!([{"role": "ipmi", "name": "IPMI", "mac_address": null, "description": "IPMI"}]);
    if call.parameter("extra_fields[servers]").is_some_and(|fields| fields.contains("credentials")) {
        let password = &world.options.credentials.root_password;
        attributes["credentials"] =
            json!({"username": "root", "password": password, "ssh_keys": [], "expires_at": null});
    }
    resource("servers", &machine.id, attributes)
}
