//! Lists of a pool's members, which all of its rules' runs share, so that their cost does not grow with the events.
//!
//! The more often lists are wanted, the further apart they are read. A run that needs a new one waits for it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use rekindle_actions::{Rank, Requester, Server};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::Membership;
use crate::api::Error;
use crate::config::Pool;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::sought::Sought;

/// The gap between two lists begins at this, and grows for as long as runs keep asking.
const FIRST_GAP: Duration = Duration::from_secs(2);
const GROWTH: u32 = 4;
/// The longest gap is this, or so much for each request that a list takes: 240 requests an hour.
const LONGEST_GAP: Duration = Duration::from_secs(120);
const LONGEST_GAP_PER_REQUEST: Duration = Duration::from_secs(15);
/// For a run that should not wait out the gap.
const SHORT_GAP_PER_REQUEST: Duration = Duration::from_secs(5);
/// Hetzner's, whose allowance lasts an hour.
const PAGE_SIZE: usize = 50;
/// Runs that wait for a list count against `max_queued_runs`, and may fill only this part of it.
const PART_OF_QUEUE: usize = 4;

pub struct MemberLists {
    membership: Arc<Membership>,
    config: LiveConfig,
    /// By [`Pool::identity`].
    pools: Mutex<HashMap<String, Arc<PoolLists>>>,
}

struct PoolLists {
    latest: watch::Sender<Option<Arc<List>>>,
    lists_begun: AtomicU64,
    /// Held by the run that reads a list for all.
    reading: tokio::sync::Mutex<()>,
    requester: Requester,
}

pub struct List {
    pub members: Result<Vec<Server>, Error>,
    number: u64,
    read_at: Instant,
    /// About how many it took.
    requests: u32,
    gap: Duration,
}

impl List {
    fn longest_gap(&self) -> Duration {
        LONGEST_GAP.max(LONGEST_GAP_PER_REQUEST * self.requests)
    }

    fn gap_after(&self) -> Duration {
        let was_quiet = self.read_at.elapsed() >= 2 * self.longest_gap();
        if was_quiet { FIRST_GAP } else { (self.gap * GROWTH).min(self.longest_gap()) }
    }

    /// When a run that would like the next list by `wanted_by` gets it.
    fn next_at(&self, wanted_by: Instant) -> Instant {
        let short_gap = self.gap.min(SHORT_GAP_PER_REQUEST * self.requests);
        wanted_by.clamp(self.read_at + short_gap, self.read_at + self.gap)
    }
}

impl MemberLists {
    pub fn new(membership: Arc<Membership>, config: LiveConfig) -> Self {
        Self { membership, config, pools: Mutex::default() }
    }

    /// Whether the last list has the server. None if there is none, or it is so old that a new one can be had at once.
    pub fn recently_had(&self, pool: &Pool, sought: &Sought) -> Option<bool> {
        let latest = self.of_pool(pool).latest.borrow().clone();
        let list = latest.filter(|list| list.read_at.elapsed() < list.longest_gap())?;
        Some(list.members.as_ref().ok()?.iter().any(|member| sought.fits(member)))
    }

    /// How many lists of the pool have begun so far.
    pub fn begun(&self, pool: &Pool) -> u64 {
        self.of_pool(pool).lists_begun.load(Ordering::SeqCst)
    }

    /// A list that is not among the first `begun_before`. It comes within `patience`, if that leaves a short gap after the last.
    pub async fn next(&self, pool: &Pool, begun_before: u64, patience: Duration) -> Arc<List> {
        let shared = self.of_pool(pool);
        let mut lists = shared.latest.subscribe();
        let is_crowded = shared.latest.receiver_count() > self.config.get().server.max_queued_runs / PART_OF_QUEUE;
        let wanted_by = Instant::now() + if is_crowded { Duration::ZERO } else { patience };
        loop {
            let last = lists.borrow_and_update().clone();
            if let Some(list) = last.as_ref().filter(|list| list.number > begun_before) {
                return list.clone();
            }
            let read = async {
                if let Some(last) = &last {
                    sleep_until(last.next_at(wanted_by)).await;
                }
                let _turn = shared.reading.lock().await;
                let number = |list: &Option<Arc<List>>| list.as_ref().map(|list| list.number);
                if number(&shared.latest.borrow()) == number(&last) {
                    let list = self.read(&shared, pool, last.as_deref()).boxed().await;
                    shared.latest.send_replace(Some(list.into()));
                }
            };
            let news = async {
                tokio::select! { biased; _ = lists.changed() => {}, () = read => {} }
            };
            Requester::current().behind(&shared.requester, news).await;
        }
    }

    async fn read(&self, shared: &PoolLists, pool: &Pool, last: Option<&List>) -> List {
        let number = shared.lists_begun.fetch_add(1, Ordering::SeqCst) + 1;
        let gap = last.map_or(FIRST_GAP, List::gap_after);
        let found = shared.requester.scope(self.membership.members(pool)).await;
        let requests = found.as_ref().map_or(1, |(members, missing)| members.len().div_ceil(PAGE_SIZE) + missing.len());
        let requests = u32::try_from(requests.max(1)).unwrap_or(u32::MAX);
        List { members: found.map(|(members, _)| members), number, read_at: Instant::now(), requests, gap }
    }

    fn of_pool(&self, pool: &Pool) -> Arc<PoolLists> {
        let mut pools = self.pools.lock();
        if let Some(shared) = pools.get(&pool.identity) {
            return shared.clone();
        }
        let config = self.config.get();
        pools.retain(|identity, _| config.pools.values().any(|pool| pool.identity == *identity));
        let shared = Arc::new(PoolLists {
            latest: watch::Sender::new(None),
            lists_begun: AtomicU64::new(0),
            reading: Default::default(),
            requester: Requester::new(|| Rank::Rule),
        });
        pools.insert(pool.identity.clone(), shared.clone());
        shared
    }
}
