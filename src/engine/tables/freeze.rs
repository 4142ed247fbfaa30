//! `freeze`: present while wipes are frozen.

use std::sync::Arc;

use super::documents::{Document, Documents, Listener};
use crate::api::{Error, Freeze};
use crate::engine::model::{Time, digest};

pub(super) const KEY: &str = "freeze";

impl Document for Freeze {
    const FORMAT: u32 = 1;
}

#[derive(Clone)]
pub struct FreezeSwitch(pub(super) Arc<Documents>);

impl FreezeSwitch {
    /// A freeze that cannot be read is a freeze all the same.
    pub async fn get(&self) -> Result<Freeze, Error> {
        let freeze = match self.0.get(KEY).await {
            Err(Error::Unreadable(_)) => Freeze { frozen: true, ..Freeze::default() },
            freeze => freeze?.unwrap_or_default(),
        };
        Ok(Freeze { question: freeze.since.map(|since| digest(&[KEY, &since.to_rfc3339()])), ..freeze })
    }

    /// A freeze that is in place keeps its name and its time.
    pub async fn set(&self, frozen: bool, by: &str, now: Time) -> Result<Freeze, Error> {
        if frozen {
            self.0.create(KEY, &Freeze { frozen, by: Some(by.to_owned()), since: Some(now), question: None }).await?;
        } else {
            self.0.delete(KEY).await?;
        }
        self.get().await
    }

    pub fn listen(&self) -> Listener {
        self.0.changes.listen(KEY)
    }
}
