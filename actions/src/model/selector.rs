//! Which servers a pool or a rollout means. Every cloud's answer is filtered by this again.

use super::{CloudKind, Server};
use crate::input::{InputError, quote};

/// Terms that must all hold. Never empty, since no filter would select every server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub(crate) terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Term {
    /// A label's key, or a tag.
    pub key: String,
    /// The label has one of these values. Empty: it has any.
    pub values: Vec<String>,
    pub negated: bool,
}

impl Selector {
    /// On clouds with labels: `k=v`, `k!=v`, `k`, `!k`, `k in (a,b)`, `k notin (a,b)`. On clouds with tags: the tags.
    /// Commas separate the terms.
    pub fn parse(cloud: CloudKind, text: &str) -> Result<Self, InputError> {
        let (terms, form): (Option<Vec<_>>, _) = match cloud {
            CloudKind::Hetzner | CloudKind::Stackit => {
                (split_outside_brackets(text).map(label_term).collect(), "labels such as role=worker,env=prod")
            }
            CloudKind::Latitude | CloudKind::Vultr => {
                (text.split(',').map(tag_term).collect(), "tags such as worker,prod")
            }
        };
        let unreadable =
            || InputError::new(format!("{} is not a selector; write {form}", quote(text))).about(&["selector"]);
        terms.map(|terms| Self { terms }).ok_or_else(unreadable)
    }

    pub fn matches(&self, server: &Server) -> bool {
        self.terms.iter().all(|term| {
            let value = server.labels.get(&term.key);
            value.is_some_and(|value| term.values.is_empty() || term.values.contains(value)) != term.negated
        })
    }

    /// The `key=value` terms, which every cloud with labels can filter by.
    pub(crate) fn equalities(&self) -> String {
        let plain = self.terms.iter().filter(|term| !term.negated).filter_map(|term| match term.values.as_slice() {
            [value] if !value.is_empty() => Some(format!("{}={value}", term.key)),
            _ => None,
        });
        plain.collect::<Vec<_>>().join(",")
    }
}

fn split_outside_brackets(text: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    text.split(move |c| {
        inside = c == '(' || (inside && c != ')');
        c == ',' && !inside
    })
}

fn tag_term(text: &str) -> Option<Term> {
    let tag = text.trim();
    (!tag.is_empty()).then(|| Term { key: tag.to_owned(), values: Vec::new(), negated: false })
}

fn label_term(text: &str) -> Option<Term> {
    let text = text.trim();
    let (key, values, negated) =
        if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
            let (key, operator) = head.trim_end().rsplit_once(' ')?;
            let values: Vec<_> = list.split(',').map(str::trim).collect();
            if !matches!(operator, "in" | "notin") || values.contains(&"") {
                return None;
            }
            (key, values, operator == "notin")
        } else if let Some((key, value)) = text.split_once("!=") {
            (key, vec![value.trim()], true)
        } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
            (key, vec![value.trim()], false)
        } else {
            (text.strip_prefix('!').unwrap_or(text), Vec::new(), text.starts_with('!'))
        };
    let key = key.trim();
    let plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    (!key.is_empty() && plain(key) && values.iter().copied().all(plain)).then(|| Term {
        key: key.to_owned(),
        values: values.into_iter().map(str::to_owned).collect(),
        negated,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(labels: &[(&str, &str)]) -> Server {
        Server { labels: labels.iter().map(|(k, v)| (k.to_string(), v.to_string())).collect(), ..Server::default() }
    }

    #[test]
    fn label_selectors_follow_hetzners_grammar() {
        let worker = server(&[("role", "worker"), ("env", "prod"), ("spot", "")]);
        let cases = [
            ("role=worker", true),
            ("role == worker , env=prod", true),
            ("role=work", false),
            ("role!=worker", false),
            ("zone!=a", true),
            ("spot", true),
            ("spot=", true),
            ("!spot", false),
            ("env in (dev, prod),role", true),
            ("env notin (dev,prod)", false),
        ];
        for (text, expected) in cases {
            assert_eq!(Selector::parse(CloudKind::Hetzner, text).unwrap().matches(&worker), expected, "{text}");
        }
    }

    #[test]
    fn a_selector_that_could_mean_everything_is_refused() {
        for text in ["", " ", ",", "role=worker,", "=worker", "!", "env in ()", "env of (a)", "a=b&c=d", "a=(b"] {
            assert!(Selector::parse(CloudKind::Hetzner, text).is_err(), "{text}");
        }
        assert!(Selector::parse(CloudKind::Vultr, "a,,b").is_err());
    }

    #[test]
    fn tags_are_taken_literally_and_all_are_required() {
        let tagged = server(&[("role=worker", ""), ("eu west", "")]);
        assert!(Selector::parse(CloudKind::Vultr, "role=worker, eu west").unwrap().matches(&tagged));
        assert!(!Selector::parse(CloudKind::Latitude, "role=worker,prod").unwrap().matches(&tagged));
    }
}
