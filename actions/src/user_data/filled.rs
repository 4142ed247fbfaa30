//! User data as it is for one server.

use std::collections::BTreeMap;

use super::placeholders::{Outline, Source, Template, Values};
use super::value::off_the_runtime;
use super::wrapping::Content;
use super::{
    Delivery, Format, Problem, Redactor, UserData, content, find_problems, fit, judge, open, refuse_huge, revision,
};

/// It has its server's values, and a stand-in for each secret of the pool's hook. It has no `Debug`.
pub(crate) struct Filled {
    given: UserData,
    delivery: Delivery,
    to_send: String,
    /// What the values add to the warnings about the user data as it was given.
    warnings: Vec<String>,
    /// None if it has no placeholder.
    placeholders: Option<Placeholders>,
}

struct Placeholders {
    /// With the placeholders still in it.
    content: Content,
    template: Template,
    values: Values,
    outline: Outline,
}

impl Filled {
    /// `given` has passed its check. An error is the reason to refuse it for this server.
    pub(crate) fn new(given: &UserData, values: Values, delivery: Delivery) -> Result<Self, String> {
        let (format, reason) = (given.format, |problem: Problem| problem.to_string());
        let content = open(&given.text, format).map_err(reason)?;
        let template = Template::read(&content.text, format).map_err(|mut slips| reason(slips.errors.remove(0)))?;
        let (to_send, warnings, placeholders) = match template {
            None => (fit(&content, format, delivery).map_err(reason)?.0, Vec::new(), None),
            Some(template) => {
                let outline = template.outline(&values).map_err(reason)?;
                let placeholders = Placeholders { content, template, values, outline };
                let (to_send, warnings) = placeholders.fill(&placeholders.values, given, delivery)?;
                (to_send, warnings, Some(placeholders))
            }
        };
        Ok(Self { given: given.clone(), delivery, to_send, warnings, placeholders })
    }

    /// The form that the server's cloud is sent, unless it [needs secrets](Self::needs_secrets).
    pub(crate) fn to_send(&self) -> &str {
        &self.to_send
    }

    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(crate) fn needs_secrets(&self) -> bool {
        self.placeholders.iter().flat_map(|it| it.template.keys()).any(|(source, _)| source == Source::Secret)
    }

    /// The form to send and the warnings, or else the reason to refuse it. A message may name a key that is a secret.
    pub(crate) fn with_secrets(&self, secrets: BTreeMap<String, String>) -> Result<(String, Vec<String>), String> {
        match self.placeholders.as_ref().filter(|_| self.needs_secrets()) {
            Some(it) => it.fill(&it.values.clone().with_secrets(secrets), &self.given, self.delivery),
            None => Ok((self.to_send.clone(), Vec::new())),
        }
    }

    /// The server's values that it uses, by their names. No secret is among them.
    pub(crate) fn server_values(&self) -> BTreeMap<String, String> {
        self.placeholders.as_ref().map(|it| it.template.used(&it.values)).unwrap_or_default()
    }

    pub(crate) fn hide_with(&self, redactor: &mut Redactor) {
        redactor.add(self.given.text.clone());
        if *self.to_send != *self.given.text {
            redactor.add(self.to_send.as_str());
        }
    }

    /// Whether `text` has the same content, however either was saved and whatever its secrets are.
    pub(crate) fn is_same_as(&self, text: &str) -> bool {
        self.has_content(&content(text, self.given.format))
    }

    /// Like [`Self::is_same_as`], for text whose wrapping the caller has judged and taken off.
    pub(crate) fn has_content(&self, plain: &str) -> bool {
        match &self.placeholders {
            Some(placeholders) => placeholders.outline.matches(plain),
            None => plain == content(&self.given.text, self.given.format),
        }
    }

    /// Like [`Self::is_same_as`], but `created_with` may also be the hcloud provider's digest.
    pub(crate) fn matches_created_with(&self, created_with: &str) -> bool {
        match &self.placeholders {
            None => revision::matches_created_with(created_with, &self.given.text, self.given.format),
            Some(_) => {
                self.is_same_as(created_with)
                    || revision::matches_created_with(created_with, &self.to_send, self.given.format)
            }
        }
    }

    /// Whether a server that holds `text` was sent this. With `has_variables`, its cloud fills in each `{{ … }}`.
    pub(crate) fn is_held_as(&self, text: &str, has_variables: bool) -> bool {
        // A datasource may decode base64 and leave gzip, so the comparison is of the content.
        let outline = match &self.placeholders {
            Some(placeholders) => placeholders.outline.clone(),
            None => Outline::of(&content(&self.given.text, Format::CloudInit), Format::CloudInit),
        };
        if has_variables { outline.with_variables() } else { outline }.matches(&content(text, Format::CloudInit))
    }
}

impl Placeholders {
    /// Checks the result like any user data. Returns the form to send, and the warnings that the values bring.
    fn fill(&self, values: &Values, given: &UserData, delivery: Delivery) -> Result<(String, Vec<String>), String> {
        let check = |content: &Content| judge(find_problems(content, given.format, delivery));
        let once_filled = |problem: Problem| format!("with its values filled in, {problem}");
        let text = off_the_runtime(|| self.template.fill(values)).map_err(|problem| problem.to_string())?;
        let filled = self.content.with_text(text);
        let checked = off_the_runtime(|| {
            refuse_huge(filled.text.len())?;
            let mut warnings = check(&filled)?;
            if !warnings.is_empty() {
                // A value moves the rest of its line, so the same warning may have another column here.
                let earlier = check(&self.content)?;
                warnings.retain(|new| !earlier.iter().any(|old| (&old.lead, &old.rest) == (&new.lead, &new.rest)));
            }
            Ok((fit(&filled, given.format, delivery)?.0, warnings))
        });
        let (to_send, warnings) = checked.map_err(once_filled)?;
        Ok((to_send, given.unless_strict(warnings.into_iter().map(once_filled).collect())?))
    }
}
