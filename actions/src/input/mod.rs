//! From JSON to typed input. No error here repeats a value that could be a secret.

mod common;
mod shape;
mod tidy;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::{Map, Value};

pub(crate) use common::{Common, Span, Target, UserName, Wiping};
pub use shape::{Field, FieldKind};
pub(crate) use shape::{Shape, schema_of, secret};
pub use tidy::check_line;
pub(crate) use tidy::tidy;

/// Names the field, the cause and the way out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct InputError {
    message: String,
    fields: Vec<String>,
}

impl InputError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), fields: Vec::new() }
    }

    pub(crate) fn about(self, fields: &[&str]) -> Self {
        Self { fields: fields.iter().map(ToString::to_string).collect(), ..self }
    }

    /// For an error in one entry of `servers`.
    pub(crate) fn for_server(self, server_id: &str) -> Self {
        Self { message: for_server(server_id, &self.message), ..self }
    }

    /// The fields of the input that are wrong, missing or at odds, the likeliest culprit first.
    pub fn fields(&self) -> &[String] {
        &self.fields
    }
}

/// Reads the fields that `T` knows. [`tidy`] has already refused those that no part of the input knows.
pub(crate) fn read<T: DeserializeOwned>(fields: &Map<String, Value>) -> Result<T, InputError> {
    serde_path_to_error::deserialize(fields.into_deserializer()).map_err(|error| {
        let field = error.path().iter().next().map(ToString::to_string);
        InputError::new(format!("`{}`: {}", error.path(), error.inner())).about(field.as_deref().as_slice())
    })
}

pub(crate) fn for_server(server_id: &str, message: &str) -> String {
    format!("for server {server_id}, {message}")
}

/// A user's short text, safe to put into a message.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
