//! Plans from the ledger, and says which servers are adopted and which are erased.

use std::sync::Arc;

use super::ledger::{Ledger, Standing};
use super::{RETRY_IN_DOUBT, Wanted, doubts, encode_state, open_ledger, packed_revisions};
use crate::terraform::forecast::forecast;
use crate::terraform::plugin::proto::{ChangeRequest, Diagnostic, PlanReply};
use crate::terraform::plugin::value::{Object, unknown};
use crate::terraform::provider::Provider;
use crate::terraform::report;

pub async fn plan(provider: Arc<Provider>, request: ChangeRequest) -> PlanReply {
    let planned = try_plan(&provider, request).await;
    planned.unwrap_or_else(|error| PlanReply { diagnostics: vec![error], ..PlanReply::default() })
}

async fn try_plan(provider: &Provider, request: ChangeRequest) -> Result<PlanReply, Diagnostic> {
    let Some(proposed) = Object::decode(&request.next_state)? else {
        return Ok(PlanReply { state: Some(request.next_state), ..PlanReply::default() });
    };
    let wanted = Wanted::read(&request.config)?;
    let mut ledger = open_ledger(Object::decode(&request.prior_state)?.as_ref(), &request.private)?;
    // Until the list is known, any server on record may turn out to be on it.
    let servers = wanted.servers.clone().unwrap_or_else(|| ledger.revisions.keys().cloned().collect());
    let behind = ledger.behind(&servers, wanted.build.as_ref(), &wanted.retries);

    let mut diagnostics = Vec::new();
    if !behind.is_empty() {
        diagnostics.extend(erasure(provider, &wanted, &behind).await?);
    }
    diagnostics.extend(adoption(&ledger, &wanted, &servers));
    diagnostics.extend(doubts(&ledger, &servers, &wanted.retries));

    let revisions = match &wanted.build {
        Some(build) if wanted.servers.is_some() && !wanted.input.is_unknown(RETRY_IN_DOUBT) => {
            ledger.adopt(&servers, build);
            packed_revisions(&ledger, &behind)
        }
        _ => unknown(),
    };
    Ok(PlanReply { state: encode_state(proposed, revisions), private: request.private, diagnostics })
}

async fn erasure(provider: &Provider, wanted: &Wanted, behind: &[String]) -> Result<Vec<Diagnostic>, Diagnostic> {
    let is_certain = wanted.servers.is_some() && wanted.build.is_some();
    // A server that may be spared must not fail the plan. Terraform plans again at apply, with every value known.
    let (subject, notes) = if is_certain {
        let forecast = forecast(provider, &wanted.over(behind)).await?;
        (forecast.subject, forecast.notes)
    } else {
        (report::servers(behind), Vec::new())
    };
    let verb = if is_certain { "will" } else { "may" };
    let reason = match &wanted.build {
        Some(build) if is_certain => format!("They are behind revision {}.", build.revision()),
        _ => "Some values are known only after apply. Each server that is then listed and behind is affected.".into(),
    };
    let warning = match wanted.input.server_action().filter(|action| !action.wipes) {
        Some(action) => Diagnostic::warning(format!("{} {verb} run on {subject}", action.name), reason),
        None => Diagnostic::warning(
            format!("The disk of {subject} {verb} be erased"),
            format!("{reason} Everything stored on them is lost."),
        ),
    };
    Ok([warning].into_iter().chain(notes).collect())
}

fn adoption(ledger: &Ledger, wanted: &Wanted, servers: &[String]) -> Option<Diagnostic> {
    let new: Vec<_> = servers.iter().filter(|server| ledger.standing(server, None, &[]) == Standing::New).collect();
    let subject = match wanted.servers {
        None => "any new server".to_owned(),
        Some(_) if new.is_empty() => return None,
        Some(_) => report::servers(new),
    };
    let detail = "A server that joins is taken to run this configuration already. Only a later change reaches it.";
    let detail: Vec<_> = [detail].into_iter().chain(wanted.warnings.iter().map(String::as_str)).collect();
    Some(Diagnostic::warning(format!("Adopting {subject} without a wipe"), detail.join("\n\n")))
}
