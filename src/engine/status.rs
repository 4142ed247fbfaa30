//! Who is behind, and the gauges of `/metrics`.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rekindle_actions::{Build, CloudKind};
use tokio::time::Instant;

use super::revision::ServerRecord;
use super::{Engine, key, locked, pool};
use crate::api::{Error, ServerStatus, Standing, State};
use crate::config::{Members, Pool};

/// Dashboards ask often, and each answer costs allowance.
const MEMBERS_FRESH_FOR: Duration = Duration::from_secs(10);

/// By pool name.
pub type MemberCache = Mutex<HashMap<String, Listing>>;

/// Stands for the name of a server that a pool lists by its id, and that does not exist.
pub const NOT_AT_THE_CLOUD: &str = "(not at the cloud)";

pub struct Listing {
    at: Instant,
    of: Members,
    /// Ids and names.
    servers: Vec<(String, String)>,
}

/// The build that a pool's input asks for, read as the first wiping action on its cloud that takes those fields.
fn wanted_build(pool: &Pool, cloud: CloudKind) -> Option<Build> {
    let mut input = pool.input.clone();
    input.insert("server_id".into(), "0".into());
    let actions = rekindle_actions::catalog().iter().filter(|action| action.wipes && action.clouds.contains(&cloud));
    let request = actions.filter_map(|action| action.parse(input.clone().into()).ok()).next()?;
    Some(request.build().clone()).filter(|build| *build != Build::default())
}

fn status_of(server: ServerRecord, pool: Option<&str>, wanted: Option<&(Build, DateTime<Utc>)>) -> ServerStatus {
    let (reached, unsettled) = (server.reached.as_ref(), server.unsettled.first());
    let (standing, behind_since) = match (unsettled, reached, wanted) {
        (Some(first), ..) => (Standing::InDoubt, Some(first.at)),
        (None, None, wanted) => (Standing::Unknown, wanted.map(|(_, since)| *since)),
        (None, Some(reached), Some((build, since))) if !reached.build.covers(build) => {
            (Standing::Behind, Some(reached.at.max(*since)))
        }
        _ => (Standing::Current, None),
    };
    let reached = reached.filter(|_| unsettled.is_none());
    ServerStatus {
        pool: pool.map(str::to_owned),
        standing,
        reached: reached.map(|reached| reached.build.revision()),
        reached_at: reached.map(|reached| reached.at),
        wanted: wanted.map(|(build, _)| reached.map_or(build.clone(), |reached| reached.build.with(build)).revision()),
        behind_since,
        run_id: server.unsettled.last().map(|event| &event.run).or(reached.map(|reached| &reached.run)).cloned(),
        account: server.account,
        server_id: server.id,
        server_name: server.name,
    }
}

impl Engine {
    /// The members of one pool; or those of all, and then every other server that the store knows.
    pub(super) async fn server_statuses(&self, only: Option<&str>) -> Result<Vec<ServerStatus>, Error> {
        let (config, mut statuses) = (self.config(), Vec::new());
        only.map(|name| pool::configured(&config, name)).transpose()?;
        let mut known: HashMap<_, _> =
            self.documents().scan::<ServerRecord>(key::SERVERS, None, usize::MAX).await?.into_iter().collect();
        let mut listed = Vec::new();
        for (name, pool) in config.pools.iter().filter(|(name, _)| only.is_none_or(|only| only == *name)) {
            let (cloud, wanted) = (self.account(Some(&pool.account))?.kind, self.wanted_by(name, pool).await?);
            for (id, server_name) in self.member_names(name, pool).await? {
                let key = key::server(cloud, &id);
                let record = known.get(&key).cloned().unwrap_or_default();
                let record = ServerRecord { account: pool.account.clone(), id, name: server_name, ..record };
                statuses.push(status_of(record, Some(name), wanted.as_ref()));
                listed.push(key);
            }
        }
        listed.iter().for_each(|key| drop(known.remove(key)));
        let mut others: Vec<_> =
            known.into_values().filter(|server| only.is_none() && server.moved_to.is_none()).collect();
        others.sort_by(|a, b| (&a.account, &a.name, &a.id).cmp(&(&b.account, &b.name, &b.id)));
        statuses.extend(others.into_iter().map(|server| status_of(server, None, None)));
        Ok(statuses)
    }

    async fn member_names(&self, name: &str, pool: &Pool) -> Result<Vec<(String, String)>, Error> {
        let _turn = self.documents().turns.take(&format!("members of {name}")).await;
        let is_fresh = |listing: &&Listing| listing.of == pool.members && listing.at.elapsed() < MEMBERS_FRESH_FOR;
        if let Some(listing) = locked(&self.0.members).get(name).filter(is_fresh) {
            return Ok(listing.servers.clone());
        }
        let (servers, missing) = self.members_of(&self.account(Some(&pool.account))?, pool).await?;
        let missing = missing.into_iter().map(|id| (id, NOT_AT_THE_CLOUD.to_owned()));
        let servers: Vec<_> = servers.into_iter().map(|server| (server.id, server.name)).chain(missing).collect();
        locked(&self.0.members).insert(
            name.to_owned(),
            Listing { at: Instant::now(), of: pool.members.clone(), servers: servers.clone() },
        );
        Ok(servers)
    }

    /// What the pool's input asks for, and when this store first saw it ask for that.
    async fn wanted_by(&self, name: &str, pool: &Pool) -> Result<Option<(Build, DateTime<Utc>)>, Error> {
        let Some(build) = wanted_build(pool, self.account(Some(&pool.account))?.kind) else { return Ok(None) };
        let (revision, now) = (build.revision(), self.now());
        let note = |record: &mut pool::PoolRecord| {
            record.wanted.take_if(|(noted, _)| *noted != revision);
            record.wanted.get_or_insert((revision.clone(), now)).1
        };
        Ok(Some((build, self.update_pool(name, note).await?)))
    }

    pub(super) async fn note_wanted_revisions(&self) -> Result<(), Error> {
        for (name, pool) in &self.config().pools {
            self.wanted_by(name, pool).await?;
        }
        Ok(())
    }

    /// In the OpenMetrics text format. While the store is away, the gauges that come from it are left out.
    pub async fn render_metrics(&self) -> String {
        let mut scrape = self.0.metrics.scrape();
        scrape.flag("store_up", "Whether the store takes writes", self.ready().is_ok());
        let accounts = self.0.accounts.statuses();
        let remaining = accounts.iter().map(|account| (account.name.clone(), account.allowance.remaining.into()));
        scrape.gauges("cloud_allowance_remaining", "Requests left at the cloud", "account", remaining);
        let limit = accounts.iter().map(|account| (account.name.clone(), account.allowance.limit.into()));
        scrape.gauges("cloud_allowance_limit", "Requests in a full allowance", "account", limit);

        let stored = async {
            self.ready().map_err(Error::Unavailable)?;
            futures::try_join!(self.open_summaries(), self.pool_statuses(), self.frozen(), self.schedule_statuses())
        };
        if let Ok((open, pools, freeze, schedules)) = stored.await {
            let count = |state: State| (state.to_string(), open.iter().filter(|run| run.state == state).count() as i64);
            scrape.gauges(
                "runs",
                "Unfinished runs",
                "state",
                State::ALL.into_iter().filter(|state| !state.is_final()).map(count),
            );
            scrape.flag("frozen", "Whether new wipes are frozen", freeze.frozen);
            let by_pool = |reading: fn(&crate::api::PoolStatus) -> usize| {
                pools.iter().map(move |pool| (pool.name.clone(), reading(pool) as i64))
            };
            scrape.gauges(
                "pool_unavailable",
                "Servers that count against max_unavailable",
                "pool",
                by_pool(|pool| pool.unavailable.len()),
            );
            let broken = by_pool(|pool| pool.unavailable.iter().filter(|slot| slot.broken).count());
            scrape.gauges("pool_broken", "Servers that a run left broken", "pool", broken);
            scrape.gauges(
                "pool_breaker_tripped",
                "Whether the breaker has tripped",
                "pool",
                by_pool(|pool| pool.breaker_tripped.into()),
            );
            let successes = schedules
                .iter()
                .map(|schedule| (schedule.name.clone(), schedule.last_success.map_or(0, |at| at.timestamp())));
            let help = "When the schedule's last good rollout ended, or 0";
            scrape.gauges("schedule_last_success_timestamp_seconds", help, "schedule", successes);
        }
        scrape.into_text()
    }
}
