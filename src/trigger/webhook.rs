//! Rules that are fed over HTTP, by Alertmanager or with plain JSON.

use super::{alertmanager, cloud_event, event};
use crate::api::{Error, Service, Submitted, Trigger, TriggerKind};
use crate::config::{RuleSource, WebhookFormat};
use crate::engine::Engine;

/// Submits a run for each event in `body` that the rule matches.
///
/// Every event is tried, whatever became of the others. The result is an error if the sender should try again, or
/// if there were bad events and no good one.
pub async fn receive(
    engine: &Engine,
    rule_name: &str,
    body: &[u8],
    delivery_id: Option<&str>,
    headers: &http::HeaderMap,
    by: &str,
) -> Result<Vec<Submitted>, Error> {
    let config = engine.config();
    let found = config.rules.iter().find(|rule| rule.name == rule_name);
    let Some((rule, RuleSource::Webhook(format))) = found.map(|rule| (rule, &rule.source)) else {
        return Err(Error::NotFound(format!(
            "no rule named {rule_name:?} takes webhooks: add one with `webhook = \"alertmanager\"` or `\"json\"`"
        )));
    };
    let body = event::parse(body).map_err(Error::Invalid)?;
    let trigger = Trigger { by: Some(by.to_owned()), ..Trigger::new(TriggerKind::Webhook) };
    let results = match format {
        WebhookFormat::Alertmanager => alertmanager::receive(engine, rule, &body, &trigger).await?,
        WebhookFormat::Json => {
            let key = match delivery_id.filter(|id| !id.is_empty()) {
                Some(id) => Some(id.to_owned()),
                None => cloud_event::key(&body, headers).map_err(Error::Invalid)?,
            };
            match event::apply(rule, &body, trigger, || key) {
                Ok(Some(submission)) => vec![engine.submit(submission).await],
                Ok(None) => Vec::new(),
                Err(reason) => vec![Err(Error::Invalid(reason))],
            }
        }
    };

    let (mut runs, mut errors) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(submitted) => runs.push(submitted),
            Err(error) => {
                tracing::warn!(rule = rule.name, %error, "a webhook's event did not become a run");
                errors.push(error);
            }
        }
    }
    match errors.iter().find(|error| event::may_pass(error)).or(errors.first().filter(|_| runs.is_empty())) {
        Some(error) => Err(error.clone()),
        None => Ok(runs),
    }
}
