//! An action's input as Terraform gives it: perhaps only partly known.

use rekindle_actions::{CloudKind, Definition, Request};
use serde_json::{Map, Value};

use super::plugin::proto::Diagnostic;
use super::plugin::value::Object;
use super::schema::{USER_DATA, USER_DATA_WO};
use crate::api::{Submission, Trigger, TriggerKind};
use crate::connect::local_user;

pub const TARGETS: [&str; 5] = ["server_id", "server_name", "server_ids", "pool", "selector"];

/// It holds user data, so it has no `Debug`.
#[derive(Clone)]
pub struct Input {
    pub definition: &'static Definition,
    pub known: Map<String, Value>,
    pub unknown: Vec<String>,
}

pub struct Checked {
    /// Made of the known values only.
    pub request: Request,
    pub warnings: Vec<String>,
}

pub fn invalid(detail: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error("Invalid input", detail)
}

impl Input {
    pub fn new(definition: &'static Definition, config: &Object) -> Result<Self, Diagnostic> {
        let (mut known, mut unknown) = (config.known(), config.unknown());
        if let Some(text) = known.remove(USER_DATA_WO)
            && known.insert(USER_DATA.to_owned(), text).is_some()
        {
            return Err(invalid("`user_data` and `user_data_wo` are both set. Keep one of them."));
        }
        // Its format decides which checks user data gets, so without the format it is as good as unknown.
        if unknown.iter().any(|name| name == USER_DATA_WO || name == "user_data_format") {
            known.remove(USER_DATA);
            unknown.push(USER_DATA.to_owned());
        }
        Ok(Self { definition, known, unknown })
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.known.get(name)?.as_str()
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        let items = self.known.get(name).and_then(Value::as_array).into_iter().flatten();
        items.filter_map(Value::as_str).map(str::to_owned).collect()
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.known.get(name) == Some(&Value::Bool(true))
    }

    pub fn is_unknown(&self, name: &str) -> bool {
        self.unknown.iter().any(|unknown| unknown == name)
    }

    /// The servers as the configuration spells them.
    pub fn target(&self) -> Option<String> {
        TARGETS.into_iter().find(|name| self.known.contains_key(*name)).map(|name| match name {
            "server_ids" => format!("servers {}", self.list(name).join(", ")),
            "pool" | "selector" => format!("the servers of {name} {}", self.text(name).unwrap_or_default()),
            _ => format!("server {}", self.text(name).unwrap_or_default()),
        })
    }

    /// What happens to each server: for a rollout, its members' action.
    pub fn server_action(&self) -> Option<&'static Definition> {
        if self.definition.is_rollout() {
            rekindle_actions::find(self.text("action")?).ok()
        } else {
            Some(self.definition)
        }
    }

    /// Whether a refusal that is about these fields may stem from leaving the unknown values out.
    pub fn excuses(&self, fields: &[String]) -> bool {
        fields.iter().any(|field| self.is_unknown(field))
    }

    /// Every check that needs neither a cloud nor an unknown value. None when too little is known to say.
    pub fn check(&self, cloud: Option<CloudKind>) -> Result<Option<Checked>, Diagnostic> {
        let is_target = |name: &str| TARGETS.contains(&name);
        let fields = self.definition.fields();
        if fields.iter().any(|field| field.required && self.is_unknown(&field.name)) {
            return Ok(None);
        }
        let mut known = self.known.clone();
        if self.target().is_none() && self.unknown.iter().any(|name| is_target(name)) {
            let stand_in = if self.definition.is_rollout() { "pool" } else { "server_name" };
            known.insert(stand_in.to_owned(), "unknown".into());
        }
        let checked = self.definition.parse(known.into()).and_then(|request| {
            let warnings = request.check(cloud)?;
            Ok(Checked { request, warnings })
        });
        match checked {
            Ok(checked) => Ok(Some(checked)),
            Err(error) if self.excuses(error.fields()) => Ok(None),
            Err(error) => Err(invalid(error)),
        }
    }

    /// Of the known values only.
    pub fn submission(&self) -> Submission {
        let trigger = Trigger { by: Some(local_user()), ..Trigger::new(TriggerKind::Terraform) };
        Submission::new(self.definition.name, self.known.clone().into(), trigger)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(action: &str, known: Value, unknown: &[&str]) -> Result<(), String> {
        let input = Input::new(rekindle_actions::find(action).unwrap(), &Object::of(known, unknown));
        input.and_then(|input| input.check(Some(CloudKind::Hetzner))).map(drop).map_err(|error| error.detail)
    }

    #[test]
    fn a_valid_input_passes_whichever_of_its_values_are_unknown() {
        let single = json!({
            "server_id": "1", "account": "a", "user_data": "not: [cloud-init", "user_data_format": "raw",
            "if_changed": true, "created_with": "x", "ready_tcp_port": 22, "ready_timeout": "1m",
        });
        let rollout = json!({
            "action": "server_rebuild", "server_ids": ["1"], "image": "debian-12", "user_data_wo": "#!/bin/sh\n",
            "if_changed": true, "created_with": "x", "canary": 1, "pause": "1m",
        });
        for (action, valid) in [("server_rebuild", single), ("server_rollout", rollout)] {
            let valid = valid.as_object().unwrap();
            for mask in 0..1 << valid.len() {
                let hidden = valid.keys().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
                let unknown: Vec<_> = hidden.map(|(_, name)| name.as_str()).collect();
                assert_eq!(check(action, valid.clone().into(), &unknown), Ok(()), "{action} without {unknown:?}");
            }
        }
    }

    #[test]
    fn known_user_data_is_checked_while_the_server_is_unknown() {
        let broken = "#cloud-config\nruncmd: [\n";
        assert!(check("server_rebuild", json!({"user_data": broken}), &["server_id", "image"]).is_err());
        assert!(check("server_rebuild", json!({"user_data_wo": broken}), &["server_name"]).is_err());
        let rollout = json!({"action": "server_rebuild", "user_data": broken});
        assert!(check("server_rollout", rollout, &["server_ids"]).is_err());
    }

    #[test]
    fn an_unknown_value_excuses_only_a_mistake_that_involves_it() {
        assert_eq!(check("server_iso", json!({"server_id": "1"}), &["iso"]), Ok(()));
        // The refusal says "timeout", but it is about another field.
        let instant = json!({"server_id": "1", "ready_timeout": "0s"});
        assert!(check("server_rebuild", instant, &["timeout"]).unwrap_err().contains("`ready_timeout`"));
    }

    #[test]
    fn a_warning_stays_though_it_has_the_name_of_an_unknown_field_in_it() {
        let known = json!({"server_id": "1", "user_data": "#cloud-config\nimage: debian-12\n"});
        let input = Input::new(rekindle_actions::find("server_rebuild").unwrap(), &Object::of(known, &["image"]));
        let checked = input.and_then(|input| input.check(Some(CloudKind::Hetzner))).ok().flatten().unwrap();
        assert!(checked.warnings.iter().any(|warning| warning.contains("image")), "{:?}", checked.warnings);
    }

    #[test]
    fn a_missing_target_and_two_user_datas_are_refused() {
        assert!(check("server_rebuild", json!({}), &[]).unwrap_err().contains("server_id"));
        let both = json!({"server_id": "1", "user_data": "#!/bin/sh\n", "user_data_wo": "#!/bin/sh\n"});
        assert!(check("server_rebuild", both, &[]).unwrap_err().contains("both set"));
    }
}
