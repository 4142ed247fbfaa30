//! Rolls out to the servers that are behind, and returns the ledger whatever happens.

use std::collections::HashSet;
use std::sync::Arc;

use super::ledger::Ledger;
use super::refresh::unrecorded;
use super::{HALTED, REVISIONS, Wanted, doubts, encode_state, open_ledger_for, rollback, set_revisions};
use crate::api::{Control, Error, Member, Run, State};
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
    let Some(mut planned) = Object::decode(&request.next_state)? else {
        return Ok(ApplyReply { state: Some(request.next_state.clone()), ..ApplyReply::default() });
    };
    let wanted = Wanted::checked(&request.config)?;
    let is_known = wanted.input.is_wholly_known() && wanted.adopt.is_some() && wanted.are_retries_known;
    let Some(planned_revisions) = planned.take_object(REVISIONS).filter(|_| is_known) else {
        return Err(invalid("Some values are still unknown. Apply what they come from first."));
    };
    let prior = Object::decode(&request.prior_state)?;
    let is_creating = prior.is_none();
    let mut ledger = open_ledger_for(&wanted, prior, &request.private)?;
    // The plan has decided which new servers are adopted, by giving them a revision.
    let left_alone = planned_revisions.known();
    ledger.list(&wanted.servers, |id| left_alone.contains_key(id));
    let planned_for = ledger.behind(&wanted.servers, &wanted.retries);
    take_in_rollbacks(provider, &mut ledger, &planned_for).await?;
    let behind = ledger.behind(&wanted.servers, &wanted.retries);

    let mut diagnostics = Vec::new();
    if !behind.is_empty() {
        let name = ledger.aim(&wanted.servers, &behind);
        let id = start(provider, &ledger, wanted.over(&behind), &name).await?;
        match follow(provider, &id).await {
            Ok(run) => {
                ledger.record(&run, &name);
                diagnostics = report::result(&run);
                if is_creating && !is_worth_remembering(&run, &wanted) && diagnostics.iter().any(Diagnostic::is_error) {
                    // With nothing to remember, the resource is simply not created.
                    return Ok(ApplyReply {
                        state: Some(request.prior_state.clone()),
                        private: Vec::new(),
                        diagnostics,
                    });
                }
            }
            Err(error) if is_creating => diagnostics.push(error),
            Err(error) => return Err(error),
        }
    }
    diagnostics.extend(doubts(&ledger, &planned_for, &wanted));
    let has_halted = is_creating && diagnostics.iter().any(Diagnostic::is_error);
    if has_halted {
        diagnostics = diagnostics.into_iter().map(without_taint).collect();
    }
    planned.set(HALTED, has_halted.into());
    set_revisions(&mut planned, &ledger, &HashSet::new());
    let state = encode_state(planned);
    Ok(ApplyReply { state, private: ledger.private(), diagnostics })
}

/// A saved plan may be older than a rollback, which has then done its work. Only the revisions of `servers` may change,
/// since the plan has fixed the others.
async fn take_in_rollbacks(provider: &Provider, ledger: &mut Ledger, servers: &[String]) -> Result<(), Diagnostic> {
    if servers.is_empty() {
        return Ok(());
    }
    let (service, servers) = (&*provider.connection().await?.service, HashSet::<&String>::from_iter(servers));
    let unfinished = rollback::take_in(service, ledger, |server| servers.contains(server)).await;
    let Some(Run { id, .. }) = unfinished.map_err(report::error)? else { return Ok(()) };
    let detail = format!(
        "It covers servers that this apply would wipe, so nothing was changed. Let it finish with \
         `rekindle runs resume {id}`, after `rekindle runs cancel {id}` if no more servers are to go back. Then plan again."
    );
    Err(Diagnostic::error(format!("Rollback {id} is unfinished"), detail))
}

/// False if a creation that starts over would do just what the ledger says: begin with the servers that have failed.
fn is_worth_remembering(run: &Run, wanted: &Wanted) -> bool {
    let comes_first_again =
        |member: &&Member| wanted.rebuilds_every_new_server() && member.state == Some(State::Failed);
    let mut others = run.members.iter().skip_while(comes_first_again);
    others.any(|member| member.changed || member.state.is_some_and(|state| !state.is_final()))
}

/// After an error in a creation Terraform replaces the resource, and shows the new one nothing of the old one's ledger.
/// The finished servers would be wiped again, and a bad revision would claim another canary.
fn without_taint(diagnostic: Diagnostic) -> Diagnostic {
    if !diagnostic.is_error() {
        return diagnostic;
    }
    let detail = format!(
        "{}\n\nThis is a failure. It is a warning only because an error would make Terraform forget which servers are \
         done. The next apply takes up the rest. To fail an apply like this one, add to the resource:\n\n{}",
        diagnostic.detail,
        report::indented(
            "lifecycle {\n  postcondition {\n    condition     = !self.halted\n    \
             error_message = \"The rollout halted.\"\n  }\n}"
        )
    );
    Diagnostic::warning(format!("The rollout halted: {}", diagnostic.summary), detail)
}

/// Gives the run's id. `name` is what [`Ledger::aim`] calls the rollout.
async fn start(provider: &Provider, ledger: &Ledger, mut input: Input, name: &str) -> Result<String, Diagnostic> {
    let service = &*provider.connection().await?.service;
    let earlier = unrecorded(service, ledger).await.map_err(report::error)?;
    if let Some((run, _)) = earlier.filter(|(run, other)| other != name || run.retry_of.is_some()) {
        let detail = format!(
            "It is not the rollout that this plan asks for, and the state does not have its result yet. Let it finish \
             with `rekindle runs resume {0}`, after `rekindle runs cancel {0}` if no more servers are to start. Then plan \
             again.",
            run.id
        );
        return Err(Diagnostic::error(format!("An earlier apply left run {}", run.id), detail));
    }
    input.known.insert("idempotency_key".to_owned(), ledger.key(name).into());
    Ok(provider.submit(&input).await?.run.id)
}

async fn follow(provider: &Provider, id: &str) -> Result<Run, Diagnostic> {
    let service = &*provider.connection().await?.service;
    let settled = || follow_until(service, id, |_| false);
    let run = match provider.stopping.run_until_cancelled(settled()).await {
        Some(run) => run,
        // Also on a daemon: Ctrl-C is how people stop a bad change. Members that have started finish, and are recorded.
        None => match service.control(id, Control::Cancel, &local_user()).await {
            Ok(_) | Err(Error::Conflict(_)) => settled().await,
            Err(error) => Err(error),
        },
    };
    run.map_err(|error| report::lost(id, &error))
}
