//! `data.kept.<digest>`: user data, or a URL with a credential, that `keep_revisions` keeps. It is stored once however
//! many servers run it, and is encrypted and erased like a run's.
//!
//! The document lists its holders, and goes with the last of them. So one conditional write decides between a server
//! that lets go and another that takes hold.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Documents, unless_unreadable};
use super::secrets::{Secrets, Stored};
use crate::api::Error;

pub(super) const PREFIX: &str = "data.kept.";
/// Each may have a megabyte.
const PAGE: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    holders: BTreeSet<String>,
    content: Stored,
}

impl Document for Held {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct Kept {
    pub(super) documents: Arc<Documents>,
    pub(super) secrets: Secrets,
}

fn key(digest: &str) -> String {
    format!("{PREFIX}{digest}")
}

impl Kept {
    pub async fn get(&self, digest: &str) -> Result<Option<String>, Error> {
        let key = key(digest);
        let held = self.documents.get::<Held>(&key).await?;
        held.map(|held| self.secrets.decrypt_text(&key, &held.content)).transpose()
    }

    /// False if it cannot be kept: it is too large for the store, or its document cannot be read.
    pub async fn hold(&self, digest: &str, holder: &str, text: &str) -> Result<bool, Error> {
        let key = key(digest);
        let hold = |held: &mut Option<Held>| {
            if held.as_ref().is_none_or(|held| self.is_better(&key, text, &held.content)) {
                let content = self.secrets.encrypt_text(&key, text)?;
                *held = Some(Held { holders: held.take().map(|held| held.holders).unwrap_or_default(), content });
            }
            held.iter_mut().for_each(|held| _ = held.holders.insert(holder.to_owned()));
            Ok::<_, Error>(())
        };
        Ok(unless_unreadable(self.documents.update_if_it_fits(&key, hold).await)?.transpose()?.is_some())
    }

    pub async fn release(&self, digest: &str, holder: &str) -> Result<(), Error> {
        let release = |held: &mut Option<Held>| {
            held.iter_mut().for_each(|held| _ = held.holders.remove(holder));
            held.take_if(|held| held.holders.is_empty());
        };
        unless_unreadable(self.documents.update(&key(digest), release).await)
    }

    /// Every digest with each of its holders.
    pub async fn holds(&self) -> Result<Vec<(String, String)>, Error> {
        let (mut holds, mut after) = (Vec::new(), None);
        loop {
            let page = self.documents.scan::<Held>(PREFIX, after.as_deref(), PAGE).await?;
            let Some(end) = page.end() else { return Ok(holds) };
            after = Some(end);
            for (key, held) in page.readable() {
                holds.extend(held.holders.into_iter().map(|holder| (key[PREFIX.len()..].to_owned(), holder)));
            }
        }
    }

    /// Whether `text` should replace the same content as it is stored. Encryption comes first. Then the shorter
    /// spelling wins, since user data may fit a cloud only while it is compressed.
    fn is_better(&self, key: &str, text: &str, stored: &Stored) -> bool {
        let can_encrypt = self.secrets.key_name().is_some();
        match self.secrets.decrypt_text(key, stored) {
            Ok(_) if can_encrypt && matches!(stored, Stored::Plain(_)) => true,
            Ok(stored) => text.len() < stored.trim_end().len(),
            Err(_) => can_encrypt,
        }
    }
}
