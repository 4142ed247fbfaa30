//! The port through which a gate logs in to a server.

use std::net::IpAddr;
use std::num::NonZeroU16;

use async_trait::async_trait;

/// Where and as whom. Keys and jump hosts are the program's own settings, and never come from a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Login {
    pub address: Option<IpAddr>,
    pub private_address: Option<IpAddr>,
    pub user: Option<String>,
    pub port: Option<NonZeroU16>,
}

/// What came of a login. It can hold user data, so it has no `Debug`.
pub struct Answer {
    pub printed: String,
    /// How the script ended, in a few words.
    pub ending: String,
    /// The key that the server showed, as `type base64`.
    pub host_key: Option<String>,
}

/// Each holds what ssh said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoginError {
    KeyRefused(String),
    Other(String),
}

/// A way in to one server.
#[async_trait]
pub trait Shell: Send + Sync {
    /// Logs in and runs a POSIX shell script: as root where the user is root or may use `sudo -n`, else as the user.
    async fn run(&self, script: &str) -> Result<Answer, LoginError>;

    /// Puts these keys in place of the server's old ones in the known_hosts file, and names it. None if none is set.
    async fn trust(&self, host_keys: &[String]) -> Result<Option<String>, String>;
}
