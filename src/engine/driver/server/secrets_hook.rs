//! What a `secrets` hook prints. No message here quotes any of it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::engine::hooks::{HookEnd, HookResult, KEPT_OUTPUT, LONGEST_SECRETS};
use crate::engine::model::secret_filter::SecretFilter;

pub type Values = BTreeMap<String, String>;

/// `Err` completes "the secrets hook …".
pub fn values(end: &HookEnd) -> Result<Values, String> {
    if let HookResult::Failed { reason, .. } = &end.result {
        return Err(reason.clone());
    }
    if end.stdout.len() > LONGEST_SECRETS {
        return Err(format!("printed more than the limit of {} KiB", LONGEST_SECRETS >> 10));
    }
    serde_json::from_str(end.stdout.trim_start_matches('\u{feff}')).map_err(|error| {
        format!(
            "did not print one JSON object of strings, such as {{\"token\": \"...\"}} (line {}, column {} of its stdout)",
            error.line(),
            error.column()
        )
    })
}

/// What may be kept of a hook that failed: the end of its stderr, without whatever it printed on stdout.
pub fn complaint(end: &HookEnd) -> String {
    let mut printed = SecretFilter::default();
    let values = serde_json::from_str::<BTreeMap<String, Value>>(&end.stdout).unwrap_or_default();
    values.values().filter_map(Value::as_str).chain(end.stdout.lines()).for_each(|text| printed.add(text));
    let text = printed.hide(&end.stderr);
    text[text.ceil_char_boundary(text.len().saturating_sub(KEPT_OUTPUT))..].to_owned()
}
