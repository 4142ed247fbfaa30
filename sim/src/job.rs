//! Jobs: what a cloud does to a server over time. Each leaves one effect in the ledger.

use std::time::Duration;

use crate::world::{Machine, World};
use crate::{Cloud, Effect, EffectKind};

pub(crate) struct Job {
    pub kind: EffectKind,
    pub detail: &'static str,
    /// By default, what the options give for this kind.
    pub duration: Option<Duration>,
    /// What a wipe installs.
    pub image: Option<String>,
    /// Whether the server runs afterwards, where the kind leaves that open.
    pub ends_running: Option<bool>,
}

impl Job {
    pub fn new(kind: EffectKind, detail: &'static str) -> Self {
        let ends_running = match kind {
            EffectKind::PowerOn | EffectKind::Reboot | EffectKind::Create => Some(true),
            EffectKind::PowerOff => Some(false),
            _ => None,
        };
        Self { kind, detail, duration: None, image: None, ends_running }
    }

    pub fn wipe(detail: &'static str, image: String, powers_on: bool) -> Self {
        Self { image: Some(image), ends_running: powers_on.then_some(true), ..Self::new(EffectKind::Wipe, detail) }
    }

    pub fn lasting(self, duration: Duration) -> Self {
        Self { duration: Some(duration), ..self }
    }
}

/// A job that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    pub kind: EffectKind,
    pub detail: &'static str,
    /// Index into the ledger's effects.
    pub effect: usize,
    pub started: Duration,
    pub ends: Duration,
    pub fails: bool,
}

impl World {
    /// Records an effect that is complete at once.
    pub fn record(&mut self, cloud: Cloud, server_id: &str, kind: EffectKind, detail: &str) -> &mut Effect {
        let now = self.clock.stamp(self.now);
        self.ledger.effects.push_mut(Effect {
            cloud,
            server_id: server_id.into(),
            first_id: self.machines.get(server_id).and_then(|machine| machine.first_id.clone()),
            kind,
            detail: detail.into(),
            image: None,
            user_data: None,
            request: self.cause.request,
            started: now,
            ended: Some(now),
            end_shown: None,
            guest_back: None,
            failed: false,
        })
    }

    /// Keeps the server busy until the job ends, and then calls `succeeded` unless the job is to fail.
    pub fn begin(
        &mut self,
        cloud: Cloud,
        id: &str,
        job: Job,
        succeeded: impl FnOnce(&mut World, &str) + Send + 'static,
    ) -> Work {
        let duration = job.duration.unwrap_or_else(|| self.duration_of(job.kind));
        let work = Work {
            kind: job.kind,
            detail: job.detail,
            effect: self.ledger.effects.len(),
            started: self.now,
            ends: self.now + duration,
            fails: self.cause.job_fails,
        };
        let user_data = self.machines.get_mut(id).and_then(|machine| {
            machine.work = Some(work);
            machine.user_data.clone().filter(|_| job.image.is_some())
        });
        let effect = self.record(cloud, id, job.kind, job.detail);
        (effect.image, effect.user_data, effect.ended) = (job.image.clone(), user_data, None);
        if job.kind.stops_guest() {
            self.stop_guest(id, work);
        }
        let id = id.to_owned();
        self.after(duration, move |world| {
            world.end(&id, job, work);
            if !work.fails {
                succeeded(world, &id);
            }
        });
        work
    }

    fn end(&mut self, id: &str, job: Job, work: Work) {
        let effect = &mut self.ledger.effects[work.effect];
        (effect.ended, effect.failed) = (Some(self.clock.stamp(self.now)), work.fails);
        let Some(machine) = self.machines.get_mut(id) else { return };
        machine.work.take_if(|current| current.effect == work.effect);
        machine.last_work = Some(work);
        if let Some(image) = job.image {
            machine.broken = work.fails;
            if work.fails {
                machine.running = false;
            } else {
                machine.image = image;
            }
            if let Some(change) = machine.change_during_wipe.take() {
                change(&mut machine.server);
            }
        }
        if let Some(running) = job.ends_running.filter(|_| !work.fails) {
            machine.running = running;
        }
        if machine.running && machine.work.is_none() {
            self.boot_guest(id);
        }
    }

    pub fn duration_of(&mut self, kind: EffectKind) -> Duration {
        let durations = &self.options.durations;
        let duration = match kind {
            EffectKind::Wipe => durations.wipe,
            EffectKind::Reboot | EffectKind::PowerOn | EffectKind::PowerOff => durations.power,
            EffectKind::Snapshot => durations.snapshot,
            _ => durations.other,
        };
        duration.mul_f64(1.0 + self.options.jitter.clamp(0.0, 1.0) * (self.rng.f64() * 2.0 - 1.0))
    }

    /// The job that a server's status shows, and how far along (0 to 1) its visible part is.
    pub fn visible_work(&self, machine: &Machine) -> Option<(Work, f64)> {
        let work = machine.work.filter(|_| !self.options.hide_transitions)?;
        let from = work.started + self.options.durations.stale.min((work.ends - work.started) / 2);
        let shown_for = self.now.checked_sub(from)?;
        Some((work, shown_for.div_duration_f64(work.ends - from)))
    }

    /// For the clouds on which a server's own status is what shows that its last job has ended.
    pub fn show_last_end(&self, machine: &Machine) {
        if let Some(work) = machine.last_work {
            self.show_end(work.effect);
        }
    }

    /// Notes that the reply being written shows the end of an effect.
    pub fn show_end(&self, effect: usize) {
        if self.ledger.effects[effect].end_shown.is_none() {
            self.shown.borrow_mut().push(effect);
        }
    }
}
