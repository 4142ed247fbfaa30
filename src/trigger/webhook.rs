//! Rules that are fed over HTTP, by Alertmanager or with plain JSON.

use chrono::DateTime;
use serde_json::Value;

use super::{cloud_event, event};
use crate::api::{Error, Service, Submitted, Trigger, TriggerKind};
use crate::config::{RuleSource, WebhookFormat};
use crate::engine::Engine;

/// One thing that a rule looks at, and the key that makes its repeats harmless.
struct Event<'a> {
    body: &'a Value,
    key: Option<String>,
}

/// Submits a run for each event in `body` that the rule matches.
///
/// Every event is tried, whatever became of the others. The result is an error if the sender should try again, or
/// if there were bad events and no good one.
pub async fn receive(
    engine: &Engine,
    rule_name: &str,
    body: &[u8],
    delivery_id: Option<&str>,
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
    let events = match format {
        WebhookFormat::Alertmanager => firing_alerts(&body)?,
        WebhookFormat::Json => {
            let key = delivery_id.filter(|id| !id.is_empty()).map(str::to_owned).or_else(|| cloud_event::key(&body));
            vec![Ok(Event { body: &body, key })]
        }
    };

    let trigger = Trigger { by: Some(by.to_owned()), ..Trigger::new(TriggerKind::Webhook) };
    let (mut runs, mut errors) = (Vec::new(), Vec::new());
    for next in events {
        let result = match next.and_then(|next| event::apply(rule, next.body, trigger.clone(), || next.key)) {
            Ok(Some(submission)) => engine.submit(submission).await,
            Ok(None) => continue,
            Err(reason) => Err(Error::Invalid(reason)),
        };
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

/// A notification's own `status` says only that some alert fires, so each alert's is read.
fn firing_alerts(notification: &Value) -> Result<Vec<Result<Event<'_>, String>>, Error> {
    let alerts = notification["alerts"].as_array().ok_or_else(|| {
        Error::Invalid(
            "the body has no `alerts` list: for senders other than Alertmanager use `webhook = \"json\"`".into(),
        )
    })?;
    let unresolved = alerts.iter().enumerate().filter(|(_, alert)| alert["status"] != "resolved");
    Ok(unresolved
        .map(|(index, alert)| match alert_key(alert) {
            Ok(key) => Ok(Event { body: alert, key: Some(key) }),
            Err(lack) => Err(format!("alerts[{index}] needs {lack}, as Alertmanager sends it")),
        })
        .collect())
}

/// Alertmanager repeats an alert for as long as it fires, from each of its replicas. One that fires anew starts anew.
fn alert_key(alert: &Value) -> Result<String, &'static str> {
    if alert["status"] != "firing" {
        return Err("a `status` of firing or resolved");
    }
    let fingerprint = alert["fingerprint"].as_str().filter(|text| !text.is_empty()).ok_or("a `fingerprint`")?;
    let starts_at = alert["startsAt"].as_str().and_then(|text| DateTime::parse_from_rfc3339(text).ok());
    Ok(format!("{fingerprint}@{}", starts_at.ok_or("an RFC 3339 `startsAt`")?.timestamp_millis()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn key(starts_at: &str) -> Result<String, &'static str> {
        alert_key(&json!({"status": "firing", "fingerprint": "c0ffee", "startsAt": starts_at}))
    }

    #[test]
    fn an_alert_has_one_key_however_its_start_is_written() {
        assert_eq!(key("2026-03-01T10:00:00.25Z").unwrap(), key("2026-03-01T11:00:00.250+01:00").unwrap());
    }

    #[test]
    fn an_alert_that_fires_again_has_a_new_key() {
        assert_ne!(key("2026-03-01T10:00:00Z").unwrap(), key("2026-03-01T10:00:01Z").unwrap());
    }

    #[test]
    fn only_an_alert_that_says_it_fires_counts() {
        let notification = json!({"status": "firing", "alerts": [{"status": "resolved"}, {"fingerprint": "a"}, 7]});
        let reasons: Vec<_> = firing_alerts(&notification).unwrap().into_iter().map(|alert| alert.err()).collect();
        let lacks_status =
            |n| Some(format!("alerts[{n}] needs a `status` of firing or resolved, as Alertmanager sends it"));
        assert_eq!(reasons, [lacks_status(1), lacks_status(2)]);
    }
}
