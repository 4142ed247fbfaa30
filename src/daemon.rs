//! `rekindle serve`: the engine, its triggers and the HTTP server, started, reloaded and stopped together.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::api::{Error, Service};
use crate::config::{Config, LogFormat};
use crate::engine::{Engine, Role};
use crate::http::{self, App, Keyring};
use crate::{logging, trigger};

/// How long a stop waits for the requests in hand.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// Stopping early is safe, as a crash is: the next start resumes every run.
const STOP_WITHIN: Duration = Duration::from_millis(4500);

/// Runs the daemon until SIGTERM or Ctrl-C. SIGHUP reloads its config.
pub async fn serve(config_file: Option<PathBuf>) -> anyhow::Result<()> {
    // First of all, since each of these would otherwise kill a daemon that is still starting.
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut hangup = listen(SignalKind::hangup())?;
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    let stop = CancellationToken::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => stopper.cancel(),
            _ = interrupt.recv() => stopper.cancel(),
        }
    });

    let config = Config::load(config_file.as_deref()).map_err(|error| Error::Invalid(error.to_string()))?;
    logging::init(config.server.log_format == LogFormat::Json, "info");
    if let Some(warning) = config.store.short_key_warning() {
        tracing::warn!("{warning}");
    }
    let address = config.server.listen;
    let keyring = Keyring::read(&config)?;
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}: stop what uses it, or change `listen` in [server]"))?;
    let Some(daemon) = stop.run_until_cancelled(Daemon::open(config, keyring)).await.transpose()? else {
        return Ok(());
    };
    let reloads = async {
        while hangup.recv().await.is_some() {
            match daemon.reload(config_file.as_deref()) {
                Ok(()) => tracing::info!("reloaded the config"),
                Err(error) => tracing::error!("kept the old config: {error:#}"),
            }
        }
    };
    tokio::join!(daemon.run(listener, &stop), stop.run_until_cancelled(reloads)).0
}

/// Runs a daemon inside another program, until `stop` is cancelled. It leaves signals and logging alone.
pub async fn run(config: Config, listener: TcpListener, stop: CancellationToken) -> anyhow::Result<()> {
    let keyring = Keyring::read(&config)?;
    Daemon::open(config, keyring).await?.run(listener, &stop).await
}

struct Daemon {
    engine: Engine,
    keyring: watch::Sender<Keyring>,
}

impl Daemon {
    async fn open(config: Config, keyring: Keyring) -> anyhow::Result<Self> {
        Ok(Self { engine: Engine::open(config, Role::Daemon).await?, keyring: watch::Sender::new(keyring) })
    }

    async fn run(&self, listener: TcpListener, stop: &CancellationToken) -> anyhow::Result<()> {
        let address = listener.local_addr().context("cannot read the listener's address")?;
        let triggers = trigger::run(self.engine.clone(), stop.clone());
        let keyring = self.keyring.subscribe();
        let app = App { engine: self.engine.clone(), triggers: triggers.clone(), keyring, stop: stop.clone() };
        let mut server = tokio::spawn(http::serve(app, listener));
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "listening on http://{address}");
        if !address.ip().is_loopback() {
            tracing::warn!("tokens cross the network in clear text unless a proxy in front of this address adds TLS");
        }

        stop.cancelled().await;
        tracing::info!("stopping");
        let stopping = async {
            // What takes requests in stops first, so that all it accepted is stored before the engine closes.
            let _ = tokio::join!(triggers.finish(), timeout(ANSWER_WITHIN, &mut server));
            self.engine.close().await;
        };
        match timeout(STOP_WITHIN, stopping).await {
            Ok(()) => tracing::info!("stopped; the next start resumes every unfinished run"),
            Err(_) => tracing::warn!("stopped before the store answered; the next start resumes every unfinished run"),
        }
        server.abort();
        Ok(())
    }

    /// A token's file counts even when the config does not, so that no mistake there keeps a withdrawn token alive.
    fn reload(&self, config_file: Option<&Path>) -> anyhow::Result<()> {
        self.apply(config_file).inspect_err(|_| {
            let keyring = self.keyring.borrow().read_again(&self.engine.config());
            self.keyring.send_replace(keyring);
        })
    }

    /// Applies all of the file or none of it.
    fn apply(&self, config_file: Option<&Path>) -> anyhow::Result<()> {
        let config = Config::load(config_file)?;
        let keyring = Keyring::read_after(&self.engine.config(), &config)?;
        let (old, new) = (&self.engine.config().server, &config.server);
        let needs_restart = old.listen != new.listen || old.log_format != new.log_format;
        self.engine.reload(config)?;
        self.keyring.send_replace(keyring);
        if needs_restart {
            tracing::warn!("`listen` and `log_format` in [server] change only at the next start");
        }
        Ok(())
    }
}
