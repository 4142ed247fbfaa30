//! A run's place in the queue for its account's request allowance, and what it says while it waits there.

use std::future::pending;
use std::sync::Arc;

use rekindle_actions::{Rank, Requester};

use super::{Lease, Policy};
use crate::api::Progress;

/// Does `work` with the run as the requester of its requests. None if the run was cancelled while it waited for allowance.
pub(super) async fn asking_as<F: Future>(lease: &Arc<Lease>, policy: &Arc<Policy>, work: F) -> Option<F::Output> {
    let requester = Requester::new({
        let (lease, policy) = (lease.clone(), policy.clone());
        move || rank(&lease, &policy)
    });
    tokio::select! {
        biased;
        result = requester.scope(work) => Some(result),
        () = tell_of_waits(&requester, lease, policy) => None,
    }
}

fn rank(lease: &Lease, policy: &Policy) -> Rank {
    if lease.read(|run| run.has_begun() || !run.is_wanted_by_rules_only()) {
        Rank::First
    } else if policy.is_fixed() {
        Rank::Admitted
    } else {
        Rank::Rule
    }
}

/// Returns only for a cancellation.
async fn tell_of_waits(requester: &Requester, lease: &Lease, policy: &Policy) {
    loop {
        requester.until_waiting().await;
        let account = lease.read(|run| run.request.account.clone());
        let why = if requester.rank() == Rank::First { "" } else { "; the last of it is kept for people's runs" };
        let message = format!("waiting for request allowance of account {account}{why}");
        let before = lease.shown_progress();
        let notice = Progress { message, percent: before.as_ref().and_then(|before| before.percent) };
        lease.progress(notice.clone());
        let cancelled_in_time = async {
            lease.cancelled().await;
            // Once it is admitted, only its handler knows what there is to undo.
            if policy.is_fixed() || !lease.read(|run| run.is_cancelled_in_time()) {
                pending::<()>().await;
            }
        };
        tokio::select! { biased; () = requester.until_served() => {}, () = cancelled_in_time => return }
        if lease.shown_progress() == Some(notice) {
            before.map_or_else(|| lease.clear_progress(), |before| lease.progress(before));
        }
    }
}
