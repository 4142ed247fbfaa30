//! `data.<id>.<fingerprint>`: a run's user data and other secrets, apart from the run so that they can be encrypted
//! and erased.
//!
//! The `servers` of a rollout can be far larger than a NATS message. They are then cut into parts, each under that key
//! with `.<digest>.<number>` added. The parts are written first and deleted first.

use std::sync::Arc;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::{StreamExt, TryStreamExt, stream};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::documents::{Document, Documents, decode};
use crate::api::Error;
use crate::engine::model::{Run, RunId, digest};

pub(super) const PREFIX: &str = "data.";
/// Escaped once more and in base64, a part still fits the 1 MiB that NATS allows by default.
const PART_BYTES: usize = 256 << 10;
const PARTS_AT_ONCE: usize = 8;
/// The field of a document that holds one text.
const TEXT: &str = "text";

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
    InParts(Parts),
}

/// Two submitters may race with equal requests that are spelled differently. The digest keeps their parts apart.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Parts {
    digest: String,
    count: usize,
}

impl Parts {
    fn keys(&self, key: &str) -> Vec<String> {
        (0..self.count).map(|number| format!("{key}.{}.{number}", self.digest)).collect()
    }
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

    pub async fn store_input(&self, run: &Run, input: &Map<String, Value>) -> Result<(), Error> {
        let key = key(&run.id, &run.request.fingerprint);
        if input.values().any(Value::is_array) {
            return self.store_in_parts(&key, &serde_json::to_string(input).expect("JSON has only text keys")).await;
        }
        self.create(&key, input.clone()).await
    }

    async fn create(&self, key: &str, input: Map<String, Value>) -> Result<(), Error> {
        self.documents.create(key, &self.encrypt(key, Values { input, ..Values::default() })?).await.map(drop)
    }

    async fn store_in_parts(&self, key: &str, text: &str) -> Result<(), Error> {
        let parts = Parts { digest: digest(&[key, text]), count: text.len().div_ceil(PART_BYTES) };
        let start = |number: usize| text.floor_char_boundary(number * PART_BYTES);
        let write = async |(number, key): (usize, String)| {
            self.create(&key, Map::from_iter([(TEXT.into(), text[start(number)..start(number + 1)].into())])).await
        };
        let writes: Vec<_> = parts.keys(key).into_iter().enumerate().map(write).collect();
        stream::iter(writes).buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await?;
        if !self.documents.create(key, &Stored::InParts(parts.clone())).await?
            && !matches!(self.documents.get(key).await?, Some(Stored::InParts(theirs)) if theirs == parts)
        {
            delete_each(&self.documents, parts.keys(key)).await?;
        }
        Ok(())
    }

    /// Empty if a part is gone, since then all are being erased.
    async fn read_parts(&self, key: &str, parts: &Parts) -> Result<Values, Error> {
        let mut text = String::new();
        for key in parts.keys(key) {
            let Some(part) = self.documents.get(&key).await? else { return Ok(Values::default()) };
            text += &self.decrypt_text(&key, &part)?;
        }
        let input = serde_json::from_str(&text).map_err(|_| Error::unreadable(key))?;
        Ok(Values { input, ..Values::default() })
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

    /// None once it has been erased.
    pub async fn input_if_stored(&self, run: &Run) -> Result<Option<Map<String, Value>>, Error> {
        match self.whole_input(run).await {
            Err(Error::Conflict(_)) => Ok(None),
            input => input.map(Some),
        }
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
        delete(&self.documents, &key(id, fingerprint)).await
    }

    /// For a run that never came to be. Its submitter may have died before it named its parts.
    pub async fn delete_leftovers(&self, id: &RunId, fingerprint: &str) -> Result<(), Error> {
        let key = key(id, fingerprint);
        loop {
            let found = self.documents.store.scan(&format!("{key}."), None, PARTS_AT_ONCE).await?;
            if found.is_empty() {
                return self.documents.delete(&key).await;
            }
            delete_each(&self.documents, found.into_iter().map(|entry| entry.key).collect()).await?;
        }
    }

    async fn values(&self, run: &Run) -> Result<Values, Error> {
        let key = key(&run.id, &run.request.fingerprint);
        match self.documents.get(&key).await? {
            None => Ok(Values::default()),
            Some(Stored::InParts(parts)) => self.read_parts(&key, &parts).await,
            Some(stored) => self.decrypt(&key, &stored),
        }
    }

    pub(super) fn encrypt_text(&self, key: &str, text: &str) -> Result<Stored, Error> {
        self.encrypt(key, Values { input: Map::from_iter([(TEXT.into(), text.into())]), ..Values::default() })
    }

    pub(super) fn decrypt_text(&self, key: &str, stored: &Stored) -> Result<String, Error> {
        Ok(self.decrypt(key, stored)?.input.get(TEXT).and_then(Value::as_str).unwrap_or_default().to_owned())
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
            Stored::InParts(_) => Err(Error::unreadable(key)),
        }
    }
}

/// Deletes a run's secrets with all their parts, readable or not.
pub(super) async fn delete(documents: &Documents, key: &str) -> Result<(), Error> {
    let Some(entry) = documents.store.get(key).await? else { return Ok(()) };
    if let Some(Stored::InParts(parts)) = decode(&entry.value) {
        delete_each(documents, parts.keys(key)).await?;
    }
    documents.delete(key).await
}

async fn delete_each(documents: &Documents, keys: Vec<String>) -> Result<(), Error> {
    let deletions: Vec<_> = keys.iter().map(|key| documents.delete(key)).collect();
    stream::iter(deletions).buffer_unordered(PARTS_AT_ONCE).try_collect().await
}

fn other_key() -> Error {
    Error::Denied("the user data is encrypted with another key; set `encryption_key_env` to that one".into())
}
