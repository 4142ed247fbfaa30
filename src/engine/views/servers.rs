//! How each server stands with its pool's input.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use rekindle_actions::Build;

use super::{DriftCheck, Listings};
use crate::api::{Error, ServerStatus, Standing, Status, StatusError, StatusQuery};
use crate::clock::Clock;
use crate::config::Pool;
use crate::engine::fleet::Accounts;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::server::ServerRecord;
use crate::engine::model::slot::PoolState;
use crate::engine::model::{ServerKey, Time};
use crate::engine::tables::{Locks, Pools, Servers, unless_unreadable};

/// Stands for the name of a server that a pool lists by its id, and that neither the cloud nor the store knows.
const NOT_AT_THE_CLOUD: &str = "(not at the cloud)";
/// For the pools, and again for the other servers. Together that is less than a daemon's client waits.
const CLOUD_PATIENCE: Duration = Duration::from_secs(40);

type Records = HashMap<ServerKey, ServerRecord>;

pub struct ServerViews {
    pub servers: Servers,
    pub pools: Pools,
    pub locks: Locks,
    pub accounts: Arc<Accounts>,
    pub listings: Listings,
    pub drift: DriftCheck,
    pub config: LiveConfig,
    pub clock: Clock,
}

impl ServerViews {
    /// The members of one pool; or those of all, and then every other server that the store knows.
    pub async fn status(&self, StatusQuery { pool: only, live }: StatusQuery) -> Result<Status, Error> {
        let pools = match &only {
            Some(name) => vec![self.config.pool(name)?],
            None => self.config.get().pools.values().cloned().collect(),
        };
        self.listings.forget_old(live);
        let mut records = self.servers.all().await?;
        let answers = join_all(pools.iter().map(|pool| in_time(self.members(pool, &records, live)))).await;
        if let (Some(Err(error)), true) = (answers.first(), answers.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut status = Status { servers: Vec::new(), errors: Vec::new() };
        for (pool, answer) in pools.iter().zip(answers) {
            match answer {
                Ok(members) => {
                    members
                        .servers
                        .iter()
                        .for_each(|it| _ = records.remove(&ServerKey::new(pool.cloud, &it.server_id)));
                    status.servers.extend(members.servers);
                    status.errors.extend(members.errors);
                }
                Err(error) => {
                    // Any of these may be its member.
                    records.retain(|_, record| record.account != pool.account);
                    status.errors.push(StatusError { pool: Some(pool.name.clone()), message: error.to_string() });
                }
            }
        }
        if only.is_none() {
            let mut others: Vec<_> = records.into_iter().filter(|(_, record)| record.moved_to.is_none()).collect();
            others.sort_by(|(_, a), (_, b)| (&a.account, &a.name, &a.id).cmp(&(&b.account, &b.name, &b.id)));
            let has_pools = !pools.is_empty();
            let answers = others.iter().map(|(key, record)| in_time(self.other(key, record, has_pools, live)));
            let answers = join_all(answers).await;
            add(&mut status, None, answers);
        }
        Ok(status)
    }

    pub async fn note_wanted_revisions(&self) -> Result<(), Error> {
        for pool in self.config.get().pools.values() {
            self.wanted_by(pool).await?;
        }
        Ok(())
    }

    async fn members(&self, pool: &Arc<Pool>, records: &Records, live: bool) -> Result<Status, Error> {
        let wanted = self.wanted_by(pool).await?;
        let account = &self.accounts.get(Some(&pool.account))?;
        let listed = self.listings.members(pool).await?;
        let (present, missing) = &*listed;
        let members =
            present.iter().map(|server| (&server.id, Some(server))).chain(missing.iter().map(|id| (id, None)));
        let answers = members.map(|(id, server)| {
            let key = ServerKey::new(pool.cloud, id);
            let record = records.get(&key).cloned().unwrap_or_default();
            let stored = record.clone().status(Some(&pool.name), wanted.as_ref());
            async move {
                let standing = match server {
                    None => self.standing_if_missing(&key, stored.standing).await?,
                    Some(server) if live => {
                        self.drift.standing(account, server, Some(pool), &record, stored.standing).await?
                    }
                    Some(_) => stored.standing,
                };
                let recorded_name = Some(record.name).filter(|name| !name.is_empty());
                let name = server.map(|server| server.name.clone()).or(recorded_name);
                Ok(ServerStatus {
                    account: pool.account.clone(),
                    server_id: key.id,
                    server_name: name.unwrap_or_else(|| NOT_AT_THE_CLOUD.into()),
                    standing,
                    ..stored
                })
            }
        });
        let mut status = Status { servers: Vec::new(), errors: Vec::new() };
        add(&mut status, Some(pool), join_all(answers.collect::<Vec<_>>()).await);
        Ok(status)
    }

    /// Without pools or `live`, the status needs no cloud and no credential.
    async fn other(
        &self,
        key: &ServerKey,
        record: &ServerRecord,
        has_pools: bool,
        live: bool,
    ) -> Result<ServerStatus, Error> {
        let stored = record.clone().status(None, None);
        let mut standing = match stored.standing {
            Standing::Current | Standing::Unknown if has_pools => Standing::NoPool,
            standing => standing,
        };
        let account = self.accounts.get(Some(&record.account));
        if live || (has_pools && account.is_ok()) {
            let account = account?;
            standing = match self.listings.server(&account, key).await? {
                None => self.standing_if_missing(key, standing).await?,
                Some(server) if live => self.drift.standing(&account, &server, None, record, standing).await?,
                Some(_) => standing,
            };
        }
        Ok(ServerStatus { standing, ..stored })
    }

    /// The cloud also lacks a server that a run is in the middle of recreating.
    async fn standing_if_missing(&self, server: &ServerKey, stored: Standing) -> Result<Standing, Error> {
        let is_at_work = stored == Standing::InDoubt && unless_unreadable(self.locks.holder(server).await)?.is_some();
        Ok(if is_at_work { stored } else { Standing::Gone })
    }

    /// What the pool's input asks for, and when this store first saw it ask for that.
    async fn wanted_by(&self, pool: &Pool) -> Result<Option<(Build, Time)>, Error> {
        let Some(build) = pool.wanted_build() else { return Ok(None) };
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

async fn in_time<T>(answer: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let late = format!("the cloud did not answer within {}; ask again", humantime::format_duration(CLOUD_PATIENCE));
    tokio::time::timeout(CLOUD_PATIENCE, answer).await.unwrap_or(Err(Error::Unavailable(late)))
}

/// A thousand servers that fail alike make one error.
fn add(status: &mut Status, pool: Option<&Pool>, answers: Vec<Result<ServerStatus, Error>>) {
    for answer in answers {
        let error = |error: Error| StatusError { pool: pool.map(|pool| pool.name.clone()), message: error.to_string() };
        match answer.map_err(error) {
            Ok(server) => status.servers.push(server),
            Err(error) if status.errors.contains(&error) => {}
            Err(error) => status.errors.push(error),
        }
    }
}
