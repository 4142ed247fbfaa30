//! The config as it is now. A reload replaces it whole.

use std::sync::Arc;

use tokio::sync::watch;

use crate::api::Error;
use crate::config::{Config, Pool};

#[derive(Clone)]
pub struct LiveConfig(watch::Sender<Arc<Config>>);

impl LiveConfig {
    pub fn new(config: Config) -> Self {
        Self(watch::Sender::new(Arc::new(config)))
    }

    pub fn replace(&self, config: Config) {
        self.0.send_replace(Arc::new(config));
    }

    pub fn get(&self) -> Arc<Config> {
        self.0.borrow().clone()
    }

    /// Hears every reload from now on.
    pub fn reloads(&self) -> watch::Receiver<Arc<Config>> {
        self.0.subscribe()
    }

    pub fn pool(&self, name: &str) -> Result<Arc<Pool>, Error> {
        let config = self.get();
        config.pools.get(name).cloned().ok_or_else(|| {
            let names: Vec<_> = config.pools.keys().map(String::as_str).collect();
            let way_out = match names.is_empty() {
                true if config.file.is_none() => {
                    "no config file was found: name the one that has it with --config or REKINDLE_CONFIG".into()
                }
                true => "add it to the config file".into(),
                false => format!("choose one of {}", names.join(", ")),
            };
            Error::Invalid(format!("there is no pool {name:?}; {way_out}"))
        })
    }
}
