//! `data.<id>.<fingerprint>`: a run's user data and other secrets, apart from the run so that they can be encrypted
//! and erased.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::documents::{Document, Documents};
use crate::api::Error;
use crate::engine::model::{Run, RunId, digest};

pub(super) const PREFIX: &str = "data.";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Values {
    /// The real values of the input's secret fields.
    input: Map<String, Value>,
    /// What the handler asked to keep.
    kept: Map<String, Value>,
    /// What a later release added. Encryption hides it from the merge that keeps such fields elsewhere.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stored {
    Plain(Values),
    /// Base64 of the nonce, the ciphertext and the tag. The document's key is authenticated with it.
    Aes256Gcm(String),
}

impl Document for Stored {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Secrets {
    documents: Arc<Documents>,
    encryption: Option<Arc<Encryption>>,
}

struct Encryption {
    key_name: String,
    cipher: RandomizedNonceKey,
}

/// The fingerprint keeps apart two different requests that race for one idempotency key.
pub(super) fn key(id: &RunId, fingerprint: &str) -> String {
    format!("{PREFIX}{id}.{fingerprint}")
}

impl Secrets {
    pub(super) fn new(documents: Arc<Documents>, encryption_key: Option<&SecretString>) -> Self {
        let encryption = encryption_key.map(|key| {
            let cipher = RandomizedNonceKey::new(&AES_256_GCM, &Sha256::digest(key.expose_secret()));
            Arc::new(Encryption {
                key_name: digest(&["key name", key.expose_secret()]),
                cipher: cipher.expect("SHA-256 gives the length that AES-256 takes"),
            })
        });
        Self { documents, encryption }
    }

    /// Names the key that this process encrypts with, if it does.
    pub fn key_name(&self) -> Option<String> {
        self.encryption.as_ref().map(|encryption| encryption.key_name.clone())
    }

    pub fn require_key_of(&self, run: &Run) -> Result<(), Error> {
        if run.encrypted_with.is_none() || run.encrypted_with == self.key_name() { Ok(()) } else { Err(other_key()) }
    }

    pub async fn store_input(&self, run: &Run, input: Map<String, Value>) -> Result<(), Error> {
        let key = key(&run.id, &run.request.fingerprint);
        let stored = self.encrypt(&key, Values { input, ..Values::default() })?;
        self.documents.create(&key, &stored).await.map(drop)
    }

    /// The input as it was submitted. Erased user data is an error: it must never read as omitted.
    pub async fn whole_input(&self, run: &Run) -> Result<Map<String, Value>, Error> {
        let mut input = run.request.input.clone();
        if run.request.secret_fields.is_empty() {
            return Ok(input);
        }
        let mut values = self.values(run).await?;
        for field in &run.request.secret_fields {
            let id = &run.id;
            let erased =
                || Error::Conflict(format!("the `{field}` of run {id} is no longer stored; submit the request again"));
            input.insert(field.clone(), values.input.remove(field).ok_or_else(erased)?);
        }
        Ok(input)
    }

    pub async fn keep(&self, run: &Run, name: &str, secret: &str) -> Result<(), Error> {
        let key = key(&run.id, &run.request.fingerprint);
        let add = |stored: &mut Option<Stored>| {
            let mut values = stored.as_ref().map(|stored| self.decrypt(&key, stored)).transpose()?.unwrap_or_default();
            values.kept.insert(name.to_owned(), secret.into());
            *stored = Some(self.encrypt(&key, values)?);
            Ok(())
        };
        self.documents.update(&key, add).await?
    }

    pub async fn kept(&self, run: &Run, name: &str) -> Result<Option<String>, Error> {
        Ok(self.values(run).await?.kept.get(name).and_then(Value::as_str).map(str::to_owned))
    }

    pub async fn delete(&self, id: &RunId, fingerprint: &str) -> Result<(), Error> {
        self.documents.delete(&key(id, fingerprint)).await
    }

    async fn values(&self, run: &Run) -> Result<Values, Error> {
        let key = key(&run.id, &run.request.fingerprint);
        self.documents.get(&key).await?.map_or(Ok(Values::default()), |stored| self.decrypt(&key, &stored))
    }

    fn encrypt(&self, key: &str, values: Values) -> Result<Stored, Error> {
        let Some(encryption) = &self.encryption else { return Ok(Stored::Plain(values)) };
        let mut text = serde_json::json!(values).to_string().into_bytes();
        let nonce = (encryption.cipher.seal_in_place_append_tag(Aad::from(key), &mut text))
            .map_err(|_| Error::Unavailable("cannot encrypt the user data".into()))?;
        Ok(Stored::Aes256Gcm(BASE64_STANDARD.encode([nonce.as_ref().as_slice(), &text].concat())))
    }

    fn decrypt(&self, key: &str, stored: &Stored) -> Result<Values, Error> {
        let decrypt = |encoded: &str| {
            let mut bytes = BASE64_STANDARD.decode(encoded).ok()?;
            let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let cipher = &self.encryption.as_ref()?.cipher;
            let plain = cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(key), text).ok()?;
            serde_json::from_slice(plain).ok()
        };
        match stored {
            Stored::Plain(values) => Ok(values.clone()),
            Stored::Aes256Gcm(encoded) => decrypt(encoded).ok_or_else(other_key),
        }
    }
}

fn other_key() -> Error {
    Error::Denied("the run's user data is encrypted with another key; set `encryption_key_env` to that one".into())
}
