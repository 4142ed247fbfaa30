//! The members of a rollout that wait after a "not now".

use std::collections::BTreeMap;

use crate::engine::model::Time;

/// By the member's index: when it is due to be asked again.
#[derive(Default)]
pub struct BusyMembers {
    waiting: BTreeMap<usize, Time>,
    /// The waits that the rollout has ended. A report from before that may still be on its way.
    ended: BTreeMap<usize, Time>,
}

impl BusyMembers {
    /// Takes in what a member's run says. True if the member waits.
    pub fn note(&mut self, index: usize, due: Option<Time>) -> bool {
        self.waiting.remove(&index);
        self.waiting.extend(due.filter(|due| self.ended.get(&index) != Some(due)).map(|due| (index, due)));
        self.waiting.contains_key(&index)
    }

    /// The longest overdue first.
    pub fn due(&self, now: Time) -> Vec<(usize, Time)> {
        let mut due: Vec<_> =
            self.waiting.iter().map(|(index, due)| (*index, *due)).filter(|(_, due)| *due <= now).collect();
        due.sort_by_key(|(_, due)| *due);
        due
    }

    pub fn next_due_after(&self, time: Time) -> Option<Time> {
        self.waiting.values().copied().filter(|due| *due > time).min()
    }

    pub fn end_wait(&mut self, index: usize) {
        self.ended.extend(self.waiting.remove_entry(&index));
    }
}
