//! Whether the facts prove the boot. It passes on all three: the system booted after the wipe, it holds the user data
//! that was sent, and cloud-init finished its first boot without error.

use std::time::Duration;

use super::facts::Facts;
use super::log::{LoggedBoot, PowerChange, is_module};
use super::status::{BootError, Stage, Status};
use crate::model::{Boot, BootStatus};
use crate::user_data::{self, Filled};

pub(super) struct Expected<'a> {
    pub since_wipe: Duration,
    pub user_data: Option<&'a Filled>,
    /// The cloud fills in each `{{ … }}` before the server gets the text.
    pub has_variables: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Wait(Wait),
    Fail(Failure),
    Pass(Vec<Caveat>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Wait {
    /// With what ssh said.
    Unreachable(String),
    KeyRefused(String),
    NoShell(String),
    /// With the user that the image asks for. It may be the old system that says so, so this is no failure yet.
    WrongUser(String),
    OldSystem,
    NotStarted,
    Running(Stage),
    Rebooting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    NoCloudInit,
    Disabled,
    NoFirstBoot,
    FoundNoCloud,
    OtherUserData,
    UserDataGone,
    NotRoot,
    DroppedUserData,
    /// With the modules that failed. None is named if a stage failed outside its modules.
    Errors(Vec<String>),
    /// A reboot ended the first boot early, in this module.
    CutOff(Option<String>),
}

/// What a passed boot leaves open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Caveat {
    NoUserDataSent,
    FirstBootNotLogged,
    ScriptRebooted,
    PowersOff,
}

/// cloud-init's work on this system, over all its boots.
struct Work<'a> {
    status: &'a Status,
    /// The boots that a reboot has ended.
    earlier: &'a [LoggedBoot],
    current: Option<&'a LoggedBoot>,
    /// cloud-init is gone from this boot, so `status` is an earlier boot's and will not change.
    is_over: bool,
}

/// The verdict, and what the server said of its boot.
pub(super) fn judge(facts: &Facts, expected: &Expected<'_>) -> (Verdict, Boot) {
    let untold = |verdict, status| (verdict, Boot { status, ..Boot::default() });
    if facts.uptime > expected.since_wipe {
        return untold(Verdict::Wait(Wait::OldSystem), BootStatus::Unknown);
    }
    // Stopping makes cloud-init report errors that are none of the user data's.
    if facts.going_down {
        return untold(Verdict::Wait(Wait::Rebooting), BootStatus::Running);
    }
    let is_recent = facts.first_boot_age.is_some_and(|age| age <= expected.since_wipe);
    let work = match (&facts.status, &facts.stored_status) {
        (Some(status), _) => {
            let (current, earlier) = facts.boots.split_last().unzip();
            Work { status, earlier: earlier.unwrap_or_default(), current, is_over: false }
        }
        _ if facts.installed && !facts.disabled => {
            return untold(Verdict::Wait(Wait::NotStarted), BootStatus::NotStarted);
        }
        // User data may disable or remove cloud-init, and then reboot.
        (None, Some(status)) if is_recent => Work { status, earlier: &facts.boots, current: None, is_over: true },
        _ if facts.installed => return untold(Verdict::Fail(Failure::Disabled), BootStatus::Disabled),
        _ => return untold(Verdict::Fail(Failure::NoCloudInit), BootStatus::Missing),
    };
    // The log decides it where it can, since a server's clock may jump during its first boot.
    let had_first_boot = is_recent || (work.current.is_some() && work.earlier.is_empty());
    let work = if had_first_boot { work } else { Work { earlier: &[], current: None, ..work } };
    let verdict = work.verdict(facts, expected, had_first_boot);
    let errors = distinct(work.dropped().chain(work.errors().map(|error| &error.text)).cloned());
    let status = match verdict {
        _ if !errors.is_empty() => BootStatus::Error,
        Verdict::Fail(Failure::CutOff(_)) => BootStatus::Error,
        _ if work.has_ended() => BootStatus::Done,
        _ => BootStatus::Running,
    };
    (verdict, Boot { status, errors, warnings: work.warnings(), log: String::new() })
}

impl Work<'_> {
    fn verdict(&self, facts: &Facts, expected: &Expected<'_>, had_first_boot: bool) -> Verdict {
        let (has_errors, running) = (self.errors().next().is_some(), Verdict::Wait(Wait::Running(self.status.stage)));
        // Until then, the files of the instance may be those of the image.
        let has_user_data = self.status.finished >= Some(Stage::Init);
        if has_user_data && self.status.found_no_cloud && self.earlier.is_empty() {
            return Verdict::Fail(Failure::FoundNoCloud);
        }
        if let (true, Some(held), Some(sent)) = (has_user_data, &facts.user_data, expected.user_data)
            && !user_data::decode_file(held).is_ok_and(|held| sent.is_held_as(&held, expected.has_variables))
        {
            return Verdict::Fail(Failure::OtherUserData);
        }
        if has_user_data && self.dropped().next().is_some() {
            return Verdict::Fail(Failure::DroppedUserData);
        }
        if has_errors {
            return Verdict::Fail(Failure::Errors(distinct(self.errors().filter_map(|error| error.module.clone()))));
        }
        if !self.has_ended() {
            return running;
        }
        // Only now, since the user data may be what allows `sudo`.
        if !facts.root {
            return Verdict::Fail(Failure::NotRoot);
        }
        if expected.user_data.is_some() && facts.user_data.is_none() {
            return Verdict::Fail(Failure::UserDataGone);
        }
        if !had_first_boot {
            return Verdict::Fail(Failure::NoFirstBoot);
        }
        self.after_the_end(facts, expected)
    }

    /// What reboots did, or will do, to a first boot that has no error.
    fn after_the_end(&self, facts: &Facts, expected: &Expected<'_>) -> Verdict {
        // Newer releases mark a stage as finished when a reboot stops them in one of its modules.
        let is_mid_module = self.current.is_some_and(|boot| !boot.unfinished.is_empty() && !boot.succeeded.is_empty());
        if is_mid_module || facts.reboot_is_due {
            return Verdict::Wait(Wait::Rebooting);
        }
        let mut caveats = Vec::new();
        let ran_again = |module: &String| facts.boots.iter().any(|boot| boot.succeeded.contains(module));
        let unfinished = self.earlier.iter().flat_map(|boot| boot.unfinished.iter().map(move |module| (boot, module)));
        let cut_off: Vec<_> = unfinished.filter(|(_, module)| !ran_again(module)).collect();
        for &(boot, module) in &cut_off {
            // `package_reboot_if_required` reboots from within the module, once its work is done.
            if is_module(module, "package_update_upgrade_install") && !self.is_over {
                continue;
            }
            if !(facts.scripts_end_in_reboot && boot.began("scripts_user") && boot.was_stopped) {
                return Verdict::Fail(Failure::CutOff(Some(module.clone())));
            }
            caveats.push(Caveat::ScriptRebooted);
        }
        if self.status.finished != Some(Stage::Final) && cut_off.is_empty() {
            return Verdict::Fail(Failure::CutOff(None));
        }
        match self.current.and_then(|boot| boot.power_change) {
            Some(PowerChange::Reboot) => return Verdict::Wait(Wait::Rebooting),
            Some(PowerChange::Off) => caveats.push(Caveat::PowersOff),
            None => {}
        }
        caveats.extend(facts.boots.is_empty().then_some(Caveat::FirstBootNotLogged));
        caveats.extend(expected.user_data.is_none().then_some(Caveat::NoUserDataSent));
        Verdict::Pass(caveats)
    }

    fn has_ended(&self) -> bool {
        self.is_over || self.status.finished == Some(Stage::Final)
    }

    /// The log speaks for a boot that has ended, and the status for this one.
    fn errors(&self) -> impl Iterator<Item = &BootError> {
        let is_logged = self.is_over && !self.earlier.is_empty();
        let reported = self.status.errors.iter().filter(move |_| !is_logged);
        self.earlier.iter().flat_map(|boot| &boot.errors).chain(reported)
    }

    fn dropped(&self) -> impl Iterator<Item = &String> {
        self.earlier.iter().chain(self.current).flat_map(|boot| &boot.dropped)
    }

    fn warnings(&self) -> Vec<String> {
        let logged = self.current.map(|boot| &boot.warnings);
        let reported = self.status.recoverable_errors.as_ref().filter(|_| !self.is_over).or(logged);
        distinct(self.earlier.iter().flat_map(|boot| &boot.warnings).chain(reported.into_iter().flatten()).cloned())
    }
}

fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}
