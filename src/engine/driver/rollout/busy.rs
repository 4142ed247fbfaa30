//! The members of a rollout that wait after a "not now".

use std::collections::BTreeMap;

use crate::engine::model::{Run, Time};

#[derive(Clone, Copy)]
pub struct Waiting {
    pub index: usize,
    pub due: Time,
    pub keeps_slot: bool,
}

/// Both by the member's index.
#[derive(Default)]
pub struct BusyMembers {
    waiting: BTreeMap<usize, Waiting>,
    /// When the waits that the rollout has ended were due. A report from before that may still be on its way.
    ended: BTreeMap<usize, Time>,
}

impl BusyMembers {
    /// Takes in what a member's own run says, if it has one. True if the member waits.
    pub fn note(&mut self, index: usize, run: Option<&Run>) -> bool {
        self.waiting.remove(&index);
        let Some((run, due)) = run.and_then(|run| Some((run, run.ask_again_at()?))) else { return false };
        if self.ended.get(&index) == Some(&due) {
            return false;
        }
        self.waiting.insert(index, Waiting { index, due, keeps_slot: run.keeps_slot_while_busy() });
        true
    }

    pub fn slots_kept(&self) -> usize {
        self.waiting.values().filter(|member| member.keeps_slot).count()
    }

    /// The longest overdue first.
    pub fn due(&self, now: Time) -> Vec<Waiting> {
        let mut due: Vec<_> = self.waiting.values().copied().filter(|member| member.due <= now).collect();
        due.sort_by_key(|member| member.due);
        due
    }

    pub fn next_due_after(&self, time: Time) -> Option<Time> {
        self.waiting.values().map(|member| member.due).filter(|due| *due > time).min()
    }

    pub fn end_wait(&mut self, index: usize) {
        self.ended.extend(self.waiting.remove(&index).map(|member| (index, member.due)));
    }
}
