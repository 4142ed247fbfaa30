//! Stored user data. It can be read back, so a write is observed; what is read never leaves this file.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::json;

use super::servers::path;
use super::{Vultr, wire};
use crate::model::{CloudError, Effect, Server, StepName, Stop, step};
use crate::run::{Permit, Write};
use crate::user_data::{self, Filled, Format};

pub(super) fn store_step() -> StepName {
    step!("store-user-data", "store the user data")
}

impl Vultr {
    /// None if there is none, or if it is not base64.
    async fn stored_user_data(&self, server: &Server) -> Result<Option<Vec<u8>>, CloudError> {
        let stored: wire::One<Option<wire::UserData>> = self.reader.get(&path(server, "/user-data")).await?;
        Ok(stored.item.and_then(|stored| BASE64_STANDARD.decode(stored.data?).ok()))
    }

    /// Whether the server has this content, however it was saved.
    pub(crate) async fn has_user_data(&self, server: &Server, wanted: &Filled) -> Result<bool, CloudError> {
        let stored = self.stored_user_data(server).await?.and_then(|bytes| user_data::decode_file(&bytes).ok());
        // As raw, so that a stored layer of base64, which cloud-init would ignore, is a difference.
        Ok(stored.is_some_and(|stored| wanted.has_content(&user_data::content(&stored, Format::Raw))))
    }

    pub(super) async fn has_exact_user_data(&self, server: &Server, text: &str) -> Result<bool, CloudError> {
        Ok(self.stored_user_data(server).await?.is_some_and(|stored| stored == text.as_bytes()))
    }

    /// The PATCH holds nothing else: beside `os_id`, it is not known which of the two takes effect first.
    pub(crate) async fn store_user_data(&self, ctx: &Permit<'_>, text: &str, for_wipe: bool) -> Result<(), Stop> {
        let server = ctx.server();
        let write =
            Write::new(Method::PATCH, path(server, ""), Some(json!({"user_data": BASE64_STANDARD.encode(text)})));
        ctx.ensure(store_step(), Effect::Configure, write, || async {
            if self.has_exact_user_data(server, text).await? {
                return Ok(Some(()));
            }
            self.unlocked(ctx, for_wipe).await.and(Ok(None))
        })
        .await?;
        ctx.witness("the user data was read back from Vultr, and is the same byte for byte");
        Ok(())
    }
}
