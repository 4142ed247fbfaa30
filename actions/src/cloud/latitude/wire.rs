//! Latitude's JSON:API, cut to what is used. Nearly every attribute can be null or absent.
//! `credentials` is left out on purpose: what is never parsed cannot leak.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Disks;
use crate::model::{self, Power};
use crate::user_data;

#[derive(Deserialize)]
pub(super) struct Resource<T> {
    pub id: String,
    pub attributes: T,
}

#[derive(Deserialize)]
pub(super) struct One<T> {
    pub data: Resource<T>,
}

#[derive(Deserialize)]
pub(super) struct Many<T> {
    pub data: Vec<Resource<T>>,
    #[serde(default)]
    meta: Value,
}

impl<T> Many<T> {
    pub(super) fn total(&self) -> Option<usize> {
        self.meta["stats"]["total"]["count"].as_u64()?.try_into().ok()
    }
}

/// For a resource of which only the id matters.
#[derive(Deserialize)]
pub(super) struct Nothing {}

/// A tag, or the plan, project, site or system that a server refers to.
#[derive(Default, Deserialize)]
pub(super) struct Named {
    id: Option<String>,
    pub name: Option<String>,
    slug: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct Server {
    hostname: Option<String>,
    status: Option<String>,
    created_at: Option<String>,
    locked: Option<bool>,
    tags: Option<Vec<Named>>,
    primary_ipv4: Option<String>,
    primary_ipv6: Option<String>,
    operating_system: Option<Named>,
    plan: Option<Named>,
    project: Option<Named>,
    region: Option<Region>,
}

#[derive(Deserialize)]
struct Region {
    site: Option<Named>,
}

/// [`model::Server::details`] on Latitude.
#[derive(Deserialize, Serialize)]
pub(super) struct Details {
    /// The user's guard, not a sign that the server is busy.
    pub locked: bool,
    pub system: Option<String>,
    /// Its name, with dots, as `provisionable_on` lists it.
    pub plan: Option<String>,
    pub project: Option<String>,
}

impl From<Resource<Server>> for model::Server {
    fn from(Resource { id, attributes: server }: Resource<Server>) -> Self {
        let status = given(server.status).unwrap_or_else(|| "unknown".to_owned());
        let [ipv4, ipv6] = [&server.primary_ipv4, &server.primary_ipv6].map(|text| text.as_ref()?.parse().ok());
        let addresses: Vec<_> = [server.primary_ipv4, server.primary_ipv6].into_iter().filter_map(given).collect();
        Self {
            id,
            name: server.hostname.unwrap_or_default(),
            address: ipv4.or(ipv6),
            ipv4,
            ipv6,
            location: server.region.and_then(|region| region.site?.slug).unwrap_or_default(),
            power: match status.as_str() {
                "on" | "rescue_mode" => Power::On,
                "off" => Power::Off,
                _ => Power::Other,
            },
            created_at: Self::creation_time(server.created_at.as_deref()),
            status,
            bare_metal: true,
            addresses: addresses.into_iter().collect(),
            labels: server.tags.into_iter().flatten().filter_map(|tag| Some((tag.name?, String::new()))).collect(),
            details: serde_json::json!(Details {
                locked: server.locked.unwrap_or_default(),
                system: given(server.operating_system.unwrap_or_default().slug),
                plan: given(server.plan.unwrap_or_default().name),
                project: given(server.project.unwrap_or_default().id),
            }),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// On, off or `unknown`: no sign of an install.
    Idle,
    /// Entering or leaving rescue mode.
    Switching,
    Installing,
    Failed,
}

impl Phase {
    /// Statuses are an open set: Latitude passes its internal provisioning steps through as they are.
    pub(super) fn of(server: &model::Server) -> Self {
        match server.status.as_str() {
            "on" | "off" | "rescue_mode" | "unknown" => Self::Idle,
            "entering_rescue_mode" | "exiting_rescue_mode" => Self::Switching,
            status if status.starts_with("failed") => Self::Failed,
            _ => Self::Installing,
        }
    }
}

#[derive(Deserialize)]
pub(super) struct System {
    pub slug: Option<String>,
    features: Option<Value>,
    provisionable_on: Option<Vec<String>>,
}

impl System {
    /// None where Latitude does not say.
    pub(super) fn has(&self, feature: &str) -> Option<bool> {
        self.features.as_ref()?[feature].as_bool()
    }

    /// Where either side is not reported, the cloud is left to judge.
    pub(super) fn runs_on(&self, plan: Option<&str>) -> bool {
        self.provisionable_on.as_ref().zip(plan).is_none_or(|(plans, plan)| plans.iter().any(|one| one == plan))
    }
}

/// What the server was last deployed with. Its iPXE script may hold a credential, so it has no `Debug`.
#[derive(Clone, Deserialize)]
pub(super) struct DeployConfig {
    operating_system: Option<String>,
    ssh_keys: Option<BTreeSet<String>>,
    user_data: Option<String>,
    raid: Option<String>,
    disk_layout: Option<Vec<serde_json::Map<String, Value>>>,
    ipxe_url: Option<String>,
    ipxe: Option<String>,
    pub persistent_netboot: Option<bool>,
}

impl DeployConfig {
    pub(super) fn system(&self) -> Option<String> {
        given(self.operating_system.clone())
    }

    pub(super) fn ssh_keys(&self) -> BTreeSet<String> {
        self.ssh_keys.clone().unwrap_or_default()
    }

    pub(super) fn user_data(&self) -> Option<String> {
        given(self.user_data.clone())
    }

    /// In a form that a reinstall accepts: without nulls, and never both a level and a layout.
    pub(super) fn disks(&self) -> Disks {
        let groups = self.disk_layout.iter().flatten().cloned();
        let layout: Vec<Value> =
            groups.map(|group| group.into_iter().filter(|(_, value)| !value.is_null()).collect()).collect();
        Disks { raid: given(self.raid.clone()).filter(|_| layout.is_empty()), layout }
    }

    /// A URL, or a script in base64.
    pub(super) fn ipxe(&self) -> Option<String> {
        given(self.ipxe_url.clone()).or_else(|| given(self.ipxe.clone()))
    }
}

/// It holds user data, so it has no `Debug`.
#[derive(Clone, Deserialize)]
pub(super) struct UserData {
    pub description: Option<String>,
    content: Option<String>,
}

impl UserData {
    pub(super) fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.content.as_ref()?.split_ascii_whitespace().collect::<String>()).ok()
    }

    pub(super) fn text(&self) -> Option<String> {
        user_data::decode_file(&self.bytes()?).ok()
    }
}

#[derive(Deserialize)]
pub(super) struct Failure {
    pub errors: Vec<Fault>,
}

#[derive(Deserialize)]
pub(super) struct Fault {
    pub code: Option<String>,
    title: Option<String>,
    detail: Option<String>,
    #[serde(default)]
    meta: Value,
}

impl Fault {
    pub(super) fn text(&self) -> String {
        let text = [&self.detail, &self.title, &self.code].into_iter().find_map(|text| given(text.clone()));
        text.unwrap_or_else(|| "no reason".to_owned())
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.meta["retry_after"].as_f64()?).ok()
    }
}

/// Null, absent and empty are the same.
fn given(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}
