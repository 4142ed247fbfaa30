//! A run's place in the queue for its account's request allowance, and what it says while it waits there.

use std::future::pending;
use std::sync::Arc;

use rekindle_actions::{Rank, Requester, Stop};

use super::finder::in_time;
use super::{Lease, Policy};
use crate::api::Progress;

/// Does `work` with the run as the requester of its requests. The error says that the run was cancelled, or ran out of time,
/// while it waited for allowance.
pub(super) async fn asking_as<F: Future>(lease: &Arc<Lease>, policy: &Arc<Policy>, work: F) -> Result<F::Output, Stop> {
    let requester = Requester::new({
        let (lease, policy) = (lease.clone(), policy.clone());
        move || rank(&lease, &policy)
    });
    tokio::select! {
        biased;
        result = requester.scope(work) => Ok(result),
        stop = tell_of_waits(&requester, lease, policy) => Err(stop),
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

/// Returns only to end the run.
async fn tell_of_waits(requester: &Requester, lease: &Lease, policy: &Policy) -> Stop {
    loop {
        requester.until_waiting().await;
        let account = lease.read(|run| run.request.account.clone());
        let why = if requester.rank() == Rank::First { "" } else { "; the last of it is kept for people's runs" };
        let message = format!("waiting for request allowance of account {account}{why}");
        let before = lease.shown_progress();
        let notice = Progress { message, percent: before.as_ref().and_then(|before| before.percent) };
        lease.progress(notice.clone());
        let given_up = async {
            // Only a rule's run can wait here for ever. Anyone else's is held to its deadline when it is admitted.
            let stop = match requester.rank() {
                Rank::Rule => in_time(lease, &notice.message, pending::<()>()).await.err(),
                Rank::Admitted | Rank::First => {
                    lease.cancelled().await;
                    Some(Stop::Cancelled)
                }
            };
            // Once it is admitted, only its handler knows what there is to undo.
            match stop.filter(|_| !policy.is_fixed() && lease.read(|run| run.target().is_some() && !run.has_begun())) {
                Some(stop) => stop,
                None => pending().await,
            }
        };
        tokio::select! { biased; () = requester.until_served() => {}, stop = given_up => return stop }
        if lease.shown_progress() == Some(notice) {
            before.map_or_else(|| lease.clear_progress(), |before| lease.progress(before));
        }
    }
}
