//! Chooses where an entry point's work goes: to the engine in this process, or to a daemon.

use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;

use crate::api::{Error, Service};
use crate::config::Config;
use crate::engine::{Engine, Role};

/// The environment fills the gaps.
#[derive(Clone, Default)]
pub struct Options {
    pub config_file: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub daemon_url: Option<String>,
    pub daemon_token: Option<SecretString>,
}

#[derive(Clone)]
pub struct Connection {
    pub service: Arc<dyn Service>,
    pub daemon_url: Option<String>,
}

pub async fn connect(options: Options) -> Result<Connection, Error> {
    let engine = Engine::open(local_config(&options)?, Role::OneShot).await?;
    Ok(Connection { service: Arc::new(engine), daemon_url: None })
}

fn local_config(options: &Options) -> Result<Config, Error> {
    let mut config = Config::load(options.config_file.as_deref()).map_err(|error| Error::Invalid(error.to_string()))?;
    config.state_dir = options.state_dir.clone().unwrap_or(config.state_dir);
    Ok(config)
}

/// Who asked, for the record of a local run.
pub fn local_user() -> String {
    std::env::var("USER").ok().filter(|user| !user.is_empty()).unwrap_or_else(|| "local user".into())
}
