use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// What a server is built from: one digest per build field. Users store these, so the digests must never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Build(BTreeMap<String, String>);

impl Build {
    /// The digest of the text as it was given, with its placeholders.
    pub(crate) const USER_DATA: &str = "user_data";
    /// The server's own values that went into its user data. Only a run adds this field, since it needs the server.
    pub(crate) const PLACEHOLDER_VALUES: &str = "placeholder_values";

    /// Adds a field if it was given. The caller normalises it first, for instance by sorting a set.
    pub(crate) fn field(mut self, name: &str, value: Option<impl Into<Value>>) -> Self {
        if let Some(value) = value {
            self.0.insert(name.to_owned(), digest(value.into()));
        }
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(crate) fn without(mut self, unwanted: impl Fn(&str) -> bool) -> Self {
        self.0.retain(|name, _| !unwanted(name));
        self
    }

    /// One short name for the whole build.
    pub fn revision(&self) -> String {
        digest(Value::from_iter(self.0.clone()))[..16].to_owned()
    }

    /// Whether every field of `wanted` is the same here.
    pub fn covers(&self, wanted: &Self) -> bool {
        wanted.0.iter().all(|(name, digest)| self.0.get(name) == Some(digest))
    }

    /// The fields that are certain whether or not `attempt` took effect.
    pub fn despite(&self, attempt: &Self) -> Self {
        self.clone().without(|name| attempt.get(name).is_some_and(|digest| Some(digest) != self.get(name)))
    }

    /// Drops the placeholders' values if `newer` replaces the user data that they were for.
    pub(crate) fn without_values_replaced_by(self, newer: &Self) -> Self {
        self.without(|name| name == Self::PLACEHOLDER_VALUES && newer.get(Self::USER_DATA).is_some())
    }

    /// This build with the placeholders' values of `newer`, if it has any.
    pub(crate) fn with_values_of(&self, newer: &Self) -> Self {
        self.with(&newer.clone().without(|name| name != Self::PLACEHOLDER_VALUES))
    }

    /// This build after `newer` is applied: omitted fields carry forward.
    pub fn with(&self, newer: &Self) -> Self {
        Self(self.0.clone().into_iter().chain(newer.0.clone()).collect())
    }
}

/// 128 bits of SHA-256 over JSON with sorted keys.
pub(crate) fn digest(mut value: Value) -> String {
    value.sort_all_objects();
    hex::encode(&Sha256::digest(value.to_string())[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omitted_fields_are_not_compared_and_carry_forward() {
        let first = Build::default().field("image", Some("debian-12")).field("user_data", Some("a"));
        let second = Build::default().field("user_data", Some("b")).field("iso", None::<&str>);
        let reached = first.with(&second);
        assert!(reached.covers(&second) && reached.covers(&Build::default().field("image", Some("debian-12"))));
        assert!(!reached.covers(&first) && !second.covers(&reached));
    }

    #[test]
    fn digests_are_a_stored_format() {
        // printf '"debian-12"' | sha256sum
        let build = Build::default().field("image", Some("debian-12"));
        assert_eq!(build.get("image"), Some("d50516c6f6c02dbb3add8fb3f071ebf6"));
        assert_eq!(build.revision(), "f525ae5f2a594815");
    }
}
