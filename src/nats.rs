//! The connection to NATS, for the triggers and for the JetStream store.

use std::time::Duration;

use anyhow::Context;
use async_nats::{Client, ConnectOptions, Event};
use secrecy::ExposeSecret;

use crate::config::Nats;

/// Replies carry stored runs, so they have a prefix that other NATS users can be denied.
const INBOX_PREFIX: &str = "_INBOX.rekindle";

/// Returns at once, also while NATS is down, and reconnects for ever. It fails only on what the config names: a
/// secret or a file that cannot be read.
pub async fn connect(nats: &Nats) -> anyhow::Result<Client> {
    let mut options = ConnectOptions::new()
        .name("rekindle")
        .custom_inbox_prefix(INBOX_PREFIX)
        .retry_on_initial_connect()
        .max_reconnects(None)
        .reconnect_delay_callback(|attempts| Duration::from_millis(100) * attempts.saturating_sub(1).min(20) as u32)
        .connection_timeout(Duration::from_secs(3))
        // A server that hangs without closing the socket is left after three missed pings.
        .ping_interval(Duration::from_secs(3))
        .event_callback(|event| async move {
            match event {
                Event::Connected | Event::Closed => tracing::debug!("NATS: {event}"),
                _ => tracing::warn!("NATS: {event}"),
            }
        });
    if let Some(path) = &nats.creds_file {
        let unusable = || format!("nats.creds_file: cannot use {}", path.display());
        options = options.credentials_file(path).await.with_context(unusable)?;
    }
    if let Some(token) = &nats.token {
        options = options.token(token.read()?.expose_secret().to_owned());
    }
    if let Some((user, password)) = &nats.user_and_password {
        options = options.user_and_password(user.clone(), password.read()?.expose_secret().to_owned());
    }
    // The client reads these on each attempt, where a missing one would look like an outage.
    for path in nats.ca_file.iter().chain(nats.cert_and_key_files.iter().flat_map(|(cert, key)| [cert, key])) {
        std::fs::File::open(path).with_context(|| format!("nats: cannot read {}", path.display()))?;
        options = options.require_tls(true);
    }
    if let Some(path) = &nats.ca_file {
        options = options.add_root_certificates(path.clone());
    }
    if let Some((cert, key)) = &nats.cert_and_key_files {
        options = options.add_client_certificate(cert.clone(), key.clone());
    }
    options.connect(&nats.urls).await.context("nats.url")
}
