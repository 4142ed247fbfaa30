//! The fault sweep for `reset_first` and for an alert that resolves. The mishap strikes the first of two daemons.

use super::*;
use crate::engine::Role;
use crate::engine::tests::fuse::Mishap;
use crate::engine::tests::sweep::{self, Counts, LONG_FREEZE};
use crate::engine::tests::{pool_sweep, promises};

const WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Story {
    ResetHelps,
    ResetDoesNotHelp,
    ResolvesDuringTheDrain,
}

#[test]
fn a_reset_that_helps() {
    sweep(Cloud::Hetzner, Story::ResetHelps);
}

#[test]
fn a_reset_that_does_not_help() {
    sweep(Cloud::Hetzner, Story::ResetDoesNotHelp);
}

/// Nothing at this cloud shows a reset, so only a person can end doubt about one.
#[test]
fn a_reset_on_latitude() {
    sweep(Cloud::Latitude, Story::ResetHelps);
}

/// A reset looks like an install there.
#[test]
fn a_reset_on_vultr() {
    sweep(Cloud::Vultr, Story::ResetDoesNotHelp);
}

#[test]
fn a_reset_on_stackit() {
    sweep(Cloud::Stackit, Story::ResetHelps);
}

#[test]
fn an_alert_that_resolves_during_the_drain() {
    sweep(Cloud::Hetzner, Story::ResolvesDuringTheDrain);
}

fn sweep(cloud: Cloud, story: Story) {
    let trial = |plan| sweep::on_paused_time(trial(cloud, story, plan));
    sweep::strike_each(&format!("{story:?} on {cloud:?}"), trial(None), pool_sweep::light_mishaps, trial);
}

struct Trial {
    rig: Rig,
    first: Process,
    second: Process,
}

async fn trial(cloud: Cloud, story: Story, plan: Option<(usize, Mishap)>) -> (Vec<String>, Counts) {
    let rule = if story == Story::ResolvesDuringTheDrain { "" } else { "reset_first = '20s'" };
    let (rig, _) = nodes_on(cloud, ALL_HOOKS, rule);
    let trial = Trial { first: rig.start(Role::Daemon, plan), second: rig.daemon(), rig };
    let (rig, alert) = (&trial.rig, sick(&trial.rig, "node-1"));

    let id = trial.deliver(alert.clone()).await.remove(0).id;
    let monitor = async {
        let is_well = || match story {
            Story::ResetHelps => resets(rig) > 0,
            Story::ResolvesDuringTheDrain => !hooks(rig).is_empty(),
            Story::ResetDoesNotHelp => false,
        };
        while story != Story::ResetDoesNotHelp && !is_well() {
            assert!(rig.elapsed() < 10 * MINUTE, "the run never began");
            sleep(SECOND / 2).await;
        }
        if is_well() {
            trial.deliver(resolved(rig, &alert)).await;
        }
    };
    let (run, ()) = tokio::join!(trial.attend(&id), monitor);
    trial.come_to_rest().await;

    let ledger = rig.sim.ledger();
    match story {
        Story::ResetHelps => {
            run.is(State::Succeeded, "no disk was erased");
            assert_eq!((resets(rig), rig.wiped().len(), hooks(rig)), (1, 0, vec![]));
        }
        Story::ResetDoesNotHelp => {
            run.is(State::Succeeded, "fresh install");
            assert_eq!((resets(rig), rig.wiped().len()), (1, 1));
            assert!(
                ledger.wipes()[0].started.elapsed >= ledger.effects_of(EffectKind::Reboot)[0].started.elapsed + WAIT
            );
        }
        Story::ResolvesDuringTheDrain => {
            run.is(State::Cancelled, "no disk was erased");
            assert_eq!(ledger.writes().len(), 0);
        }
    }
    assert!(hooks(rig).last().is_none_or(|last| *last == (HookName::After, true)), "{:?}", hooks(rig));
    assert_eq!(promises::overlapping_hooks(&rig.hook_executions()), NONE);
    assert_eq!((history(&trial.second).await.len(), slots_in_use(&trial.second).await), (1, 0));
    for prefix in ["lock.", "open.", "join."] {
        assert_eq!(rig.keys(prefix).await, NONE, "left in the store");
    }
    (trial.first.fuse.events(), sweep::counts(&rig.sim))
}

impl Trial {
    /// As Alertmanager behind a load balancer does it: with no answer from the first daemon, it sends to the second.
    async fn deliver(&self, alert: Value) -> Vec<Run> {
        let alerts = [alert];
        // A daemon carries a request to its end although the sender has hung up.
        let (engine, sent) = (self.first.engine.clone(), alerts.clone());
        match tokio::time::timeout(SECOND, tokio::spawn(async move { try_post(&engine, &sent).await })).await {
            Ok(Ok(Err(Error::Unavailable(_)))) | Err(_) => post(&self.second, &alerts).await,
            Ok(answer) => answer.unwrap().unwrap(),
        }
    }

    async fn attend(&self, id: &str) -> Run {
        let run = self.second.settled(id).await;
        if run.state != State::NeedsAttention {
            return run;
        }
        let resolution = sweep::true_resolution(&self.rig, id).await;
        self.second.control(id, Control::Resolve(resolution), "tester").await.unwrap();
        self.second.settled(id).await
    }

    /// What a daemon does on waking belongs to the trial too.
    async fn come_to_rest(&self) {
        for _ in 0..10 {
            sleep(LONG_FREEZE + SECOND).await;
            if self.rig.keys("open.").await.is_empty() && !self.first.fuse.is_frozen() {
                return;
            }
        }
    }
}
