//! Health gates. They are judged only after the cloud has shown the wipe to end.
//!
//! A probe that passed before the wipe proves nothing: it may be the old system, or a load balancer, that answers.
//! So a network probe counts as proof only if it was also seen to fail.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Probe;
use crate::input::{InputError, Wiping};
use crate::run::{Context, Stop};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const PROBE_GAP: Duration = Duration::from_millis(250);
const LONGEST_PROBE_GAP: Duration = Duration::from_secs(3);
/// How long a gate that has never failed is watched, in case the old system is only slow to go.
const GRACE: Duration = Duration::from_secs(10);

pub(super) fn check(wiping: &Wiping) -> Result<(), InputError> {
    wiping.ready_url.as_deref().map_or(Ok(()), |url| fill(url, Some(Ipv4Addr::LOCALHOST.into()), "name").map(drop))
}

/// The server's name is percent-encoded, so that it cannot change the URL's structure.
fn fill(template: &str, address: Option<IpAddr>, name: &str) -> Result<String, InputError> {
    let host = match address {
        Some(IpAddr::V6(address)) => format!("[{address}]"),
        Some(address) => address.to_string(),
        None if template.contains("{ip}") => return Err(no_address()),
        None => String::new(),
    };
    let name = form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20");
    let filled = template.replace("[{ip}]", "{ip}").replace("{ip}", &host).replace("{name}", &name);
    match url::Url::parse(&filled) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && !filled.contains(['{', '}']) => Ok(filled),
        _ => {
            Err(InputError::new("`ready_url` must be an http or https URL whose only placeholders are {ip} and {name}"))
        }
    }
}

fn no_address() -> InputError {
    InputError::new("the server has no address to probe; leave out `ready_tcp_port` and `{ip}`")
}

pub(super) struct Gates<'a> {
    ctx: &'a Context,
    network: Vec<Probe>,
}

impl<'a> Gates<'a> {
    pub(super) fn new(ctx: &'a Context) -> Result<Self, InputError> {
        let (server, mut network) = (ctx.server(), Vec::new());
        if let Some(port) = ctx.wiping.ready_tcp_port {
            network.push(Probe::Tcp(SocketAddr::new(server.address.ok_or_else(no_address)?, port.get())));
        }
        if let Some(template) = &ctx.wiping.ready_url {
            network.push(Probe::Http(fill(template, server.address, &server.name)?));
        }
        Ok(Self { ctx, network })
    }

    /// Runs the wipe, and meanwhile watches for the gates to close.
    pub(super) async fn watch_during<T>(&self, wipe: impl Future<Output = T>) -> T {
        let watch = async {
            while !self.network.is_empty() && !self.seen_closed() && self.probe_network().await.is_ok() {
                sleep(PROBE_GAP).await;
            }
            std::future::pending().await
        };
        tokio::select! { biased; result = wipe => result, never = watch => never }
    }

    /// Waits until every gate passes. False if there is none, or if passing proves nothing.
    pub(super) async fn pass(&self) -> Result<bool, Stop> {
        if self.network.is_empty() && !self.ctx.host.has_ready_command() {
            return Ok(false);
        }
        self.ctx.linger("wait for the health gates", self.wait()).await
    }

    async fn wait(&self) -> Result<bool, Stop> {
        let ctx = self.ctx;
        let limit = ctx.wiping.ready_timeout.map_or(DEFAULT_TIMEOUT.min(ctx.timeout()), |span| span.0);
        let (began, has_command) = (Instant::now(), ctx.host.has_ready_command());
        loop {
            let mut result = self.probe_network().await;
            let proves = self.network.is_empty() || self.seen_closed();
            if result.is_ok() && !proves && began.elapsed() < GRACE.min(limit / 2) {
                result = Err("the gates pass, but have not been seen to fail".into());
            } else if result.is_ok() && has_command {
                result = ctx.host.probe(&Probe::Command).await;
            }
            let Err(reason) = result else {
                if proves || has_command {
                    ctx.witness("the health gates passed after the wipe");
                } else {
                    ctx.warn("the health gate passed all through the wipe, so it proves nothing about the new system");
                }
                return Ok(proves || has_command);
            };
            if ctx.host.is_cancelled() {
                return Err(Stop::Cancelled);
            }
            if began.elapsed() >= limit {
                let (title, limit) = (ctx.server().title(), humantime::format_duration(limit));
                return Err(Stop::Failed(format!(
                    "{title} was wiped but was not ready within {limit}: {reason}. It is left as it is for inspection"
                )));
            }
            ctx.progress(format!("waiting for the health gates: {reason}"), None);
            sleep((began.elapsed() / 4).clamp(PROBE_GAP, LONGEST_PROBE_GAP).min(limit.saturating_sub(began.elapsed())))
                .await;
        }
    }

    async fn probe_network(&self) -> Result<(), String> {
        for probe in &self.network {
            self.ctx.host.probe(probe).await.inspect_err(|_| self.ctx.journal().gate_seen_closed = true)?;
        }
        Ok(())
    }

    fn seen_closed(&self) -> bool {
        self.ctx.journal().gate_seen_closed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_as_data() {
        let v6 = "2001:db8::1".parse().ok();
        assert_eq!(fill("http://{ip}:80/{name}", v6, "a/b?c d").unwrap(), "http://[2001:db8::1]:80/a%2Fb%3Fc%20d");
        assert_eq!(fill("http://[{ip}]/", v6, "").unwrap(), "http://[2001:db8::1]/");
        assert_eq!(fill("https://{name}.example.com/", None, "web-1").unwrap(), "https://web-1.example.com/");
        for bad in ["ftp://{ip}/", "{ip}/health", "http://{ip}/{id}"] {
            assert!(fill(bad, v6, "web-1").is_err(), "{bad}");
        }
        assert!(fill("http://{name}.example.com/", v6, "elsewhere.test/").is_err());
    }
}
