//! Rolls out to the servers that are behind, and returns the ledger whatever happens.

use std::sync::Arc;

use super::ledger::Ledger;
use super::refresh::unrecorded;
use super::{Wanted, doubts, encode_state, open_ledger, packed_revisions};
use crate::api::{Control, Error, Run};
use crate::connect::local_user;
use crate::terraform::action::follow_until;
use crate::terraform::input::{Input, invalid};
use crate::terraform::plugin::proto::{ApplyReply, ChangeRequest, Diagnostic};
use crate::terraform::plugin::value::Object;
use crate::terraform::provider::Provider;
use crate::terraform::report;

pub async fn apply(provider: Arc<Provider>, request: ChangeRequest) -> ApplyReply {
    let applied = provider.following.track_future(try_apply(&provider, &request)).await;
    applied.unwrap_or_else(|error| ApplyReply {
        state: Some(request.prior_state),
        private: request.private,
        diagnostics: vec![error],
    })
}

/// An error leaves the ledger as it was. The next refresh then finds the rollout, if there is one, by its key.
async fn try_apply(provider: &Provider, request: &ChangeRequest) -> Result<ApplyReply, Diagnostic> {
    let Some(planned) = Object::decode(&request.next_state)? else {
        return Ok(ApplyReply { state: Some(request.next_state.clone()), ..ApplyReply::default() });
    };
    let wanted = Wanted::read(&request.config)?;
    let (Some(servers), Some(build)) = (&wanted.servers, &wanted.build) else {
        return Err(invalid("Some values are still unknown. Apply what they come from first."));
    };
    let mut ledger = open_ledger(Object::decode(&request.prior_state)?.as_ref(), &request.private)?;
    ledger.adopt(servers, build);
    let behind = ledger.behind(servers, Some(build), &wanted.retries);

    let mut diagnostics = Vec::new();
    if !behind.is_empty() {
        let revision = build.revision();
        let run = roll_out(provider, &ledger, wanted.over(&behind), &revision).await?;
        ledger.record(&run, &revision);
        diagnostics.extend(report::result(&run));
        diagnostics.extend(doubts(&ledger, &behind, &wanted.retries));
    }
    let state = encode_state(planned, packed_revisions(&ledger, &[]));
    Ok(ApplyReply { state, private: ledger.private(), diagnostics })
}

async fn roll_out(provider: &Provider, ledger: &Ledger, mut input: Input, revision: &str) -> Result<Run, Diagnostic> {
    let service = &*provider.connection().await?.service;
    let earlier = unrecorded(service, ledger).await.map_err(report::error)?;
    if let Some((run, _)) = earlier.filter(|(run, other)| other != revision || run.retry_of.is_some()) {
        let detail = format!(
            "It is not the rollout that this plan asks for, and the state does not have its result yet. Let it finish \
             with `rekindle runs resume {0}`, after `rekindle runs cancel {0}` if no more servers are to start. Then plan \
             again.",
            run.id
        );
        return Err(Diagnostic::error(format!("An earlier apply left run {}", run.id), detail));
    }
    input.known.insert("idempotency_key".to_owned(), ledger.key(revision).into());
    let id = provider.submit(&input).await?.run.id;

    let settled = || follow_until(service, &id, |_| false);
    let run = match provider.stopping.run_until_cancelled(settled()).await {
        Some(run) => run,
        // Also on a daemon: Ctrl-C is how people stop a bad change. Members that have started finish, and are recorded.
        None => match service.control(&id, Control::Cancel, &local_user()).await {
            Ok(_) | Err(Error::Conflict(_)) => settled().await,
            Err(error) => Err(error),
        },
    };
    run.map_err(|error| report::lost(&id, &error))
}
