//! A rule's `reset_first`: resets the server under the run's own lock and slot, and gives the alert time to resolve.

use std::sync::Arc;
use std::time::Duration;

use rekindle_actions::{Account, Host, Proof, Request, Stop};
use serde_json::json;

use crate::engine::driver::Lease;
use crate::engine::model::run::Event;
use crate::engine::model::{Run, to_the_second};

/// No daemon may have been there to hear that the alert resolved. Alertmanager tries again within this time.
const WAIT_AFTER_TAKEOVER: Duration = Duration::from_secs(120);

/// The `server_power` request that makes the reset.
pub(super) fn request(run: &Run) -> Result<Request, Stop> {
    let input = json!({
        "server_id": run.pinned_id(),
        "operation": "reset",
        "timeout": run.request.input.get("timeout"),
    });
    Ok(rekindle_actions::find("server_power")?.parse(input)?)
}

/// Goes on from the reset's journal, so the call is made once.
pub(super) async fn send(lease: &Lease, request: &Request, host: Arc<dyn Host>, account: Account) -> Result<(), Stop> {
    let mut journal = lease.read(|run| run.reset_journal().cloned()).unwrap_or_default();
    let result = request.execute(host, account, &mut journal).await;
    let not_wiped = |reason| format!("the reset of `reset_first` did not work, so the server was not wiped: {reason}");
    let stop = match result {
        Ok(outcome) => {
            let proof = outcome.proof.unwrap_or(Proof::Accepted);
            return lease.apply(Event::FinishReset { journal: Box::new(journal), proof }).await;
        }
        Err(Stop::Lost) => return Err(Stop::Lost),
        Err(Stop::Refused(reason)) => Stop::Refused(not_wiped(reason)),
        Err(Stop::Failed(reason)) => Stop::Failed(not_wiped(reason)),
        Err(stop) => stop,
    };
    lease.save_journal(&journal).await?;
    Err(stop)
}

/// Returns once the server is to be wiped. An alert that resolves cancels the run instead.
pub(super) async fn wait(lease: &Lease, is_takeover: bool) -> Result<(), Stop> {
    let Some((done_at, wait)) = lease.read(|run| run.reset_done_at().zip(run.reset_wait())) else { return Ok(()) };
    let mut until = done_at + wait;
    if is_takeover {
        until = until.max(lease.now() + wait.min(WAIT_AFTER_TAKEOVER));
    }
    let doing = format!("the server was reset; it is wiped at {} unless the alert resolves", to_the_second(until));
    lease.clear_progress();
    lease.apply(Event::Work { doing }).await?;
    let (mut changes, clock) = (lease.changes(), lease.clock());
    let is_wanted_anyway = async { changes.wait_for(|run| !run.is_only_for_alerts()).await.is_ok() };
    tokio::select! {
        biased;
        () = lease.cancelled() => Err(Stop::Cancelled),
        true = is_wanted_anyway => Ok(()),
        () = clock.sleep_past(until) => Ok(()),
    }
}
