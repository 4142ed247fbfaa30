//! Label selectors, and the rules for labels.

use std::collections::BTreeMap;

use super::invalid;
use crate::wire::{Answer, Call, is_label_value};

pub type Labels = BTreeMap<String, String>;

pub struct Selector<'a>(Vec<Term<'a>>);

struct Term<'a> {
    key: &'a str,
    /// None asks only whether the key is there.
    values: Option<Vec<&'a str>>,
    negated: bool,
}

impl<'a> Selector<'a> {
    /// An absent or empty selector matches everything.
    pub fn of(call: &'a Call) -> Answer<Self> {
        let text = call.parameter("label_selector").unwrap_or_default().trim();
        let mut in_set = false;
        let between_terms = |character| {
            in_set = character == '(' || in_set && character != ')';
            character == ',' && !in_set
        };
        let terms = text.split(between_terms).filter(|_| !text.is_empty()).map(|term| Term::parse(term.trim()));
        terms.collect::<Option<_>>().map(Self).ok_or_else(|| invalid("label_selector", "invalid label selector"))
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|term| {
            let listed = |value: &String| term.values.as_ref().is_none_or(|values| values.contains(&value.as_str()));
            labels.get(term.key).is_some_and(listed) != term.negated
        })
    }
}

impl<'a> Term<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let operators = [(" notin", true), (" in", false), ("!=", true), ("==", false), ("=", false)];
        let found =
            operators.into_iter().find_map(|(operator, negated)| Some((operator, text.split_once(operator)?, negated)));
        let (key, values, negated) = match found {
            Some((" notin" | " in", (key, set), negated)) => {
                let set = set.trim().strip_prefix('(')?.strip_suffix(')')?;
                (key, Some(set.split(',').map(str::trim).collect()), negated)
            }
            Some((_, (key, value), negated)) => (key, Some(vec![value.trim()]), negated),
            None => (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!')),
        };
        let term = Self { key: key.trim(), values, negated };
        (is_key(term.key) && term.values.iter().flatten().all(|value| is_label_value(value))).then_some(term)
    }
}

pub fn check(labels: &Labels) -> Answer<()> {
    let allowed =
        |(key, value): (&String, &String)| is_key(key) && !key.starts_with("hetzner.cloud/") && is_label_value(value);
    if labels.iter().all(allowed) { Ok(()) } else { Err(invalid("labels", "invalid label key or value")) }
}

fn is_key(key: &str) -> bool {
    key.splitn(2, '/').all(|part| !part.is_empty() && is_label_value(part))
}
