//! A run's user data and other secrets: a document of their own, so that they can be encrypted and erased.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::record::Record;
use super::{Engine, key};
use crate::api::Error;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets {
    /// The real values of the input's secret fields.
    pub input: Map<String, Value>,
    /// What the handler asked to keep.
    pub kept: Map<String, Value>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sealed {
    Plain(Secrets),
    /// Base64 of the nonce, the ciphertext and the tag. The document's key is authenticated with it.
    Aes256Gcm(String),
}

impl Engine {
    pub(super) async fn store_new_secrets(&self, record: &Record, secrets: Secrets) -> Result<(), Error> {
        let key = key::secrets(&record.id, &record.order.fingerprint);
        self.documents().create(&key, &self.seal(&key, secrets)?).await.map(drop)
    }

    pub(super) async fn keep_secret(&self, record: &Record, name: &str, secret: &str) -> Result<(), Error> {
        let key = key::secrets(&record.id, &record.order.fingerprint);
        let add = |sealed: &mut Option<Sealed>| {
            let mut secrets = sealed.as_ref().map(|sealed| self.unseal(&key, sealed)).transpose()?.unwrap_or_default();
            secrets.kept.insert(name.to_owned(), secret.into());
            *sealed = Some(self.seal(&key, secrets)?);
            Ok(())
        };
        self.documents().update(&key, add).await?
    }

    pub(super) async fn secrets(&self, record: &Record) -> Result<Secrets, Error> {
        let key = key::secrets(&record.id, &record.order.fingerprint);
        self.documents().get(&key).await?.map_or(Ok(Secrets::default()), |sealed| self.unseal(&key, &sealed))
    }

    /// The input as it was submitted. Erased user data is an error: it must never read as omitted.
    pub(super) async fn whole_input(&self, record: &Record) -> Result<Map<String, Value>, Error> {
        let mut input = record.order.input.clone();
        if record.order.secret_fields.is_empty() {
            return Ok(input);
        }
        let mut secrets = self.secrets(record).await?;
        for field in &record.order.secret_fields {
            let erased = || {
                Error::Conflict(format!(
                    "the `{field}` of run {} is no longer stored; submit the request again",
                    record.id
                ))
            };
            input.insert(field.clone(), secrets.input.remove(field).ok_or_else(erased)?);
        }
        Ok(input)
    }

    pub(super) fn key_name(&self) -> Option<String> {
        Some(key::derive_id(&["key name", self.config().store.encryption_key.as_ref()?.expose_secret()]))
    }

    pub(super) fn require_key_of(&self, record: &Record) -> Result<(), Error> {
        if record.sealed_with.is_none() || record.sealed_with == self.key_name() { Ok(()) } else { Err(other_key()) }
    }

    fn cipher(&self) -> Option<RandomizedNonceKey> {
        let key = Sha256::digest(self.config().store.encryption_key.as_ref()?.expose_secret());
        Some(RandomizedNonceKey::new(&AES_256_GCM, &key).expect("SHA-256 gives the length that AES-256 takes"))
    }

    fn seal(&self, key: &str, secrets: Secrets) -> Result<Sealed, Error> {
        let Some(cipher) = self.cipher() else { return Ok(Sealed::Plain(secrets)) };
        let mut text = serde_json::json!(secrets).to_string().into_bytes();
        let nonce = (cipher.seal_in_place_append_tag(Aad::from(key), &mut text))
            .map_err(|_| Error::Unavailable("cannot encrypt the user data".into()))?;
        Ok(Sealed::Aes256Gcm(BASE64_STANDARD.encode([nonce.as_ref().as_slice(), &text].concat())))
    }

    fn unseal(&self, key: &str, sealed: &Sealed) -> Result<Secrets, Error> {
        let decrypt = |encoded: &str| {
            let mut bytes = BASE64_STANDARD.decode(encoded).ok()?;
            let (nonce, text) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
            let plain =
                self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(key), text).ok()?;
            serde_json::from_slice(plain).ok()
        };
        match sealed {
            Sealed::Plain(secrets) => Ok(secrets.clone()),
            Sealed::Aes256Gcm(encoded) => decrypt(encoded).ok_or_else(other_key),
        }
    }
}

fn other_key() -> Error {
    Error::Denied("the run's user data is encrypted with another key; set `encryption_key_env` to that one".into())
}
