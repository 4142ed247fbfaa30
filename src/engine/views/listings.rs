//! Which servers the clouds have, for the status. Dashboards ask often and each answer costs allowance, so answers are
//! used again for a while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rekindle_actions::{Account, Server};
use tokio::time::Instant;

use crate::api::Error;
use crate::config::Pool;
use crate::engine::fleet::Membership;
use crate::engine::keyed::KeyedMutex;
use crate::engine::model::ServerKey;

const FRESH_FOR: Duration = Duration::from_secs(10);
/// A deleted server does not come back, and the store may know many.
const GONE_FOR: Duration = Duration::from_secs(3600);

/// The pool's servers, and the ids that it lists but the cloud does not have.
type Members = Arc<(Vec<Server>, Vec<String>)>;

pub struct Listings {
    membership: Arc<Membership>,
    /// Both by [`Pool::identity`].
    listing: KeyedMutex,
    pools: Mutex<HashMap<String, (Instant, Members)>>,
    servers: Mutex<HashMap<ServerKey, (Instant, Option<Server>)>>,
}

impl Listings {
    pub fn new(membership: Arc<Membership>) -> Self {
        Self { membership, listing: KeyedMutex::default(), pools: Mutex::default(), servers: Mutex::default() }
    }

    pub(super) fn forget_old(&self, forget_all: bool) {
        let is_fresh = |at: &Instant, span| !forget_all && at.elapsed() < span;
        self.pools.lock().retain(|_, (at, _)| is_fresh(at, FRESH_FOR));
        self.servers.lock().retain(|_, (at, server)| is_fresh(at, if server.is_some() { FRESH_FOR } else { GONE_FOR }));
    }

    pub(super) async fn members(&self, pool: &Pool) -> Result<Members, Error> {
        let _turn = self.listing.lock(&pool.identity).await;
        if let Some((_, members)) = self.pools.lock().get(&pool.identity) {
            return Ok(members.clone());
        }
        let members = Arc::new(self.membership.members(pool).await?);
        self.pools.lock().insert(pool.identity.clone(), (Instant::now(), members.clone()));
        Ok(members)
    }

    /// None if the cloud does not have it.
    pub(super) async fn server(&self, account: &Account, key: &ServerKey) -> Result<Option<Server>, Error> {
        if let Some((_, server)) = self.servers.lock().get(key) {
            return Ok(server.clone());
        }
        let server = account.server(&key.id).await?;
        self.servers.lock().insert(key.clone(), (Instant::now(), server.clone()));
        Ok(server)
    }
}
