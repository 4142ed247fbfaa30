//! The server that a rule's event names.

use std::fmt;
use std::net::IpAddr;

use rekindle_actions::Server;

use super::run::StoredRequest;

/// The sender chose the name, and it may have any length.
const LONGEST_NAME: usize = 80;

pub enum Sought {
    Id(String),
    Name(String),
    Address(IpAddr),
}

impl Sought {
    /// None for a request that no rule made.
    pub fn by(request: &StoredRequest) -> Option<Self> {
        let address = request.server_ip.map(Self::Address);
        let id = || request.given("server_id").map(Self::Id);
        let name = || request.given("server_name").map(Self::Name);
        address.or_else(id).or_else(name).filter(|_| request.is_from_rule())
    }

    pub fn fits(&self, server: &Server) -> bool {
        match self {
            Self::Id(id) => server.id == *id,
            Self::Name(name) => server.name == *name,
            Self::Address(address) => server.has_address(*address),
        }
    }

    /// Whether the name or the address has passed from the server that the run found by it. A run follows its id
    /// through a recreate, so that never counts.
    pub fn has_left(&self, server: &Server) -> bool {
        !matches!(self, Self::Id(_)) && !self.fits(server)
    }
}

impl fmt::Display for Sought {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(out, "the id {id:.LONGEST_NAME$}"),
            Self::Name(name) => write!(out, "the name {:?}", name.chars().take(LONGEST_NAME).collect::<String>()),
            Self::Address(address) => write!(out, "the address {address}"),
        }
    }
}
