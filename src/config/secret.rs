//! A secret is never written in the config file, only where to find it.

use std::path::{Path, PathBuf};

use secrecy::SecretString;

use super::error::{Key, Mistake};
use super::value::Text;
use super::{ConfigError, Surroundings};

/// A secret that need not exist until it is read, so that a one-shot command can use the daemon's file.
#[derive(Clone, Debug)]
pub struct Secret {
    key: Key,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    Variable { shown_as: String, value: Option<SecretString> },
    File(PathBuf),
}

impl Secret {
    /// A file is read anew each time, without its BOM and final newline.
    pub fn read(&self) -> Result<SecretString, ConfigError> {
        self.place.read().map_err(|problem| ConfigError::new(format!("{}: {problem}", self.key)))
    }

    pub fn file(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            Place::Variable { .. } => None,
        }
    }

    /// Whether its file is there, and holds no secret.
    pub fn is_empty_file(&self) -> bool {
        self.file().is_some_and(|path| std::fs::read_to_string(path).is_ok_and(|text| trimmed(&text).is_empty()))
    }

    pub(super) fn key(&self) -> &Key {
        &self.key
    }

    /// Reads a secret that every command needs, while a mistake can still be given its line.
    pub(super) fn require(self) -> Result<SecretString, Mistake> {
        self.place.read().map_err(|problem| self.key.mistake(problem))
    }

    pub(super) fn in_variable(key: Key, name: &str, around: &Surroundings<'_>) -> Self {
        // People paste the secret itself here, so only what looks like a variable's name is ever shown.
        let conventional = name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
        let shown_as = if conventional && (name.contains('_') || name.len() < 16) { name } else { "that it names" };
        Self { key, place: Place::Variable { shown_as: shown_as.into(), value: around.variable(name).map(Into::into) } }
    }

    pub(super) fn in_file(key: Key, path: PathBuf) -> Self {
        Self { key, place: Place::File(path) }
    }

    /// The secret that a section gives as `<stem>_env` or `<stem>_file`.
    pub(super) fn either(
        section: &Key,
        stem: &str,
        (variable, file): (Option<Text>, Option<Text>),
        around: &Surroundings<'_>,
    ) -> Result<Option<Self>, Mistake> {
        let key = |suffix: &str| section.join(&format!("{stem}_{suffix}"));
        match (variable, file) {
            (Some(_), Some(_)) => Err(key("file").mistake(format!("give {stem}_env or {stem}_file, not both"))),
            (Some(Text(name)), None) => Ok(Some(Self::in_variable(key("env"), &name, around))),
            (None, file) => Ok(file.map(|Text(path)| Self::in_file(key("file"), around.dir.join(path)))),
        }
    }
}

impl Place {
    fn read(&self) -> Result<SecretString, String> {
        match self {
            Self::Variable { shown_as, value } => {
                value.clone().ok_or_else(|| format!("the environment variable {shown_as} is empty or not set"))
            }
            Self::File(path) => match std::fs::read_to_string(path) {
                Ok(text) => match trimmed(&text) {
                    "" => Err(format!("{} is empty", path.display())),
                    secret => Ok(secret.into()),
                },
                Err(error) => Err(format!("cannot read {}: {error}", path.display())),
            },
        }
    }
}

fn trimmed(text: &str) -> &str {
    text.trim_start_matches('\u{feff}').trim()
}
