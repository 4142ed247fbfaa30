//! Which runs a caller with a limited [`Scope`] may act on.

use super::Run;
use crate::api::{Error, Scope};
use crate::config::Config;

impl Run {
    /// The run for a caller to act on. If the caller is limited, a retry or a rollback that is made from this copy requires
    /// the run's pool, and so leaves alone a server that has moved since.
    pub fn within(mut self, scope: &Scope, config: &Config) -> Result<Self, Error> {
        if *scope != Scope::Fleet {
            let pool = self.pool_name_in(config);
            scope.require(&format!("run {}", self.id), pool.as_deref())?;
            self.request.required_pool = pool.as_deref().map(Into::into);
        }
        Ok(self)
    }

    /// For a request that was found to be within `scope`, and that repeats or joins this run. A run which has not learnt
    /// its pool passes, since it asks for the same.
    pub fn require_joinable(&self, scope: &Scope, config: &Config) -> Result<(), Error> {
        if self.pool.is_none() && self.members().is_empty() {
            return Ok(());
        }
        scope.require(&format!("run {}, which this request repeats,", self.id), self.pool_name_in(config).as_deref())
    }

    /// Whether the caller may see the user data in the run's diff. That comes from the servers' records, so each server
    /// must have been found in the pool: the pool that a request requires says nothing until then.
    pub fn shows_user_data_to(&self, scope: &Scope, config: &Config) -> bool {
        let has_read_its_servers = match self.target() {
            Some(target) => target.name.is_some(),
            None => self.members().iter().all(|member| !member.server_name.is_empty()),
        };
        scope.covers(self.pool_name_in(config).filter(|_| has_read_its_servers).as_deref())
    }

    fn pool_name_in(&self, config: &Config) -> Option<String> {
        self.pool_in(config).map(|pool| pool.name.clone())
    }
}
