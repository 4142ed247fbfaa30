//! The values, and how each is written into the text.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::syntax::{Filter, Placeholder, Source};
use crate::spelling::nearest;
use crate::user_data::wrapping;

pub(super) const SERVER_KEYS: [&str; 6] = ["id", "name", "ipv4", "ipv6", "private_ip", "location"];

/// What placeholders can take from a server.
pub(crate) struct ServerValues<'a> {
    pub id: &'a str,
    pub name: &'a str,
    pub ipv4: Option<IpAddr>,
    pub ipv6: Option<IpAddr>,
    pub private_ip: Option<IpAddr>,
    pub location: &'a str,
    pub labels: &'a BTreeMap<String, String>,
}

/// The sources that are known so far. It may hold secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub(crate) struct Values(BTreeMap<Source, BTreeMap<String, String>>);

pub(super) struct Value<'a> {
    pub given: &'a str,
    /// After its filter.
    pub written: String,
}

impl Values {
    pub(crate) fn of(server: &ServerValues<'_>) -> Self {
        let addresses = [server.ipv4, server.ipv6, server.private_ip];
        let [ipv4, ipv6, private_ip] = addresses.map(|address| address.map(|it| it.to_string()).unwrap_or_default());
        let values = [server.id.into(), server.name.into(), ipv4, ipv6, private_ip, server.location.into()];
        let own = SERVER_KEYS.map(str::to_owned).into_iter().zip(values).collect();
        Self([(Source::Server, own), (Source::Label, server.labels.clone())].into())
    }

    pub(in crate::user_data) fn with_secrets(mut self, secrets: BTreeMap<String, String>) -> Self {
        self.0.insert(Source::Secret, secrets);
        self
    }

    pub(super) fn get(&self, placeholder: &Placeholder) -> Option<&str> {
        self.0.get(&placeholder.source)?.get(&placeholder.key).map(String::as_str)
    }

    /// None while its source is not known. An error completes a sentence that names the placeholder.
    pub(super) fn look_up(&self, placeholder: &Placeholder) -> Result<Option<Value<'_>>, String> {
        let Some(known) = self.0.get(&placeholder.source) else { return Ok(None) };
        let given = self.get(placeholder).filter(|given| !given.is_empty());
        let given = given.ok_or_else(|| why_missing(placeholder, known))?;
        let written = match placeholder.filter {
            Some(Filter::Json) => to_json(given, placeholder.is_in_double_quotes),
            Some(Filter::Base64) => wrapping::to_base64(given.as_bytes()),
            None if is_token(given) => given.to_owned(),
            None => {
                return Err("whose value is not a plain token, and so could be read as more than text. Add `| json` \
                            to it and make it the whole value, as in `content: {{ … | json }}`, or add `| base64` in a \
                            script"
                    .into());
            }
        };
        Ok(Some(Value { given, written }))
    }
}

fn why_missing(Placeholder { source, key, .. }: &Placeholder, known: &BTreeMap<String, String>) -> String {
    let (cause, way_out) = match (source, known.contains_key(key)) {
        (Source::Server, _) => ("the server has none", "Leave the placeholder out for this server"),
        (Source::Label, false) => ("the server has no such label", "Add the label"),
        (Source::Label, true) => ("that label is empty, as every tag is", "Use a label that has a value"),
        (Source::Secret, false) => ("the `secrets` hook printed no such name", "Have the hook print it"),
        (Source::Secret, true) => ("the `secrets` hook printed an empty value", "Have the hook fail instead"),
    };
    match nearest(key, known.keys().map(String::as_str)).filter(|_| !known.contains_key(key)) {
        Some(other) => format!("but {cause}. Did you mean `{other}`?"),
        None => format!("but {cause}. {way_out}"),
    }
}

pub(super) fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_.:/+=-".contains(character)
}

/// Whether `value` is one word to YAML, a shell and Jinja alike, with or without quotes around it.
pub(super) fn is_token(value: &str) -> bool {
    // A colon at either end can make a key. Two dashes begin a MIME boundary, or a new YAML document.
    let could_be_syntax = value.starts_with(':') || value.ends_with(':') || value.starts_with("--");
    value.chars().all(is_token_character) && value.contains(char::is_alphanumeric) && !could_be_syntax
}

/// A JSON string in which nothing means anything to YAML, a shell, Jinja or a cloud's own variables. serde_json
/// escapes only what JSON itself needs.
fn to_json(value: &str, is_in_double_quotes: bool) -> String {
    let mut json = String::from('"');
    let mut characters = value.chars().peekable();
    while let Some(character) = characters.next() {
        let is_harmless = match character {
            ':' => characters.peek().is_some_and(|next| is_token_character(*next)),
            // The string's own quote ends the open one there, so a shell would split the value at a space.
            ' ' => !is_in_double_quotes,
            '@' => true,
            // JSON would need a surrogate pair, which PyYAML reads as two characters.
            '\u{10000}'.. => true,
            _ => is_token_character(character),
        };
        if is_harmless {
            json.push(character);
        } else {
            json.push_str(&format!("\\u{:04x}", u32::from(character)));
        }
    }
    json + "\""
}
