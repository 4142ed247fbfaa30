//! `rekindle adopt`: records, on a person's word, that a pool's members run its input. It sends nothing to them.

use std::sync::Arc;

use futures::future::join_all;
use rekindle_actions::{Account, FieldPair, Next, Server, check_line};

use super::driver::{Inspection, Inspector};
use super::fleet::{Accounts, Membership, Revisions};
use super::model::ServerKey;
use super::model::change::Change;
use super::model::server::{Reached, ServerRecord};
use super::node::random_id;
use super::tables::{Audit, Servers};
use crate::api::{Act, AdoptOutcome, AdoptRequest, AdoptedServer, Adoption, AuditEntry, Error};
use crate::clock::Clock;
use crate::config::Pool;

pub struct Adopter {
    pub servers: Servers,
    pub audit: Audit,
    pub revisions: Revisions,
    pub accounts: Arc<Accounts>,
    pub membership: Arc<Membership>,
    pub inspector: Inspector,
    pub clock: Clock,
}

/// A member that has passed the check.
struct Candidate {
    key: ServerKey,
    seen: ServerRecord,
    new: ServerRecord,
    inspection: Inspection,
    is_current: bool,
}

impl Adopter {
    pub async fn adopt(&self, pool: &Arc<Pool>, request: AdoptRequest, by: &str) -> Result<Adoption, Error> {
        if pool.wanted_build().is_none() {
            let name = &pool.name;
            return Err(Error::Invalid(format!(
                "pool {name} has no `input` that says what its servers run; add an image or user data to it"
            )));
        }
        request.reason.iter().try_for_each(|reason| check_line("reason", reason))?;
        let account = self.accounts.get(Some(&pool.account))?;
        let members = self.chosen(pool, &account, request.server_ids).await?;
        let checks: Vec<_> = members.iter().map(|server| self.check(pool, &account, server, by)).collect();
        let checked = join_all(checks).await;
        let news = checked.iter().flatten().filter(|candidate| !candidate.is_current);
        let server_ids: Vec<_> = news.map(|candidate| candidate.key.id.clone()).collect();
        // First, so that no adoption is ever off the record.
        if !request.dry_run && !server_ids.is_empty() {
            let entry = AuditEntry::new(Act::Adopt, by, self.clock.now());
            let (pool, reason) = (Some(pool.name.clone()), request.reason);
            self.audit.add(&AuditEntry { pool, server_ids, reason, ..entry }).await?;
        }
        let mut servers = Vec::new();
        for (server, checked) in members.into_iter().zip(checked) {
            let recorded = match checked {
                Ok(candidate) if !request.dry_run => self.record(candidate).await,
                checked => checked,
            };
            let (outcome, message) = match recorded {
                Ok(candidate) if candidate.is_current => (AdoptOutcome::Current, None),
                Ok(candidate) => (AdoptOutcome::Adopted, overruled(&candidate).map(str::to_owned)),
                Err(error) => (AdoptOutcome::Refused, Some(error.to_string())),
            };
            servers.push(AdoptedServer { server_id: server.id, server_name: server.name, outcome, message });
        }
        Ok(Adoption { servers })
    }

    async fn chosen(&self, pool: &Pool, account: &Account, ids: Option<Vec<String>>) -> Result<Vec<Server>, Error> {
        let (mut members, _) = self.membership.members(pool).await?;
        if let Some(ids) = ids {
            let ids = ids.iter().map(|id| account.canonical_id(id)).collect::<Result<Vec<_>, _>>()?;
            if let Some(id) = ids.iter().find(|id| members.iter().all(|member| member.id != **id)) {
                let name = &pool.name;
                return Err(Error::Invalid(format!(
                    "server {id} is not a member of pool {name}; `rekindle status --pool {name}` lists them"
                )));
            }
            members.retain(|member| ids.contains(&member.id));
        }
        if members.is_empty() {
            return Err(Error::Invalid(format!("there is no member of pool {} to adopt", pool.name)));
        }
        Ok(members)
    }

    async fn check(&self, pool: &Arc<Pool>, account: &Account, server: &Server, by: &str) -> Result<Candidate, Error> {
        let key = ServerKey::new(pool.cloud, &server.id);
        let seen = self.servers.get(&key).await?;
        let inspection = self.inspector.inspect(account, server, Some(pool)).await?.ok_or_else(at_work)?;
        let Inspection { request, findings } = &inspection;
        let Next::Match { build, mark } = findings.next.clone() else { return Err(at_work()) };
        if findings.is_not_installed {
            return Err(Error::Conflict("the cloud shows an install that has failed or is under way".into()));
        }
        if !findings.contradicted.is_empty() {
            let fields = differences(&inspection).join(" and ");
            return Err(Error::Conflict(format!(
                "the cloud shows that it differs from the pool's input in {fields}; wipe it, or change that input"
            )));
        }
        let is_current =
            !seen.is_wiped_by_another(findings) && seen.present().is_some_and(|reached| reached.build.covers(&build));
        let reached = Reached {
            build,
            mark,
            run: random_id().as_str().into(),
            at: self.clock.now(),
            setup: Some(Change::of(&seen, None, request, Some(findings)).after),
            adopted_by: Some(by.to_owned()),
        };
        let mut new = seen.clone();
        new.describe(&account.name, &server.id, &server.name);
        if is_current {
            new.confirm(reached)
        } else {
            new.reach(reached)
        }
        Ok(Candidate { key, seen, new, inspection, is_current })
    }

    /// Also for a server that is current, whose user data may not be kept yet.
    async fn record(&self, candidate: Candidate) -> Result<Candidate, Error> {
        let Candidate { key, seen, new, inspection, .. } = &candidate;
        let is_recorded = self.revisions.record(key, seen, new.clone(), &inspection.request.secrets_to_keep()).await?;
        if is_recorded { Ok(candidate) } else { Err(at_work()) }
    }
}

/// With both values, where the cloud shows its own.
fn differences(Inspection { request, findings }: &Inspection) -> Vec<String> {
    let pairs = findings.shown.beside(&request.setup());
    let describe = |name: &String| match pairs.iter().find(|pair| pair.name == name) {
        Some(FieldPair { before: Some(shown), after: Some(wanted), .. }) => format!("{name}: {shown}, not {wanted}"),
        _ => name.clone(),
    };
    findings.contradicted.iter().map(describe).collect()
}

fn at_work() -> Error {
    Error::Conflict("a run is at work on it; let that end, and ask again".into())
}

/// What the store knew that speaks against the person's word.
fn overruled(Candidate { seen, inspection, .. }: &Candidate) -> Option<&'static str> {
    if seen.is_unsettled() {
        Some("its last change did not succeed")
    } else if seen.is_wiped_by_another(&inspection.findings) {
        Some("someone else has wiped it")
    } else {
        seen.reached.as_ref().map(|_| "the store had it on another build")
    }
}
