//! Notifications in Alertmanager's format, which Grafana sends too.

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::Value;

use super::event;
use crate::api::{Alert, Error, Run, Service, State, Submission, Submitted, Trigger};
use crate::config::Rule;
use crate::engine::{AlertId, Engine};

/// Alertmanager's has 16 characters.
const LONGEST_FINGERPRINT: usize = 256;
/// How long the monitoring gets to notice that a repair has helped.
const TIME_TO_RESOLVE: Duration = Duration::from_mins(10);

/// One alert of a notification.
struct Entry<'a> {
    body: &'a Value,
    fingerprint: &'a str,
    starts_at: DateTime<Utc>,
    status: Status,
}

#[derive(Debug, PartialEq)]
enum Status {
    Firing,
    Resolved {
        ends_at: Option<DateTime<Utc>>,
    },
    /// Grafana could not evaluate the rule, which says nothing of the server.
    LacksData,
}

/// The result of each alert that asked for a run, or was unusable.
pub(super) async fn receive(
    engine: &Engine,
    rule: &Rule,
    notification: &Value,
    trigger: &Trigger,
) -> Result<Vec<Result<Submitted, Error>>, Error> {
    let mut entries = entries(notification)?;
    // What has resolved goes first: it may stop a wipe, or make room in the queue.
    entries.sort_by_key(|entry| !entry.as_ref().is_ok_and(|entry| entry.status != Status::Firing));
    let mut results = Vec::new();
    for entry in entries {
        let result = match entry {
            Ok(entry) => receive_one(engine, rule, &entry, trigger).await,
            Err(reason) => Err(Error::Invalid(reason)),
        };
        // Alertmanager sends again only after a 5xx.
        results.extend(result.transpose().map(|result| match result {
            Err(Error::Full(reason)) => Err(Error::Unavailable(reason)),
            result => result,
        }));
    }
    Ok(results)
}

async fn receive_one(
    engine: &Engine,
    rule: &Rule,
    entry: &Entry<'_>,
    trigger: &Trigger,
) -> Result<Option<Submitted>, Error> {
    let id = AlertId { rule: rule.name.clone(), fingerprint: entry.fingerprint.to_owned() };
    let name = entry.body["labels"]["alertname"].as_str().map(event::brief);
    match entry.status {
        Status::Firing => {}
        Status::Resolved { ends_at } => {
            return engine.alerts().resolved(&id, entry.starts_at, ends_at).await.map(|()| None);
        }
        Status::LacksData => {
            tracing::warn!(rule = rule.name, alert = name, "the monitoring has no data for an alert, so it is ignored");
            return engine.alerts().lacks_data(&id).await.map(|()| None);
        }
    }
    let Some(mut submission) = event::apply(rule, entry.body, trigger.clone(), || None).map_err(Error::Invalid)? else {
        return Ok(None);
    };
    let Some(firing) = engine.alerts().fires(&id, entry.starts_at).await? else { return Ok(None) };
    let (fingerprint, started_at, returned_after) = (id.fingerprint, firing.started_at, firing.returned_after);
    submission.trigger.alert = Some(Alert { name, fingerprint, started_at, returned_after });
    submission.reset_first = rule.reset_first;
    let submitted = submit(engine, &firing.key(), submission.clone()).await?;
    if rule.only_watches() || !is_outlasted(&submitted.run, engine.now()) {
        return Ok(Some(submitted));
    }
    // A run of its own, so that it is in the history and is notified once.
    submission.still_firing_after = Some(Box::new(submitted.run));
    submit(engine, &format!("{}:still-firing", firing.key()), submission).await.map(Some)
}

async fn submit(engine: &Engine, key: &str, submission: Submission) -> Result<Submitted, Error> {
    match engine.submit(Submission { default_key: Some(key.to_owned()), ..submission }).await {
        // The rule's input has changed since the alert got its run. It still gets no second one.
        Err(conflict @ Error::Conflict(_)) => match engine.run_with_key(key).await {
            Ok(run) => Ok(Submitted { run, created: false, skipped: None }),
            Err(_) => Err(conflict),
        },
        submitted => submitted,
    }
}

/// Whether an alert that fires now has outlasted its run, which ended in a way that nobody was told of.
fn is_outlasted(run: &Run, now: DateTime<Utc>) -> bool {
    let was_quiet = match run.state {
        State::Succeeded | State::Skipped | State::Cancelled => true,
        // The alert had joined someone's request.
        State::Refused => run.trigger.alert.is_none(),
        _ => false,
    };
    was_quiet && run.finished_at.is_some_and(|at| at + TIME_TO_RESOLVE <= now)
}

/// A notification's own `status` says only that some alert fires, so each alert's is read.
fn entries(notification: &Value) -> Result<Vec<Result<Entry<'_>, String>>, Error> {
    let alerts = notification["alerts"].as_array().ok_or_else(|| {
        Error::Invalid(
            "the body has no `alerts` list: for senders other than Alertmanager use `webhook = \"json\"`".into(),
        )
    })?;
    let read = |(index, alert): (usize, _)| match Entry::read(alert) {
        Ok(entry) => Some(Ok(entry)),
        // It cannot be that of a run, so there is nothing to stop.
        Err(_) if alert["status"] == "resolved" => None,
        Err(lack) => Some(Err(format!("alerts[{index}] needs {lack}, as Alertmanager sends it"))),
    };
    Ok(alerts.iter().enumerate().filter_map(read).collect())
}

impl<'a> Entry<'a> {
    /// An error names what the alert lacks.
    fn read(body: &'a Value) -> Result<Self, &'static str> {
        let time = |field: &str| Some(DateTime::parse_from_rfc3339(body[field].as_str()?).ok()?.to_utc());
        let starts_at = time("startsAt");
        let status = match body["status"].as_str() {
            Some("firing") if lacks_data(body) => Status::LacksData,
            Some("firing") => Status::Firing,
            // "No end" is written as the year 1.
            Some("resolved") => Status::Resolved { ends_at: time("endsAt").filter(|end| Some(*end) >= starts_at) },
            _ => return Err("a `status` of firing or resolved"),
        };
        let fingerprint = body["fingerprint"].as_str().filter(|text| !text.is_empty()).ok_or("a `fingerprint`")?;
        if fingerprint.len() > LONGEST_FINGERPRINT {
            return Err("a `fingerprint` of at most 256 bytes");
        }
        Ok(Self { body, fingerprint, starts_at: starts_at.ok_or("an RFC 3339 `startsAt`")?, status })
    }
}

/// Grafana either renames such an alert, or keeps its name and lists the reasons in an annotation: `NoData, KeepLast`.
fn lacks_data(alert: &Value) -> bool {
    let is_renamed = matches!(alert["labels"]["alertname"].as_str(), Some("DatasourceError" | "DatasourceNoData"));
    let reasons = ["annotations", "labels"].into_iter().filter_map(|part| alert[part]["grafana_state_reason"].as_str());
    is_renamed || reasons.flat_map(|text| text.split(',')).any(|reason| matches!(reason.trim(), "Error" | "NoData"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_alert_has_one_start_however_that_is_written() {
        let start = |text: &str| {
            let alert = json!({"status": "firing", "fingerprint": "c0ffee", "startsAt": text});
            Entry::read(&alert).unwrap().starts_at
        };
        assert_eq!(start("2026-03-01T10:00:00.25Z"), start("2026-03-01T11:00:00.250+01:00"));
    }

    #[test]
    fn only_an_alert_that_says_it_fires_counts() {
        let notification = json!({"status": "firing", "alerts": [{"status": "resolved"}, {"fingerprint": "a"}, 7]});
        let reasons: Vec<_> = entries(&notification).unwrap().into_iter().map(|alert| alert.err()).collect();
        let lacks_status =
            |n| Some(format!("alerts[{n}] needs a `status` of firing or resolved, as Alertmanager sends it"));
        assert_eq!(reasons, [lacks_status(1), lacks_status(2)]);
    }
}
