//! From a request to exactly one run. The write of the run, under an id derived from its key, is what decides.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use rekindle_actions::{Fleet, Request};
use tokio::time::Instant;

use super::record::{Marker, Order, Record, Stored};
use super::vault::Secrets;
use super::{Engine, Role, key, locked};
use crate::api::{Error, State, Submission, Submitted};
use crate::config::Pool;

const DEFAULT_START_WITHIN: Duration = Duration::from_secs(3600);
const SUBMIT_PATIENCE: Duration = Duration::from_secs(2);

/// A run that is not stored yet.
pub struct Draft {
    pub record: Record,
    pub request: Request,
    secrets: Secrets,
}

impl Draft {
    /// Gives a retry or a rollout's member an id that a repeat arrives at again.
    pub fn derive_id(&mut self, parts: &[&str]) {
        (self.record.id, self.record.order.keyed) = (key::derive_id(parts), true);
    }
}

pub fn start_by(order: &Order, pool: Option<&Pool>) -> DateTime<Utc> {
    let window_end = pool.and_then(|pool| pool.window.as_ref()?.next_close(order.published_at));
    match order.start_within {
        Some(span) => order.published_at + span,
        None => window_end.unwrap_or(order.published_at + DEFAULT_START_WITHIN),
    }
}

impl Engine {
    pub(super) async fn submit_request(&self, mut submission: Submission) -> Result<Submitted, Error> {
        let request = rekindle_actions::find(&submission.action)?.parse(submission.input.take())?;
        let draft = self.draft(request, &submission)?;
        let (record, created) = self.enter_draft(draft, submission.detach).await?;
        Ok(Submitted { run: self.view(&record).await, created })
    }

    /// Settles everything that needs neither the store nor the cloud. `submission` gives the circumstances only.
    pub(super) fn draft(&self, request: Request, submission: &Submission) -> Result<Draft, Error> {
        let (config, now) = (self.config(), self.now());
        let required_pool = match request.rollout().map(|rollout| &rollout.fleet) {
            Some(Fleet::Pool(name)) => Some(name.clone()),
            _ => submission.pool.clone(),
        };
        let pool = required_pool.as_deref().map(|name| super::pool::configured(&config, name)).transpose()?;
        let account = self.account(request.account().or(pool.map(|pool| pool.account.as_str())))?;
        if let Some(pool) = pool.filter(|pool| pool.account != account.name) {
            return Err(Error::Invalid(format!("that pool belongs to account {}; leave out `account`", pool.account)));
        }
        let idempotency_key = request.idempotency_key().or(submission.default_key.as_deref());
        let id = match idempotency_key {
            // A dry run uses up no key, yet one that is redelivered should not be recorded twice.
            Some(key) if request.is_dry_run() => {
                submission.default_key.as_deref().map(|_| key::derive_id(&["dry run", key, request.fingerprint()]))
            }
            key => key.map(|key| key::derive_id(&["key", key])),
        };
        let (input, secret_input) = request.split_secrets();
        let order = Order {
            action: request.definition.name.to_owned(),
            step_version: request.definition.step_version,
            endpoint: config.accounts.get(&account.name).map(|account| account.endpoint.clone()).unwrap_or_default(),
            fingerprint: key::derive_id(&[&account.name, request.fingerprint()]),
            account: account.name,
            cloud: account.kind,
            input,
            secret_fields: secret_input.keys().cloned().collect(),
            dry_run: request.is_dry_run(),
            keyed: id.is_some(),
            trigger: submission.trigger.clone(),
            members_only: self.0.role == Role::Daemon,
            required_pool,
            parent: None,
            retry_of: None,
            created_at: now,
            published_at: submission.published_at.map_or(now, |published| published.min(now)),
            start_within: request.start_within(),
        };
        let start_by = start_by(&order, pool);
        let mut record = Record::new(id.unwrap_or_else(key::random_id), order, start_by);
        record.sealed_with = self.key_name().filter(|_| !secret_input.is_empty());
        match (&submission.skip, request.check(Some(account.kind))) {
            (Some(reason), _) => record.enter(State::Skipped, reason, now),
            (None, Err(refusal)) => record.enter(State::Refused, refusal.to_string(), now),
            (None, Ok(warnings)) => record.journal.warnings = warnings,
        }
        Ok(Draft { record, request, secrets: Secrets { input: secret_input, ..Secrets::default() } })
    }

    /// Stores the draft, unless it repeats or joins a run. Returns the run, and whether it is new.
    pub(super) async fn enter_draft(&self, draft: Draft, detach: bool) -> Result<(Record, bool), Error> {
        let Draft { mut record, request, secrets } = draft;
        let joins = !record.state.is_final() && !record.order.dry_run;
        let _turn = self.documents().turns.take(&key::join(&record.order.fingerprint)).await;
        loop {
            if record.order.keyed
                && let Some(first) = self.find_record(&record.id).await?
            {
                return self.attach(first, &record, detach).await;
            }
            if joins && let Some(unfinished) = self.unfinished_equal(&mut record).await? {
                let unfinished = self.extend_deadline(unfinished, &record.order).await?;
                let needs_alias = record.order.keyed && unfinished.id != record.id;
                if needs_alias && !self.create_alias(&record.id, &unfinished.id).await? {
                    continue;
                }
                return self.attach(unfinished, &record, detach).await;
            }
            let _place = match self.take_place(&record) {
                Ok(place) => place,
                Err(refusal) => return self.forget_join(&record.id, &record.order.fingerprint).await.and(Err(refusal)),
            };
            let drives = !detach || record.state.is_final() || self.0.role == Role::Daemon;
            if drives {
                record.owner = Some(self.alive_node().await?.to_owned());
            }
            if self.create_run(&record, &secrets).await? {
                if drives {
                    self.start_worker(record.clone(), Some(request));
                }
                return Ok((record, true));
            }
        }
    }

    /// Finds the unfinished run with the same fingerprint, or else makes `record` the one that others will find.
    async fn unfinished_equal(&self, record: &mut Record) -> Result<Option<Record>, Error> {
        let key = key::join(&record.order.fingerprint);
        let mut stale = None;
        loop {
            let claim = |named: &mut Option<String>| {
                if named.is_none() || *named == stale {
                    *named = Some(record.id.clone());
                }
                named.clone().unwrap_or_default()
            };
            let named = self.documents().update(&key, claim).await?;
            if named == record.id {
                return Ok(None);
            }
            match self.await_record(&named).await? {
                Some(other) if !other.state.is_final() && other.order.fingerprint == record.order.fingerprint => {
                    if !self.supersede(&other, record).await? {
                        return Ok(Some(other));
                    }
                    stale = Some(named);
                }
                Some(_) => stale = Some(named),
                // Both requests now race to create one run under that id, and the loser joins it.
                None if !record.order.keyed => {
                    (record.id, record.order.keyed) = (named, true);
                    return Ok(None);
                }
                None => stale = Some(named),
            }
        }
    }

    /// A request that joined a run which is about to be cancelled, or refused as too late, would be lost with it.
    /// True if `other` now certainly sends nothing.
    async fn supersede(&self, other: &Record, fresh: &Record) -> Result<bool, Error> {
        let (config, now) = (self.config(), self.now());
        // Until its server was read, a run may turn out to have any pool's window.
        let pools = config.pools.iter().filter(|(name, _)| other.pool.as_ref().is_none_or(|pool| pool == *name));
        let deadline = pools.map(|(_, pool)| start_by(&other.order, Some(pool))).fold(other.start_by, Ord::max);
        let overdue = now > deadline && now <= fresh.start_by;
        if other.changed() || other.state == State::Running || !(overdue || other.cancel_requested) {
            return Ok(false);
        }
        match self.cancel(&other.id, &format!("run {}", fresh.id), true).await {
            Ok(_) => Ok(true),
            Err(Error::Conflict(_)) => Ok(self.record(&other.id).await?.state.is_final()),
            Err(error) => Err(error),
        }
    }

    /// A run waits for as long as any request that joined it would have. An approval keeps its expiry.
    async fn extend_deadline(&self, run: Record, joining: &Order) -> Result<Record, Error> {
        let config = self.config();
        let until = start_by(joining, run.pool.as_ref().and_then(|name| config.pools.get(name)));
        let gains = |run: &Record| {
            matches!(run.state, State::Queued | State::AwaitingApproval) && !run.approved && until > run.start_by
        };
        if !gains(&run) {
            return Ok(run);
        }
        let extend =
            |run: &mut Record| gains(run).then(|| (run.wanted_until, run.start_by) = (Some(until), until)).ok_or(());
        let run = self.update_record(&run.id, extend).await?.unwrap_or(run);
        self.nudge(&run.id).await.and(Ok(run))
    }

    /// A submitter may be between its two writes, or may have died there.
    async fn await_record(&self, id: &str) -> Result<Option<Record>, Error> {
        let (key, deadline) = (key::run(id), Instant::now() + SUBMIT_PATIENCE);
        let mut written = self.documents().listen(&key);
        loop {
            match self.find_record(id).await? {
                None if Instant::now() < deadline => {
                    written.wait(deadline.saturating_duration_since(Instant::now())).await
                }
                record => return Ok(record),
            }
        }
    }

    async fn attach(&self, run: Record, asked: &Record, detach: bool) -> Result<(Record, bool), Error> {
        if run.order.fingerprint != asked.order.fingerprint {
            return Err(Error::Conflict(format!(
                "this idempotency key belongs to run {}, which had another input; use a new key for a new request",
                run.id
            )));
        }
        Ok((if detach { run } else { self.want(run).await? }, false))
    }

    async fn create_alias(&self, id: &str, target: &str) -> Result<bool, Error> {
        let created = self.documents().create(&key::run(id), &Stored::Alias(target.to_owned())).await?;
        if created {
            self.forget_key_later(id).await?;
        }
        Ok(created)
    }

    /// What the run refers to is written first, so a crash in between leaves only litter, which is swept up.
    async fn create_run(&self, record: &Record, secrets: &Secrets) -> Result<bool, Error> {
        let marker =
            Marker { created_at: record.order.created_at, fingerprint: record.order.fingerprint.clone(), nudges: 0 };
        let stores_secrets = !secrets.input.is_empty() && !record.state.is_final();
        let secrets =
            async { if stores_secrets { self.store_new_secrets(record, secrets.clone()).await } else { Ok(()) } };
        let mark = async {
            let key = key::open(&record.id);
            if self.documents().create(&key, &marker).await? {
                return Ok(());
            }
            self.documents().update(&key, |left| *left = Some(marker.clone())).await
        };
        futures::try_join!(mark, secrets)?;
        if self.write_new_run(record).await? {
            return Ok(true);
        }
        let is_twin = |winner: &Record| winner.id == record.id && winner.order.fingerprint == record.order.fingerprint;
        match self.find_record(&record.id).await?.filter(is_twin) {
            Some(twin) if twin.state.is_final() => self.clean_up(&twin).await?,
            Some(_) => {}
            None => self.documents().delete(&key::secrets(&record.id, &record.order.fingerprint)).await?,
        }
        Ok(false)
    }

    /// A write that errors may have landed, and the run would then go ahead although its caller saw a failure.
    async fn write_new_run(&self, record: &Record) -> Result<bool, Error> {
        let error = match self.documents().create(&key::run(&record.id), &Stored::Run(Box::new(record.clone()))).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        match self.find_record(&record.id).await {
            Ok(Some(run)) if (run.order.created_at, &run.owner) == (record.order.created_at, &record.owner) => Ok(true),
            _ => Err(Error::Unavailable(format!(
                "{error}. Run {} may have been stored and may still start; look for it before you ask again without a key",
                record.id
            ))),
        }
    }

    /// The result counts as an unfinished run until it is dropped.
    fn take_place(&self, record: &Record) -> Result<Arc<()>, Error> {
        let (limit, entering) = (self.config().server.max_queued_runs, locked(&self.0.entering));
        let others = Arc::strong_count(&entering) - 1;
        if self.0.closing.is_cancelled() {
            return Err(Error::Unavailable("rekindle is shutting down; send the request again".into()));
        }
        // A rollout that was let in may finish.
        if record.order.parent.is_none() && !record.state.is_final() && self.unfinished_count() + others >= limit {
            return Err(Error::Full(format!(
                "{limit} runs are unfinished, which is the limit; wait, cancel some, or raise `max_queued_runs`"
            )));
        }
        Ok(entering.clone())
    }
}
