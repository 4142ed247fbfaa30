//! What a plan can find out about a request without changing anything.

use std::time::Duration;

use rekindle_actions::CloudKind;

use super::input::{Input, TARGETS, invalid};
use super::plugin::proto::Diagnostic;
use super::provider::Provider;
use super::report;
use crate::api::{Error, Run, RunQuery, Service, State};

/// A plan goes on without the cloud's answer after this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Forecast {
    /// The servers by name, or as the configuration spells them when the cloud could not be asked.
    pub subject: String,
    /// None when it cannot be told yet.
    pub would_change: Option<bool>,
    /// Warnings only.
    pub notes: Vec<Diagnostic>,
}

/// Fails on what would make the apply fail, but never stands between the user and an unfinished run.
pub async fn forecast(provider: &Provider, input: &Input) -> Result<Forecast, Diagnostic> {
    let subject = input.target().unwrap_or_else(|| "a server that is known only after apply".to_owned());
    let service = if provider.is_configured() && !input.is_unknown("account") {
        Some(&*provider.connection().await?.service)
    } else {
        None
    };
    let cloud = match service {
        Some(service) => cloud_of(service, input).await.map_err(report::error)?,
        None => None,
    };
    let checked = input.check(cloud)?;
    let can_ask = checked.is_some() && input.target().is_some();
    let warnings = checked.map(|checked| checked.warnings).unwrap_or_default();
    let offline = Forecast { notes: Vec::from_iter(report::notes(&subject, &warnings)), subject, would_change: None };
    match service {
        Some(service) if can_ask => ask(provider, service, input, offline).await,
        _ => Ok(offline),
    }
}

async fn cloud_of(service: &dyn Service, input: &Input) -> Result<Option<CloudKind>, Error> {
    let accounts = service.accounts().await?;
    let Some(name) = input.text("account") else {
        // With a known target the preview says this, and a pool brings its own account.
        if accounts.len() > 1 && input.target().is_none() && !input.is_unknown("pool") {
            return Err(Error::Invalid("there are several accounts; choose one with `account`".into()));
        }
        return Ok(accounts.first().filter(|_| accounts.len() == 1).map(|only| only.cloud));
    };
    let account = accounts.iter().find(|account| account.name == name).ok_or_else(|| {
        let names: Vec<_> = accounts.iter().map(|account| account.name.as_str()).collect();
        Error::Invalid(match names.as_slice() {
            [] => format!("there is no account {name:?}; set its cloud's credential, or name a `config_file`"),
            _ => format!("there is no account {name:?}; set `account` to one of {}", names.join(", ")),
        })
    })?;
    Ok(Some(account.cloud))
}

async fn ask(
    provider: &Provider,
    service: &dyn Service,
    input: &Input,
    mut forecast: Forecast,
) -> Result<Forecast, Diagnostic> {
    let preview = tokio::time::timeout(PATIENCE, service.preview(input.submission()));
    let run = match provider.stopping.run_until_cancelled(preview).await {
        Some(Ok(Ok(run))) => run,
        Some(Ok(Err(Error::Invalid(cause)))) => return Err(invalid(cause)),
        Some(Ok(Err(error))) => return Err(report::error(error)),
        Some(Err(_)) | None => return Ok(forecast.unchecked("The cloud did not answer in time.")),
    };
    forecast.subject = report::subject(&run).unwrap_or(forecast.subject);
    let unfinished = unfinished_beside(service, &run).await.map_err(report::error)?;
    if run.state.is_good() {
        // What a preview says of omitted fields, and of there being nothing to do, does not hold for unknown ones.
        if input.unknown.is_empty() {
            let would_change = run.output.get("would_change").and_then(|flag| flag.as_bool());
            forecast.would_change = would_change.filter(|_| unfinished.is_empty());
            forecast.notes = Vec::from_iter(report::notes(&forecast.subject, &run.warnings));
        }
    } else if run.state == State::Refused && unfinished.is_empty() && !input.excuses(&run.refused_fields) {
        return Err(Diagnostic::error(format!("Refused: {}", forecast.subject), &run.message));
    } else {
        forecast = forecast.unchecked(&run.message);
    }
    forecast.notes.extend(unfinished.iter().map(|other| {
        let detail = format!(
            "It is {} ({}). The same input joins that run and wipes nothing more; any other input queues behind it.",
            other.state, other.message
        );
        Diagnostic::warning(format!("Run {} on {} is unfinished", other.id, forecast.subject), detail)
    }));
    Ok(forecast)
}

/// The unfinished runs that share a server with a preview. A rollout speaks for its members.
async fn unfinished_beside(service: &dyn Service, preview: &Run) -> Result<Vec<Run>, Error> {
    let ours = servers_of(preview);
    let query = RunQuery { unfinished: Some(true), limit: Some(500), ..RunQuery::default() };
    let mut runs = service.runs(query).await?.runs;
    runs.retain(|run| run.account == preview.account && servers_of(run).iter().any(|server| ours.contains(server)));
    let ids: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
    runs.retain(|run| !run.parent.as_ref().is_some_and(|parent| ids.contains(parent)));
    Ok(runs)
}

/// Includes the target as it was asked for, since a refusal may come before it is pinned.
fn servers_of(run: &Run) -> Vec<String> {
    let asked = TARGETS.into_iter().filter_map(|name| run.input.get(name));
    let asked = asked.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let asked = asked.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    asked.chain(run.server_id.clone()).chain(run.members.iter().map(|member| member.server_id.clone())).collect()
}

impl Forecast {
    fn unchecked(mut self, reason: &str) -> Self {
        let detail = format!("{reason}\n\nThe apply checks again before it changes anything.");
        self.notes.push(Diagnostic::warning(format!("Could not check {}", self.subject), detail));
        self
    }
}
