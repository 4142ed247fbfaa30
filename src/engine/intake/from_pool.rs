//! `from_pool`: lays a request over its pool's `input`. That happens once, at intake, so a reload cannot change what
//! was approved, and a retry repeats the same input.

use std::sync::Arc;

use futures::future::try_join_all;
use rekindle_actions::{Account, Fleet, Request, Selector, Server};

use super::prepare::fleet_pool;
use crate::api::{Error, Submission};
use crate::config::Pool;
use crate::engine::fleet::{Accounts, Membership};
use crate::engine::live_config::LiveConfig;

pub struct PoolInputs {
    pub accounts: Arc<Accounts>,
    pub membership: Arc<Membership>,
    pub config: LiveConfig,
}

impl PoolInputs {
    /// Leaves a submission without `from_pool` as it is.
    pub async fn fill_in(&self, mut submission: Submission) -> Result<Submission, Error> {
        if submission.input["from_pool"] != true {
            return Ok(submission);
        }
        let request = rekindle_actions::find(&submission.action)?.parse(submission.input.clone())?;
        let pool = match fleet_pool(&request).or(submission.pool.as_deref()).or(request.required_pool()) {
            Some(name) => self.config.pool(name)?,
            None => self.pool_of_first_server(&request).await?,
        };
        if pool.input.is_empty() {
            return Err(Error::Invalid(format!(
                "pool {} has no `input` for `from_pool` to start from; add one to the config file, or give the fields",
                pool.name
            )));
        }
        for (name, value) in &pool.input {
            if submission.input[name].is_null() {
                submission.input[name] = value.clone();
            }
        }
        // Any server that is not in this pool is then refused.
        submission.pool = Some(pool.name.clone());
        Ok(submission)
    }

    async fn pool_of_first_server(&self, request: &Request) -> Result<Arc<Pool>, Error> {
        let (account, endpoint) = self.accounts.with_endpoint(request.account())?;
        let server = named_servers(request, &account, 1).await?.into_iter().next().ok_or_else(|| {
            Error::Invalid(format!("account {} has no such server; check the id, name or selector", account.name))
        })?;
        let config = self.config.get();
        let pools = self.membership.pools_selecting(&config, &account.name, account.kind, &endpoint, &server);
        pools.await?.into_iter().next().ok_or_else(|| {
            Error::Invalid(format!(
                "{} is in no pool, so `from_pool` has nothing to start from; name the config file with --config, or give the fields",
                server.title()
            ))
        })
    }
}

/// Those that the cloud has, of the servers that a request gives by id, name or selector. It reads at most `most_ids` ids.
pub(super) async fn named_servers(request: &Request, account: &Account, most_ids: usize) -> Result<Vec<Server>, Error> {
    let ids = match (request.rollout().map(|rollout| &rollout.fleet), request.server_name()) {
        (Some(Fleet::Selector(text)), _) => return Ok(account.select(&Selector::parse(account.kind, text)?).await?),
        (Some(Fleet::Ids(ids)), _) => ids.iter().take(most_ids).map(String::as_str).collect(),
        (_, Some(name)) => return Ok(account.named(name).await?),
        _ => vec![request.server_id().unwrap_or_default()],
    };
    let ids = ids.into_iter().map(|id| account.canonical_id(id)).collect::<Result<Vec<_>, _>>()?;
    Ok(try_join_all(ids.iter().map(|id| account.server(id))).await?.into_iter().flatten().collect())
}
