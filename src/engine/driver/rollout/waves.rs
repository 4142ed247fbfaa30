//! Starts a rollout's members as its [pace](crate::engine::model::pace) allows, and stores how far they have come.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use futures::stream::{BoxStream, SelectAll, StreamExt};
use rekindle_actions::{Journal, Rollout, Stop};
use tokio::time::{Instant, sleep_until};

use super::busy::BusyMembers;
use super::members::{MemberRuns, Report};
use super::take_warnings;
use crate::api::{Member, Proof, State};
use crate::engine::driver::Lease;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::member::{Stage, held_until, mirror};
use crate::engine::model::pace::{Next, Tally};
use crate::engine::model::run::{Event, RolloutProgress, Work};
use crate::engine::model::{Run, RunId, Time, to_the_second};

/// The members' own runs are the truth, so the rollout's copy of their states is stored only now and then.
const SAVE_GAP: Duration = Duration::from_millis(250);
/// In a wide rollout, members start in waves this far apart, so that their checks share requests.
const WAVE_GAP: Duration = Duration::from_secs(1);
const WIDE: usize = 20;

pub struct Waves<'a> {
    runs: &'a MemberRuns,
    config: &'a LiveConfig,
    lease: &'a Lease,
    rollout: &'a Rollout,
    progress: RolloutProgress,
    /// From the members at work, each with its index.
    reports: SelectAll<BoxStream<'a, (usize, Report)>>,
    cancelled: BTreeSet<RunId>,
    busy: BusyMembers,
    /// A member has found so, perhaps by another clock than this process's.
    has_window_closed: bool,
    is_saved: bool,
    next_save: Instant,
    next_wave: Instant,
}

/// Why members that could start have not.
#[derive(Clone, Copy, PartialEq)]
enum Delay {
    NextWave,
    Pause(Duration),
}

impl<'a> Waves<'a> {
    pub fn new(
        runs: &'a MemberRuns,
        config: &'a LiveConfig,
        lease: &'a Lease,
        rollout: &'a Rollout,
        members: Vec<Member>,
    ) -> Self {
        let stored = lease.read(|run| run.rollout().cloned()).unwrap_or_default();
        Self {
            runs,
            config,
            lease,
            rollout,
            progress: RolloutProgress { members, ..stored },
            reports: SelectAll::new(),
            cancelled: BTreeSet::new(),
            busy: BusyMembers::default(),
            has_window_closed: false,
            is_saved: false,
            next_save: Instant::now(),
            next_wave: Instant::now(),
        }
    }

    /// Returns the members and their weakest proof, once none is at work and none may start.
    pub async fn run(mut self, journal: &mut Journal) -> Result<(Vec<Member>, Option<Proof>), Stop> {
        for index in self.indexes(|state| state.is_some_and(|state| !state.is_settled())) {
            self.follow(index, false);
        }
        let mut changes = self.lease.changes();
        loop {
            let was_cancelled = self.lease.is_cancelled();
            let now = self.lease.now();
            let delay = self.start_or_halt(was_cancelled, now);
            let is_over = self.reports.is_empty() && delay.is_none();
            if is_over || (!self.is_saved && Instant::now() >= self.next_save) {
                self.save(journal, delay).await?;
                if is_over {
                    return Ok((self.progress.members, self.progress.weakest_proof));
                }
                changes.mark_unchanged();
                if self.lease.is_cancelled() != was_cancelled {
                    continue;
                }
            }
            let delayed_until = delay.map(|delay| match delay {
                Delay::NextWave => self.next_wave,
                Delay::Pause(left) => Instant::now() + left,
            });
            let next_due = self.busy.next_due_after(now).map(|due| Instant::now() + self.lease.clock().until(due));
            let wake_at =
                [delayed_until, next_due, (!self.is_saved).then_some(self.next_save)].into_iter().flatten().min();
            let first = tokio::select! {
                biased;
                report = self.reports.next(), if !self.reports.is_empty() => report,
                _ = changes.changed() => continue,
                () = sleep_until(wake_at.unwrap_or_else(Instant::now)), if wake_at.is_some() => continue,
            };
            let Some(first) = first else { continue };
            self.take_in(first, journal)?;
            // Members that end together are replaced together, so that their reads are merged.
            while let Some(report) = self.reports.next().now_or_never().flatten() {
                self.take_in(report, journal)?;
            }
        }
    }

    fn start_or_halt(&mut self, is_cancelled: bool, now: Time) -> Option<Delay> {
        let tally = Tally::of(&self.progress.members);
        let pool = self.lease.read(|run| run.pool_in(&self.config.get()));
        let slots = pool.map_or(usize::MAX, |pool| pool.max_unavailable);
        let batch = self.rollout.batch.min(slots);
        // A member that waited for the slot of a busy one would keep that one from being asked again.
        let free_slots = slots.saturating_sub(self.busy.slots_kept() + tally.started());
        let is_too_late = self.has_window_closed || self.lease.read(|run| run.is_left_to_next_tick(now));
        let untouched = self.indexes(|state| state.is_none() && !is_too_late);
        let (keeping, others): (Vec<_>, Vec<_>) = self.busy.due(now).into_iter().partition(|member| member.keeps_slot);
        let new = &untouched[..untouched.len().min(free_slots)];
        let due: Vec<_> = keeping.into_iter().chain(others.into_iter().take(free_slots - new.len())).collect();
        match tally.next(self.rollout, batch, new.len() + due.len(), is_cancelled) {
            Next::Wait => {}
            Next::Halt => self.cancel_waiting_members(),
            Next::Start { .. } if tally.started() >= WIDE && Instant::now() < self.next_wave => {
                return Some(Delay::NextWave);
            }
            Next::Start { count, after_canary } => {
                if let Some(left) = after_canary.then(|| self.pause_left()).filter(|left| !left.is_zero()) {
                    return Some(Delay::Pause(left));
                }
                self.next_wave = Instant::now() + WAVE_GAP;
                let is_first_wave = tally.count(&[Stage::Untouched]) == tally.total();
                for &index in new.iter().take(count) {
                    self.progress.members[index].state = Some(State::Queued);
                    self.is_saved = false;
                    self.follow(index, is_first_wave);
                }
                // A busy member has gone to the back.
                for member in due.into_iter().take(count.saturating_sub(new.len())) {
                    self.ask_again(member.index, member.due);
                }
            }
        }
        None
    }

    /// The pause begins when it is first asked about. Its end is stored, so a resumed rollout does not pause anew.
    fn pause_left(&mut self) -> Duration {
        if self.rollout.pause.is_zero() {
            return Duration::ZERO;
        }
        self.is_saved &= self.progress.pause_until.is_some();
        self.lease.clock().until(*self.progress.pause_until.get_or_insert(self.lease.now() + self.rollout.pause))
    }

    fn indexes(&self, is_wanted: impl Fn(Option<State>) -> bool) -> Vec<usize> {
        let members = self.progress.members.iter().enumerate();
        members.filter(|(_, member)| is_wanted(member.state)).map(|(index, _)| index).collect()
    }

    fn follow(&mut self, index: usize, is_among_first: bool) {
        let server_id = self.progress.members[index].server_id.clone();
        let reports = self.runs.start(self.lease, self.rollout, server_id, is_among_first);
        self.reports.push(reports.map(move |report| (index, report)).boxed());
    }

    fn ask_again(&mut self, index: usize, due: Time) {
        self.busy.end_wait(index);
        self.progress.members[index].busy = false;
        self.is_saved = false;
        let (runs, lease) = (self.runs, self.lease);
        let id = lease.id().member(&self.progress.members[index].server_id);
        self.beside_the_reports(async move { runs.end_busy_wait(lease, &id, due).await });
    }

    /// A write to a member may have to wait for one that a report is making.
    fn beside_the_reports(&mut self, write: impl Future<Output = ()> + Send + 'a) {
        self.reports.push(write.into_stream().filter_map(|()| async { None }).boxed());
    }

    fn cancel_waiting_members(&mut self) {
        for index in self.indexes(|state| matches!(state, Some(State::Queued | State::AwaitingApproval))) {
            let member = &self.progress.members[index];
            let own = self.lease.id().member(&member.server_id);
            // A run that the member merely joined is someone else's.
            if member.run_id.as_deref() == Some(&*own) && self.cancelled.insert(own.clone()) {
                let (runs, lease) = (self.runs, self.lease);
                self.beside_the_reports(async move { runs.cancel_if_waiting(lease, &own).await });
            }
        }
    }

    fn take_in(&mut self, (index, report): (usize, Report), journal: &mut Journal) -> Result<(), Stop> {
        let member = &mut self.progress.members[index];
        let before = member.clone();
        match report {
            Ok(run) => {
                mirror(member, &run, self.lease.id());
                self.has_window_closed |= run.window_closed();
                self.progress.weakest_proof = weaker(self.progress.weakest_proof, run.proof());
                take_warnings(journal, self.rollout, &run);
                // A run that the member merely joined asks again when it likes, so it counts as at work.
                let is_own = run.id == self.lease.id().member(&member.server_id);
                let waits = self.busy.note(index, is_own.then_some(&run));
                member.busy &= waits || run.has_ended();
                if waits && !before.busy {
                    // An earlier try to cancel it may have found its hook running.
                    self.cancelled.remove(&run.id);
                }
            }
            Err(Stop::Refused(reason)) => {
                member.busy = self.busy.note(index, None);
                member.state = Some(State::Refused);
                member.message = Some(reason);
            }
            Err(stop) => return Err(stop),
        }
        self.is_saved &= *member == before;
        Ok(())
    }

    async fn save(&mut self, journal: &Journal, delay: Option<Delay>) -> Result<(), Stop> {
        let progress = &self.progress;
        let pausing = if matches!(delay, Some(Delay::Pause(_))) { "; pausing after the canary" } else { "" };
        let held = held_until(&progress.members).map(to_the_second);
        let held = held.map(|until| format!("held by the freeze, and given up at {until} unless that is lifted; "));
        let doing = format!("{}{}{pausing}", held.unwrap_or_default(), Tally::of(&progress.members));
        let store = |run: &mut Run| {
            run.work = Work::Rollout(progress.clone());
            run.journal.warnings.clone_from(&journal.warnings);
        };
        self.lease.apply_with(Event::Work { doing }, store).await?;
        // A longer list takes longer to store.
        self.next_save = Instant::now() + SAVE_GAP * (1 + progress.members.len() as u32 / 250);
        self.is_saved = true;
        Ok(())
    }
}

fn weaker(a: Option<Proof>, b: Option<Proof>) -> Option<Proof> {
    [Proof::Accepted, Proof::Api, Proof::Probe, Proof::CloudInit]
        .into_iter()
        .find(|proof| [a, b].contains(&Some(*proof)))
}
