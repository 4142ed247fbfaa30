//! Which servers are behind their pool's input.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rekindle_actions::Build;
use tokio::time::Instant;

use crate::api::{Error, ServerStatus};
use crate::clock::Clock;
use crate::config::Pool;
use crate::engine::fleet::Membership;
use crate::engine::keyed::KeyedMutex;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::slot::PoolState;
use crate::engine::model::{ServerKey, Time};
use crate::engine::tables::{Pools, Servers};

/// Stands for the name of a server that a pool lists by its id, and that does not exist.
const NOT_AT_THE_CLOUD: &str = "(not at the cloud)";
/// Dashboards ask often, and each answer costs allowance.
const MEMBERS_FRESH_FOR: Duration = Duration::from_secs(10);

/// Each server's id, and its name if the cloud has it.
type Members = Vec<(String, Option<String>)>;

pub struct ServerViews {
    servers: Servers,
    pools: Pools,
    membership: Arc<Membership>,
    config: LiveConfig,
    clock: Clock,
    /// Both by [`Pool::identity`].
    listing: KeyedMutex,
    listed: Mutex<HashMap<String, (Instant, Members)>>,
}

impl ServerViews {
    pub fn new(servers: Servers, pools: Pools, membership: Arc<Membership>, config: LiveConfig, clock: Clock) -> Self {
        Self { servers, pools, membership, config, clock, listing: KeyedMutex::default(), listed: Mutex::default() }
    }

    /// The members of one pool; or those of all, and then every other server that the store knows.
    pub async fn statuses(&self, only: Option<&str>) -> Result<Vec<ServerStatus>, Error> {
        let pools = match only {
            Some(name) => vec![self.config.pool(name)?],
            None => self.config.get().pools.values().cloned().collect(),
        };
        let known = self.servers.all().await?;
        let mut others = if only.is_none() { known.clone() } else { HashMap::new() };
        let mut statuses = Vec::new();
        for pool in pools {
            let wanted = self.wanted_by(&pool).await?;
            for (id, name) in self.members(&pool).await? {
                let server = ServerKey::new(pool.cloud, &id);
                others.remove(&server);
                let status = known.get(&server).cloned().unwrap_or_default().status(Some(&pool.name), wanted.as_ref());
                statuses.push(ServerStatus {
                    account: pool.account.clone(),
                    server_id: id,
                    is_missing: name.is_none(),
                    server_name: name.unwrap_or_else(|| NOT_AT_THE_CLOUD.into()),
                    ..status
                });
            }
        }
        let mut others: Vec<_> = others.into_values().filter(|server| server.moved_to.is_none()).collect();
        others.sort_by(|a, b| (&a.account, &a.name, &a.id).cmp(&(&b.account, &b.name, &b.id)));
        statuses.extend(others.into_iter().map(|server| server.status(None, None)));
        Ok(statuses)
    }

    pub async fn note_wanted_revisions(&self) -> Result<(), Error> {
        for pool in self.config.get().pools.values() {
            self.wanted_by(pool).await?;
        }
        Ok(())
    }

    async fn members(&self, pool: &Pool) -> Result<Members, Error> {
        let _turn = self.listing.lock(&pool.identity).await;
        self.listed.lock().retain(|_, (at, _)| at.elapsed() < MEMBERS_FRESH_FOR);
        if let Some((_, members)) = self.listed.lock().get(&pool.identity) {
            return Ok(members.clone());
        }
        let (servers, missing) = self.membership.members(pool).await?;
        let missing = missing.into_iter().map(|id| (id, None));
        let members: Members =
            servers.into_iter().map(|server| (server.id, Some(server.name))).chain(missing).collect();
        self.listed.lock().insert(pool.identity.clone(), (Instant::now(), members.clone()));
        Ok(members)
    }

    /// What the pool's input asks for, and when this store first saw it ask for that.
    async fn wanted_by(&self, pool: &Pool) -> Result<Option<(Build, Time)>, Error> {
        let Some(build) = wanted_build(pool) else { return Ok(None) };
        let revision = build.revision();
        let now = self.clock.now();
        let note = |state: &mut PoolState| {
            state.wanted.take_if(|(noted, _)| *noted != revision);
            state.wanted.get_or_insert((revision.clone(), now)).1
        };
        match self.pools.update(&pool.name.as_str().into(), note).await {
            Err(Error::Unreadable(_)) => Ok(Some((build, now))),
            since => Ok(Some((build, since?))),
        }
    }
}

/// The build that a pool's input asks for, read as the first wiping action on its cloud that takes those fields.
fn wanted_build(pool: &Pool) -> Option<Build> {
    let mut input = pool.input.clone();
    input.insert("server_id".into(), "0".into());
    let mut actions =
        rekindle_actions::catalog().iter().filter(|action| action.wipes && action.clouds.contains(&pool.cloud));
    let request = actions.find_map(|action| action.parse(input.clone().into()).ok())?;
    Some(request.build().clone()).filter(|build| *build != Build::default())
}
