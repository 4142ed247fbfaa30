//! Operating systems, applications and ISOs.

use serde_json::{Value, json};

use super::{not_found, paged, uuid};
use crate::Server;
use crate::time::LONG_AGO;
use crate::wire::{Answer, Call, Reply};

/// Id, name and family.
pub const SYSTEMS: [(u64, &str, &str); 8] = [
    (2284, "Ubuntu 24.04 LTS x64", "ubuntu"),
    (1743, "Ubuntu 22.04 LTS x64", "ubuntu"),
    (2136, "Debian 12 x64 (bookworm)", "debian"),
    (2625, "Debian 13 x64 (trixie)", "debian"),
    (1869, "Rocky Linux 9 x64", "rockylinux"),
    (159, "Custom", "iso"),
    (SNAPSHOT_OS, "Snapshot", "snapshot"),
    (APPLICATION_OS, "Application", "application"),
];

/// What a server reports as its `os_id` when it was built from something else.
pub const SNAPSHOT_OS: u64 = 164;
pub const APPLICATION_OS: u64 = 186;

pub struct Application {
    pub id: u64,
    /// Also what [`Server::image`] holds.
    pub name: &'static str,
    /// Only marketplace applications have one.
    pub image_id: &'static str,
}

pub static APPLICATIONS: [Application; 2] = [
    Application { id: 37, name: "Docker", image_id: "" },
    Application { id: 1028, name: "OpenLiteSpeed", image_id: "openlitespeed" },
];

const PUBLIC_ISOS: [&str; 2] = ["SystemRescue", "Finnix"];
/// File name and status.
const PRIVATE_ISOS: [(&str, &str); 2] = [("installer.iso", "complete"), ("uploading.iso", "pending")];

pub fn is_installable(os_id: u64) -> bool {
    SYSTEMS.iter().any(|(id, ..)| *id == os_id) && ![SNAPSHOT_OS, APPLICATION_OS].contains(&os_id)
}

pub fn list_systems(call: &Call) -> Answer {
    paged(call, "os", &SYSTEMS, render_system)
}

fn render_system((id, name, family): &(u64, &str, &str)) -> Value {
    json!({"id": id, "name": name, "arch": "x64", "family": family})
}

impl Application {
    fn kind(&self) -> &'static str {
        if self.image_id.is_empty() { "one-click" } else { "marketplace" }
    }

    fn render(&self) -> Value {
        json!({
            "id": self.id, "name": self.name, "short_name": self.name.to_lowercase(), "type": self.kind(),
            "deploy_name": format!("{} on Ubuntu 24.04", self.name), "vendor": "vultr", "image_id": self.image_id,
        })
    }
}

pub fn list_applications(call: &Call) -> Answer {
    let listed = |application: &&Application| call.admits("type", "all") || call.admits("type", application.kind());
    paged(call, "applications", &APPLICATIONS.iter().filter(listed).collect::<Vec<_>>(), |app| app.render())
}

/// What a server may change to, which leaves out what it has.
pub fn upgrades(call: &Call, server: &Server) -> Reply {
    let systems = SYSTEMS.iter().filter(|(id, ..)| is_installable(*id) && id.to_string() != server.image);
    let applications = APPLICATIONS.iter().filter(|application| application.name != server.image);
    let parts = [
        ("os", systems.map(render_system).collect()),
        ("applications", applications.map(Application::render).collect()),
        ("plans", json!([])),
    ];
    let wanted =
        |name| (call.admits("type", "all") || call.admits("type", name)) && !(server.bare_metal && name == "plans");
    Reply::json(200, json!({"upgrades": parts.into_iter().filter(|(name, _)| wanted(*name)).collect::<Value>()}))
}

fn public_isos() -> Vec<Value> {
    let render = |(n, name)| json!({"id": uuid(1, n), "name": name, "description": name, "md5sum": "0".repeat(32)});
    (1..).zip(PUBLIC_ISOS).map(render).collect()
}

fn private_isos() -> Vec<Value> {
    let render = |(n, (filename, status))| {
        json!({
            "id": uuid(2, n), "date_created": LONG_AGO, "filename": filename, "size": 700_000_000,
            "md5sum": "0".repeat(32), "sha512sum": "0".repeat(128), "status": status,
        })
    };
    (1..).zip(PRIVATE_ISOS).map(render).collect()
}

/// The id of an ISO that can be attached, from its id or name.
pub fn iso_id(reference: &str) -> Option<String> {
    let named = |iso: &Value| ["id", "name", "filename"].into_iter().any(|key| iso[key] == reference);
    let iso = public_isos().into_iter().chain(private_isos()).find(|iso| named(iso) && iso["status"] != "pending")?;
    iso["id"].as_str().map(Into::into)
}

pub fn list_public_isos(call: &Call) -> Answer {
    paged(call, "public_isos", &public_isos(), Value::clone)
}

pub fn list_isos(call: &Call) -> Answer {
    paged(call, "isos", &private_isos(), Value::clone)
}

pub fn get_iso(id: &str) -> Answer {
    let iso = private_isos().into_iter().find(|iso| iso["id"] == id).ok_or_else(not_found)?;
    Ok(Reply::json(200, json!({"iso": iso})))
}
