//! What a run finds on its server and what it leaves there. A diff shows this, and a rollback reverses it.

use std::collections::BTreeMap;

use rekindle_actions::{Build, Findings, Next, Request, Setup};
use serde::{Deserialize, Serialize};

use super::RunId;
use super::server::ServerRecord;
use crate::api::DiffEffect;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub effect: DiffEffect,
    pub before: Setup,
    pub after: Setup,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<Caveat>,
    /// The run that installed `before` and failed. Only that run has its user data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_run: Option<RunId>,
    /// None if the server was broken already, and no good build of it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Earlier>,
    /// As [`Setup::secrets`], for the gates, which a rollback must pass too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub gate_secrets: BTreeMap<String, String>,
}

/// Why `before` says less than it might.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// The server's last change did not succeed.
    Broken,
    WipedByAnother,
    /// Only the store was read.
    NotChecked,
}

/// The last build that succeeded before the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    pub build: Build,
    pub setup: Setup,
    /// No other user data has been sent since, so the cloud still holds this build's.
    pub cloud_has_user_data: bool,
}

/// Where a server stands with the rollback of one run.
#[derive(Debug, PartialEq, Eq)]
pub enum Undo {
    Due,
    /// It runs the earlier build.
    Needless,
    /// By this run, or else by an adoption.
    Overtaken(Option<RunId>),
}

impl Change {
    /// `attempted` is what the server's last wipe was to install, if that did not succeed. Without `findings`, the
    /// cloud has not been asked.
    pub fn of(record: &ServerRecord, attempted: Option<Setup>, request: &Request, findings: Option<&Findings>) -> Self {
        let wanted = request.setup();
        let shown = findings.map(|findings| findings.shown.clone()).unwrap_or_default();
        let is_broken = record.is_unsettled();
        let is_wiped_by_another = findings.is_some_and(|findings| record.is_wiped_by_another(findings));
        let reached = record.reached.as_ref().filter(|_| !is_wiped_by_another);
        let recorded = reached.and_then(|reached| reached.setup.clone());
        let before = if is_broken { attempted } else { recorded.clone() }.unwrap_or_default().seen_as(&shown);
        // A run that did not succeed may or may not have left its user data at the cloud.
        let carried = if is_broken { &shown } else { &before };
        let (effect, after) = match findings.map(|findings| &findings.next) {
            Some(Next::Wipe(image)) => (DiffEffect::Wipe, carried.wiped_to(&wanted).with(image)),
            Some(Next::Match { .. }) => (DiffEffect::None, carried.matching(&wanted)),
            Some(Next::Spare) => (DiffEffect::None, before.clone()),
            None if request.wipes() => (DiffEffect::Wipe, carried.wiped_to(&wanted)),
            None => (DiffEffect::Change, before.with(&wanted)),
        };
        let earlier = if is_broken { recorded } else { Some(before.clone()) }.map(|setup| Earlier {
            build: reached.map(|reached| reached.build.clone()).unwrap_or_default(),
            setup,
            cloud_has_user_data: !is_broken && !wanted.has_user_data(),
        });
        let caveat = match findings {
            _ if is_broken => Some(Caveat::Broken),
            _ if is_wiped_by_another => Some(Caveat::WipedByAnother),
            None if request.wipes() => Some(Caveat::NotChecked),
            _ => None,
        };
        let secrets = request.secrets_to_keep().into_iter().map(|(field, (digest, _))| (field, digest));
        let gate_secrets = secrets.filter(|(field, _)| !wanted.secrets().contains_key(field)).collect();
        let failed_run = record.failed_run().cloned();
        Self { effect, before, after, caveat, failed_run, earlier, gate_secrets }
    }

    /// For people: the change from this one's end back to `earlier`.
    pub fn reversed(&self, earlier: &Earlier, record: &ServerRecord) -> Self {
        Self {
            effect: DiffEffect::Wipe,
            before: self.after.clone(),
            after: earlier.setup.clone(),
            caveat: record.is_unsettled().then_some(Caveat::Broken),
            failed_run: record.failed_run().cloned(),
            earlier: None,
            gate_secrets: BTreeMap::new(),
        }
    }

    /// `run` made this change. A later run that only built the same again has not overtaken it.
    pub fn undo(&self, run: &RunId, record: &ServerRecord) -> Undo {
        let present = record.present().and_then(|reached| reached.setup.as_ref());
        let runs = |setup: &Setup| present.is_some_and(|present| present.is_same_as(setup));
        if self.earlier.as_ref().is_some_and(|earlier| runs(&earlier.setup)) {
            Undo::Needless
        } else if record.last_run() == Some(run) || runs(&self.after) {
            Undo::Due
        } else {
            Undo::Overtaken(record.last_run().cloned())
        }
    }
}

impl Undo {
    /// Why `server` is not rolled back.
    pub fn refusal(&self, server: &str) -> Option<String> {
        let way_out = "To go back all the same, submit the earlier input";
        match self {
            Self::Due => None,
            Self::Needless => Some(format!("{server} already runs what it ran before")),
            Self::Overtaken(Some(run)) => Some(format!(
                "a newer build has come: run {run} has changed {server} since. Roll that run back first, or roll back \
                 the other servers by their own runs. {way_out}"
            )),
            Self::Overtaken(None) => Some(format!("{server} has been adopted or forgotten since. {way_out}")),
        }
    }
}
