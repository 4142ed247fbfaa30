//! What a run was asked to do. Once stored it stays the same until retention erases it, which
//! is what ties an approval to its input.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use rekindle_actions::CloudKind;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::api::{SkipCause, Trigger, TriggerKind};
use crate::config::Pool;
use crate::engine::model::{PoolName, RunId, Time, digest};

pub(super) const DEFAULT_START_WITHIN: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRequest {
    pub action: String,
    pub step_version: u32,
    pub account: String,
    pub cloud: CloudKind,
    /// Ids mean something only there, so no other endpoint may go on with the run.
    pub endpoint: String,
    /// With stand-ins for the fields in `secret_fields`, whose values are a document of their own.
    pub input: Map<String, Value>,
    pub secret_fields: Vec<String>,
    /// Equal for requests that ask for the same change.
    pub fingerprint: String,
    pub dry_run: bool,
    /// The run's id is derived rather than random, so another submitter may arrive at it too.
    pub keyed: bool,
    pub trigger: Trigger,
    /// Submitted to a daemon, so the server must be in a pool whoever drives the run.
    pub members_only: bool,
    pub required_pool: Option<PoolName>,
    /// The address by which a rule named the server. The input's `server_name` only stands in for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_ip: Option<IpAddr>,
    pub parent: Option<RunId>,
    pub retry_of: Option<RunId>,
    /// For a retry and its members: what brought the input first. The trigger is whoever retried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_trigger: Option<TriggerKind>,
    pub created_at: Time,
    pub published_at: Time,
    pub start_within: Option<Duration>,
    /// The input's place in the store's order of requests. A retry or a member has that of the run it comes from.
    /// None if an earlier release wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Time>,
    /// For a member: the end of its rollout's `start_within`, if that was given. Until then a busy server is asked again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout_start_by: Option<Time>,
    /// Why the submitter recorded the run as skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<SkipCause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
    /// For a schedule's tick: the rollout whose window closed, and whose untouched servers go first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takes_up: Option<RunId>,
    /// For an alert: its earlier run, which did not stop it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub still_firing_after: Option<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollback {
    /// The run or rollout that a person asked to undo.
    pub of: RunId,
    /// By server id: the run that is undone there.
    pub undoes: BTreeMap<String, RunId>,
    /// What follows from going back, for people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Rollback {
    pub(super) fn part_for(&self, server_id: &str) -> Self {
        let undoes = self.undoes.get_key_value(server_id).map(|(id, run)| (id.clone(), run.clone()));
        Self { of: self.of.clone(), undoes: undoes.into_iter().collect(), warnings: Vec::new() }
    }
}

impl StoredRequest {
    pub fn is_rollout(&self) -> bool {
        rekindle_actions::find(&self.action).is_ok_and(|action| action.is_rollout())
    }

    pub fn wipes(&self) -> bool {
        rekindle_actions::find(&self.action).is_ok_and(|action| action.wipes)
    }

    /// Someone sits and waits for the outcome, and would rather hear "no" than nothing.
    pub fn is_watched(&self) -> bool {
        matches!(self.trigger.kind, TriggerKind::Cli | TriggerKind::Terraform)
    }

    /// No reply carries the outcome to a person.
    pub fn is_unattended(&self) -> bool {
        !self.is_watched() && self.trigger.kind != TriggerKind::Http
    }

    /// What brought the input.
    pub fn origin(&self) -> TriggerKind {
        self.first_trigger.unwrap_or(self.trigger.kind)
    }

    /// The sender chose the input. A rule or a schedule only repeats what the config file holds.
    pub fn is_direct(&self) -> bool {
        !self.is_from_rule() && self.origin() != TriggerKind::Schedule
    }

    pub fn is_from_rule(&self) -> bool {
        matches!(self.origin(), TriggerKind::Rule | TriggerKind::Webhook)
    }

    /// Events can loop: a rebuild raises an alert that asks for a rebuild. People, retries and schedules cannot.
    pub fn can_loop(&self) -> bool {
        matches!(self.trigger.kind, TriggerKind::Nats | TriggerKind::Rule | TriggerKind::Webhook)
            && self.retry_of.is_none()
    }

    /// The request's deadline, should its server be in `pool`.
    pub fn start_by(&self, pool: Option<&Pool>) -> Time {
        let window_end = pool.and_then(|pool| pool.window.as_ref()?.next_close(self.published_at));
        match self.start_within {
            Some(span) => self.published_at + span,
            None => window_end.unwrap_or(self.published_at + DEFAULT_START_WITHIN),
        }
    }

    /// Whether this is a retry of `other`, or of its rollout, however often removed. Only those share their place in the
    /// order of requests.
    pub fn repeats(&self, other: &Self) -> bool {
        self.retry_of.is_some() && self.asked_at.is_some() && self.asked_at == other.asked_at
    }

    /// For a rollback's run on one server: the run that it undoes.
    pub fn undoes(&self) -> Option<&RunId> {
        self.rollback.as_ref()?.undoes.values().next()
    }

    /// A rollback never joins a request with the same input, which would end at another revision.
    pub fn keep_apart_if_rollback(&mut self) {
        if let Some(rollback) = &self.rollback {
            self.fingerprint = digest(&["rollback", &rollback.of, &self.fingerprint]);
        }
    }

    /// The input, with `server_ip` in place of the name that stands in for it.
    pub(super) fn shown_input(&self) -> Map<String, Value> {
        let mut input = self.input.clone();
        if let Some(address) = self.server_ip.and_then(|_| input.shift_remove("server_name")) {
            input.insert("server_ip".into(), address);
        }
        input
    }

    pub fn given(&self, field: &str) -> Option<String> {
        self.input.get(field)?.as_str().map(str::to_owned)
    }

    /// The whole input then counts as a secret that is no longer stored, so it can never be taken for an empty one.
    pub(super) fn erase_input(&mut self) {
        self.input.clear();
        self.rollback = None;
        self.secret_fields = vec!["input".into()];
    }
}
