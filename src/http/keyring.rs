//! The tokens that the daemon accepts. One whose file is empty or gone is withdrawn.

use axum::http::{HeaderMap, header};
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::auth::Caller;
use crate::api::Error;
use crate::config::{Config, Token};

/// The config's tokens, as they were when they were last read.
pub struct Keyring(Vec<Key>);

struct Key {
    digest: [u8; 32],
    caller: Caller,
}

impl Keyring {
    /// For a daemon that starts.
    pub fn read(config: &Config) -> Result<Self, Error> {
        let keyring = Self::read_all(config, |_, token| token.secret.is_empty_file())?;
        if keyring.0.is_empty() { Err(no_token()) } else { Ok(keyring) }
    }

    /// For the config that is to replace `running`. A file that a token newly names must be there, since its absence is
    /// a mistake rather than a withdrawal.
    pub fn read_after(running: &Config, config: &Config) -> Result<Self, Error> {
        if config.tokens.is_empty() {
            return Err(no_token());
        }
        Self::read_all(config, |name, token| {
            let earlier_file = running.tokens.get(name).and_then(|earlier| earlier.secret.file());
            token.secret.is_empty_file() || earlier_file.is_some_and(|file| Some(file) == token.secret.file())
        })
    }

    /// For a reload that failed: the tokens of the running config, as their files are now. Nothing can stop this, so
    /// nothing can stop a withdrawal.
    pub fn read_again(&self, running: &Config) -> Self {
        let key = |(name, token): (&String, &Token)| match token.secret.read() {
            Ok(secret) => Some(Key::new(&secret, Caller::of(name, token, running))),
            Err(error) => {
                warn_of_withdrawal(name, error);
                None
            }
        };
        let keys: Vec<_> = running.tokens.iter().filter_map(key).collect();
        let digests: Vec<_> = keys.iter().map(|key| key.digest).collect();
        // A value that two files hold stays with the token that had it.
        let is_its_own = |key: &Key| {
            digests.iter().filter(|digest| **digest == key.digest).count() == 1
                || self.0.iter().any(|known| known.digest == key.digest && known.caller.name == key.caller.name)
        };
        Self(keys.into_iter().filter(is_its_own).collect())
    }

    pub fn identify(&self, headers: &HeaderMap) -> Option<Caller> {
        let (scheme, offered) = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        // Digests have one length, and every one is compared, so the time taken says nothing about any token.
        let offered = Sha256::digest(offered.trim());
        let mut found = None;
        for key in &self.0 {
            if key.digest.ct_eq(&offered).into() {
                found = Some(&key.caller);
            }
        }
        found.cloned()
    }

    /// `is_withdrawn` is asked about a token that cannot be read.
    fn read_all(config: &Config, is_withdrawn: impl Fn(&str, &Token) -> bool) -> Result<Self, Error> {
        let mut keys: Vec<Key> = Vec::new();
        for (name, token) in &config.tokens {
            let key = match token.secret.read() {
                Ok(secret) => Key::new(&secret, Caller::of(name, token, config)),
                Err(error) if is_withdrawn(name, token) => {
                    warn_of_withdrawal(name, error);
                    continue;
                }
                Err(error) => {
                    return Err(Error::Invalid(format!(
                        "the daemon does not run without its token {name:?}: {error}. Provide it, or take it out of the config"
                    )));
                }
            };
            if let Some(other) = keys.iter().find(|known| known.digest == key.digest) {
                return Err(Error::Invalid(format!(
                    "the tokens {:?} and {name:?} have the same value: give each its own, so that it names one caller",
                    other.caller.name
                )));
            }
            keys.push(key);
        }
        Ok(Self(keys))
    }
}

impl Key {
    fn new(secret: &SecretString, caller: Caller) -> Self {
        Self { digest: Sha256::digest(secret.expose_secret()).into(), caller }
    }
}

fn no_token() -> Error {
    Error::Invalid("the daemon does not run without a token: set REKINDLE_TOKEN, or `token_file` in [server]".into())
}

fn warn_of_withdrawal(name: &str, cause: impl std::fmt::Display) {
    tracing::warn!("the token {name:?} is withdrawn: {cause}. To restore it, fill its file and send SIGHUP");
}
