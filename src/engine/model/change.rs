//! What a run finds on its server and what it leaves there. A diff shows this, and a rollback reverses it.

use std::collections::BTreeMap;

use rekindle_actions::{Build, Findings, Next, Request, Setup};
use serde::{Deserialize, Serialize};

use super::server::ServerRecord;
use super::{Run, RunId};
use crate::api::DiffEffect;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub effect: DiffEffect,
    pub before: Setup,
    pub after: Setup,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caveat: Option<Caveat>,
    /// The wipe brings no user data, so whatever the cloud holds runs again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reruns_user_data: bool,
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

/// Why `before` is not simply the build on record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    /// The server's last wipe did not succeed.
    Broken,
    /// A run has changed the user data that the cloud holds, or has tried to, and has left the disk alone.
    HalfChanged,
    WipedByAnother,
    /// The cloud shows another value of a field that is the same by the store.
    EditedByAnother,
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

/// What the store knows of a server before a run.
struct Past {
    on_disk: Setup,
    earlier: Option<Earlier>,
    caveat: Option<Caveat>,
    failed_run: Option<RunId>,
}

impl Past {
    /// `last` is the run that has left the record unsettled, if one has.
    fn of(record: &ServerRecord, last: Option<&Run>, findings: Option<&Findings>) -> Self {
        let shown = findings.map(|findings| findings.shown.clone()).unwrap_or_default();
        let is_wiped_by_another = findings.is_some_and(|findings| record.is_wiped_by_another(findings));
        let reached = record.reached.as_ref().filter(|_| !is_wiped_by_another);
        let build = reached.map(|reached| reached.build.clone()).unwrap_or_default();
        let recorded = reached.and_then(|reached| reached.setup.clone());
        if !record.is_unsettled() {
            let on_disk = recorded.unwrap_or_default().seen_as(&shown);
            let earlier = Some(Earlier { build, setup: on_disk.clone(), cloud_has_user_data: true });
            let caveat = is_wiped_by_another.then_some(Caveat::WipedByAnother);
            return Self { on_disk, earlier, caveat, failed_run: None };
        }
        match last.and_then(|run| Some((run, run.change()?))) {
            Some((run, change)) if run.journal.erased_disk() => Self {
                on_disk: change.after.seen_as(&shown),
                earlier: change.earlier.clone(),
                caveat: Some(Caveat::Broken),
                failed_run: Some(run.id.clone()),
            },
            Some((_, change)) => Self {
                on_disk: change.before.seen_as(&shown),
                earlier: change.earlier.clone(),
                caveat: change.caveat.filter(|caveat| *caveat == Caveat::Broken).or(Some(Caveat::HalfChanged)),
                failed_run: change.failed_run.clone(),
            },
            None => {
                let earlier = recorded.map(|setup| Earlier { build, setup, cloud_has_user_data: false });
                Self { on_disk: shown, earlier, caveat: Some(Caveat::Broken), failed_run: None }
            }
        }
    }
}

impl Change {
    /// `last` is the record's [failed run](ServerRecord::failed_run). Without `findings`, the cloud has not been asked.
    pub fn of(record: &ServerRecord, last: Option<&Run>, request: &Request, findings: Option<&Findings>) -> Self {
        let wanted = request.setup();
        let Past { on_disk: before, earlier, caveat, failed_run } = Past::of(record, last, findings);
        let next = findings.map(|findings| &findings.next);
        let is_dropped = matches!(next, Some(Next::Wipe { drops_user_data: true, .. }));
        // A run that did not succeed may or may not have left its user data at the cloud.
        let carried =
            if record.is_unsettled() || is_dropped { before.clone().without_user_data() } else { before.clone() };
        let (effect, after) = match next {
            Some(Next::Wipe { installs, .. }) => (DiffEffect::Wipe, carried.wiped_to(&wanted).with(installs)),
            Some(Next::Match { .. }) => (DiffEffect::None, carried.matching(&wanted)),
            Some(Next::Spare) => (DiffEffect::None, before.clone()),
            None if request.wipes() => (DiffEffect::Wipe, carried.wiped_to(&wanted)),
            None => (DiffEffect::Change, before.with(&wanted)),
        };
        let leaves_user_data = !wanted.has_user_data() && !is_dropped;
        let earlier =
            earlier.map(|it| Earlier { cloud_has_user_data: it.cloud_has_user_data && leaves_user_data, ..it });
        let is_edited = |findings: &Findings| {
            before
                .beside(&after)
                .iter()
                .any(|it| !it.differs && findings.contradicted.iter().any(|name| name == it.name))
        };
        let caveat = caveat.or(match findings {
            Some(findings) => is_edited(findings).then_some(Caveat::EditedByAnother),
            None => request.wipes().then_some(Caveat::NotChecked),
        });
        let secrets = request.secrets_to_keep().into_iter().map(|(field, (digest, _))| (field, digest));
        let gate_secrets = secrets.filter(|(field, _)| !wanted.secrets().contains_key(field)).collect();
        let reruns_user_data = effect == DiffEffect::Wipe && leaves_user_data;
        Self { effect, before, after, caveat, reruns_user_data, failed_run, earlier, gate_secrets }
    }

    /// `run` made this change, and `last` is the record's [last run](ServerRecord::last_run). Neither a retry of the
    /// same request nor a run that only built the same again has overtaken it.
    pub fn undo(&self, run: &Run, record: &ServerRecord, last: Option<&Run>) -> Undo {
        let present = record.present().and_then(|reached| reached.setup.as_ref());
        let runs = |setup: &Setup| present.is_some_and(|present| present.is_same_as(setup));
        let is_own = |last: &Run| last.id == run.id || last.request.repeats(&run.request);
        if self.earlier.as_ref().is_some_and(|earlier| runs(&earlier.setup)) {
            Undo::Needless
        } else if last.is_some_and(is_own) || runs(&self.after) {
            Undo::Due
        } else {
            Undo::Overtaken(record.last_run().cloned())
        }
    }

    /// Whether the cloud shows that someone else has wiped the server since this change, or since it failed.
    pub fn is_overwritten(&self, findings: &Findings) -> bool {
        let mut possible = [&self.before, &self.after].into_iter().chain(self.earlier.iter().map(|it| &it.setup));
        findings.is_wiped_by_another || possible.all(|setup| setup.is_contradicted_by(&findings.shown))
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
