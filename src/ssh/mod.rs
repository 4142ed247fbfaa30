//! Logs in to servers with the system's OpenSSH, so that agents, certificates and jump hosts work as the user set them.

mod destination;
mod known_hosts;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use rekindle_actions::{Answer, Login, LoginError, Shell};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::Instant;

use self::destination::Destination;
use crate::config::{SshAddress, SshConfig};
use crate::process::{self, last_line};

const LOGIN_LIMIT: Duration = Duration::from_secs(60);
/// Room for the largest user data in base64, and the logs.
const KEPT_OUTPUT: usize = 8 << 20;
/// ssh's own failures, as opposed to the command's.
const SSH_FAILED: i32 = 255;

/// The user's login shell may be any, so it only starts `sh`, which reads the script from stdin.
const REMOTE_COMMAND: &str =
    r#"sh -c 'if [ "$(id -u)" -ne 0 ] && sudo -n true 2>/dev/null; then exec sudo -n sh -s; fi; exec sh -s'"#;

/// These override the user's ssh_config.
const OPTIONS: [&str; 17] = [
    "BatchMode=yes",
    // The new host key cannot be known beforehand. It goes to a file of our own, and never to the user's.
    "StrictHostKeyChecking=no",
    "GlobalKnownHostsFile=/dev/null",
    "HashKnownHosts=no",
    "CheckHostIP=no",
    "UpdateHostKeys=no",
    // So whoever answers is lent nothing.
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    // A shared connection may lead to the old system.
    "ControlMaster=no",
    "ControlPath=none",
    // A server that reboots may never close the connection.
    "ConnectTimeout=10",
    "ServerAliveInterval=2",
    "ServerAliveCountMax=3",
    "LogLevel=ERROR",
];

/// The way to servers, which tests replace.
#[async_trait]
pub trait Ssh: Send + Sync {
    /// Contacts no server. `Err` says why no login could work, and the way out.
    async fn shell(&self, config: &SshConfig, login: &Login) -> Result<Box<dyn Shell>, String>;
}

pub struct OpenSsh;

#[async_trait]
impl Ssh for OpenSsh {
    async fn shell(&self, config: &SshConfig, login: &Login) -> Result<Box<dyn Shell>, String> {
        let address = match config.address {
            SshAddress::Public => login.address.ok_or("it has no address; give it one, or leave this gate out")?,
            SshAddress::Private => login.private_address.ok_or(
                "the cloud shows no private address for it; attach a network, or set `[ssh] address = \"public\"`",
            )?,
        };
        Ok(Box::new(Session::open(config, address, login).await?))
    }
}

/// Whether this machine could log in at all.
pub async fn check(config: &SshConfig) -> Result<(), String> {
    let login = Login { address: None, private_address: None, user: None, port: None };
    Session::open(config, std::net::Ipv4Addr::LOCALHOST.into(), &login).await.map(drop)
}

struct Session {
    program: PathBuf,
    config: SshConfig,
    destination: Destination,
    /// The address that hooks are given, which may not be the one to log in at.
    usual_address: Option<IpAddr>,
}

impl Session {
    async fn open(config: &SshConfig, address: IpAddr, login: &Login) -> Result<Self, String> {
        let program = which::which("ssh")
            .map_err(|_| "`ssh` is not on the PATH; install OpenSSH's client, such as Debian's openssh-client")?;
        config.known_hosts_file.as_deref().map_or(Ok(()), known_hosts::check)?;
        let destination = Destination::find(&program, config.config_file.as_deref(), address, login).await?;
        Ok(Self { program, config: config.clone(), destination, usual_address: login.address })
    }

    async fn log_in(&self, script: &str) -> std::io::Result<(Option<process::Ended>, String)> {
        let seen = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(&self.program);
        if let Some(file) = &self.config.config_file {
            command.arg("-F").arg(file);
        }
        let Destination { user, port, address, .. } = &self.destination;
        command
            .args(OPTIONS.iter().flat_map(|option| ["-o", option]))
            .args(["-o", &format!("UserKnownHostsFile=\"{}\"", seen.path().display())])
            .args(["-T", "-l", user, "-p", &port.to_string(), "--", &address.to_string(), REMOTE_COMMAND])
            // The ssh for a jump host gets none of the options, and would ask its questions on the terminal.
            .envs([("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
        let (_, deadline) = watch::channel(Instant::now() + LOGIN_LIMIT);
        let ended = process::run_guarded(&mut command, script.as_bytes(), LOGIN_LIMIT, KEPT_OUTPUT, deadline).await?;
        Ok((ended, std::fs::read_to_string(seen.path())?))
    }
}

#[async_trait]
impl Shell for Session {
    async fn run(&self, script: &str) -> Result<Answer, LoginError> {
        let (ended, seen) =
            self.log_in(script).await.map_err(|error| LoginError::Other(format!("cannot run ssh: {error}")))?;
        let Some(ended @ process::Ended { status: Some(status), .. }) = ended else {
            return Err(LoginError::Other("no answer".into()));
        };
        let ending = last_line(&ended.stderr).unwrap_or_else(|| status.to_string());
        if status.code() == Some(SSH_FAILED) {
            return Err(login_error(&ended.stderr, ending));
        }
        let host_key = seen.lines().next().and_then(|line| Some(line.split_once(' ')?.1.to_owned()));
        Ok(Answer { printed: ended.stdout, ending, host_key })
    }

    async fn trust(&self, host_keys: &[String]) -> Result<Option<String>, String> {
        let Some(file) = self.config.known_hosts_file.clone() else { return Ok(None) };
        let (names, keys) = (self.destination.names(self.usual_address), host_keys.to_vec());
        let replace = move || known_hosts::replace(&file, &names, &keys).map(|()| Some(file.display().to_string()));
        tokio::task::spawn_blocking(replace).await.map_err(|error| error.to_string())?
    }
}

/// ssh exits alike for every cause. Through a jump host, its last line is only that the connection closed.
fn login_error(stderr: &str, ending: String) -> LoginError {
    let line_with =
        |words: &[&str]| stderr.lines().rfind(|line| words.iter().any(|it| line.contains(it))).and_then(last_line);
    match line_with(&["Permission denied (", "Too many authentication failures"]) {
        Some(line) => LoginError::KeyRefused(line),
        None => {
            LoginError::Other(line_with(&["ssh: ", "Host key verification failed", "open failed"]).unwrap_or(ending))
        }
    }
}
