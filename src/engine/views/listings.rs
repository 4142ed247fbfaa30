//! Which servers the clouds have, for the status. Dashboards ask often and each answer costs allowance, so answers are
//! used again for a while.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rekindle_actions::{Account, Server};

use super::answers::{Answer, Answers};
use crate::clock::Clock;
use crate::config::Pool;
use crate::engine::fleet::Membership;
use crate::engine::model::server::ServerRecord;
use crate::engine::model::{ServerKey, Time};

const FRESH_FOR: Duration = Duration::from_secs(10);
const CACHED_FOR: Duration = Duration::from_secs(120);
/// A request that fails costs allowance too.
const FAILURE_CACHED_FOR: Duration = Duration::from_secs(60);
/// A deleted server does not come back, and the store may know many.
const GONE_FOR: Duration = Duration::from_secs(3600);

/// The pool's servers, and the ids that it lists but the cloud does not have.
type Members = Arc<(Vec<Server>, Vec<String>)>;

/// How new the clouds' answers must be.
pub(super) enum Need {
    Fresh,
    /// For one who asks every few seconds. It holds, by account, when the store last learned what the lists do not show.
    Cached(HashMap<String, Time>),
}

impl Need {
    fn is_met_by<T>(&self, answer: &Answer<T>, account: &str) -> bool {
        let lasts = match (self, &answer.value) {
            (Self::Fresh, Ok(_)) => FRESH_FOR,
            (Self::Fresh, Err(_)) => Duration::ZERO,
            (Self::Cached(news), Ok(_)) if news.get(account).is_some_and(|at| *at >= answer.asked_at) => FRESH_FOR,
            (Self::Cached(_), Ok(_)) => CACHED_FOR,
            (Self::Cached(_), Err(_)) => FAILURE_CACHED_FOR,
        };
        answer.came_at.elapsed() < lasts
    }

    fn is_in_a_hurry(&self) -> bool {
        matches!(self, Self::Cached(_))
    }
}

pub struct Listings {
    membership: Arc<Membership>,
    /// By [`Pool::identity`].
    pools: Answers<String, Members>,
    servers: Answers<ServerKey, Option<Server>>,
}

impl Listings {
    pub fn new(membership: Arc<Membership>, clock: Clock) -> Self {
        Self { membership, pools: Answers::new(clock), servers: Answers::new(clock) }
    }

    pub(super) fn forget_old(&self, forget_all: bool) {
        let age = if forget_all { Duration::ZERO } else { GONE_FOR };
        self.pools.forget_older_than(age);
        self.servers.forget_older_than(age);
    }

    /// An earlier list will do, unless a run has since given a server a new id, or changed one that is on no list.
    pub(super) fn cached(&self, pools: &[Arc<Pool>], records: &HashMap<ServerKey, ServerRecord>) -> Need {
        let mut listed = HashSet::new();
        for pool in pools {
            if let Some(Ok(members)) = self.pools.last(&pool.identity).map(|answer| answer.value) {
                listed.extend(members.0.iter().map(|server| ServerKey::new(pool.cloud, &server.id)));
            }
        }
        let mut news = HashMap::<String, Time>::new();
        for (key, record) in records {
            let changed_at = match &record.moved_to {
                Some(moved) => Some(moved.at),
                None if listed.contains(key) => None,
                None => {
                    let status = record.clone().status(None, None);
                    status.reached_at.or(status.behind_since)
                }
            };
            if let Some(at) = changed_at {
                let latest = news.entry(record.account.clone()).or_insert(at);
                *latest = at.max(*latest);
            }
        }
        Need::Cached(news)
    }

    pub(super) async fn members(&self, pool: &Arc<Pool>, need: &Need) -> Answer<Members> {
        let (membership, of) = (self.membership.clone(), pool.clone());
        let read = async move { membership.members(&of).await.map(Arc::new) };
        self.pools.get(&pool.identity, |last| need.is_met_by(last, &pool.account), need.is_in_a_hurry(), read).await
    }

    /// None if the cloud does not have it.
    pub(super) async fn server(&self, account: &Account, key: &ServerKey, need: &Need) -> Answer<Option<Server>> {
        let (at, id) = (account.clone(), key.id.clone());
        let read = async move { Ok(at.server(&id).await?) };
        let will_do = |last: &Answer<_>| matches!(last.value, Ok(None)) || need.is_met_by(last, &account.name);
        self.servers.get(key, will_do, need.is_in_a_hurry(), read).await
    }
}
