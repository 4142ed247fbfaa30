//! A server on any cloud: both the description that adds one and the state that can be inspected.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Cloud;

/// Start from [`Server::on`]. What is left empty is filled in when the server is added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub cloud: Cloud,
    /// Unique across all clouds. A number on Hetzner.
    pub id: String,
    /// Vultr's label, Latitude's hostname.
    pub name: String,
    /// Vultr only.
    pub hostname: String,
    /// Hetzner and STACKIT.
    pub labels: BTreeMap<String, String>,
    /// Latitude and Vultr.
    pub tags: Vec<String>,
    /// An image's name or id: a slug on Latitude, an OS id on Vultr. One that the cloud does not know is "gone".
    pub image: String,
    pub user_data: Option<String>,
    /// User data that is not text, such as gzip. Takes the place of `user_data`.
    pub binary_user_data: Option<Vec<u8>>,
    pub architecture: Architecture,
    pub disk_gb: u32,
    /// The guest's own loopback address.
    pub ip: Ipv4Addr,
    pub addresses: Addresses,
    /// Hetzner only.
    pub private_networks: Vec<PrivateNetwork>,
    /// Data volume ids, on Hetzner and STACKIT. STACKIT makes a volume for each entry and replaces it with the id.
    pub volumes: Vec<String>,
    /// Hetzner's protection, Latitude's lock.
    pub protected: bool,
    pub running: bool,
    /// Shown in place of the server's true status.
    pub status: Option<String>,
    /// The attached ISO's name or id.
    pub iso: Option<String>,
    /// Key ids on Latitude, the keypair's name on STACKIT. Without keys, a Hetzner rebuild reveals a root password.
    pub ssh_keys: Vec<String>,
    /// Vultr only: bare metal rather than an instance.
    pub bare_metal: bool,
    pub raid: Option<String>,
    pub disk_layout: Option<Value>,
    pub ipxe_url: Option<String>,
    /// STACKIT only.
    pub config_drive: bool,
    /// STACKIT only: the server's volumes are attached with `deleteOnTermination`.
    pub delete_on_termination: bool,
    /// STACKIT only: the NIC was made from a `networkId`, so it goes when the server does.
    pub implicit_nic: bool,
    /// STACKIT only: boots from an ephemeral disk and has no boot volume.
    pub ephemeral: bool,
    /// The guest does not come back after a wipe or reboot.
    pub never_healthy: bool,
    /// The guest ignores a soft shutdown or reboot.
    pub ignores_acpi: bool,
    /// The last wipe failed after erasing the disk.
    pub broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Architecture {
    X86,
    Arm,
}

impl Architecture {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::X86 => "x86",
            Self::Arm => "arm",
        }
    }
}

/// Which addresses the cloud reports for a server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Addresses {
    /// The loopback address as public IPv4, and an IPv6 address from the documentation range.
    Public,
    /// `::1`, the only IPv6 loopback address, so one such guest at a time can be probed.
    Ipv6Only,
    /// The loopback address, as a private one.
    PrivateOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrivateNetwork {
    pub network: u64,
    pub ip: Ipv4Addr,
    #[serde(default)]
    pub alias_ips: Vec<Ipv4Addr>,
}

impl Default for Server {
    fn default() -> Self {
        Self::on(Cloud::Hetzner)
    }
}

impl Server {
    /// A running server with the cloud's default image.
    pub fn on(cloud: Cloud) -> Self {
        Self {
            cloud,
            id: String::new(),
            name: String::new(),
            hostname: String::new(),
            labels: BTreeMap::new(),
            tags: Vec::new(),
            image: String::new(),
            user_data: None,
            binary_user_data: None,
            architecture: Architecture::X86,
            disk_gb: 40,
            ip: Ipv4Addr::UNSPECIFIED,
            addresses: Addresses::Public,
            private_networks: Vec::new(),
            volumes: Vec::new(),
            protected: false,
            running: true,
            status: None,
            iso: None,
            ssh_keys: Vec::new(),
            bare_metal: false,
            raid: None,
            disk_layout: None,
            ipxe_url: None,
            config_drive: false,
            delete_on_termination: false,
            implicit_nic: false,
            ephemeral: false,
            never_healthy: false,
            ignores_acpi: false,
            broken: false,
        }
    }

    pub fn named(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    pub fn tag(mut self, tag: &str) -> Self {
        self.tags.push(tag.into());
        self
    }

    pub(crate) fn public_ipv4(&self) -> Option<Ipv4Addr> {
        (self.addresses == Addresses::Public).then_some(self.ip)
    }

    /// The first host of the server's own /64.
    pub(crate) fn public_ipv6(&self) -> Option<Ipv6Addr> {
        match self.addresses {
            Addresses::Public => Some((0x2001_0db8_u128 << 96 | u128::from(self.ip.to_bits()) << 64 | 1).into()),
            Addresses::Ipv6Only => Some(Ipv6Addr::LOCALHOST),
            Addresses::PrivateOnly => None,
        }
    }

    pub(crate) fn ipv6_network(&self) -> Option<Ipv6Addr> {
        self.public_ipv6().map(|host| (host.to_bits() - 1).into())
    }

    pub(crate) fn user_data_base64(&self) -> Option<String> {
        let bytes = self.binary_user_data.as_deref().or(self.user_data.as_deref().map(str::as_bytes));
        bytes.map(|bytes| BASE64_STANDARD.encode(bytes))
    }

    pub(crate) fn store_user_data(&mut self, bytes: Vec<u8>) {
        (self.user_data, self.binary_user_data) = match String::from_utf8(bytes) {
            Ok(text) => (Some(text).filter(|text| !text.is_empty()), None),
            Err(binary) => (None, Some(binary.into_bytes())),
        };
    }
}
