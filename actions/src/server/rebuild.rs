use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{check_user_data, user_data_revision, wipe};
use crate::action::{About, Action};
use crate::cloud::{Cloud, hetzner};
use crate::input::InputError;
use crate::run::{Context, Outcome, Stop};
use crate::user_data::Format;
use crate::{Build, CloudKind};

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct Rebuild {
    /// The image to install, by name or id. Default: the server's current one.
    pub image: Option<String>,
    /// The user data, as text. Omitted, the server's earlier user data runs again.
    pub user_data: Option<String>,
    /// `raw` skips the cloud-init checks, for Ignition and other consumers. Default: `cloud-init`.
    pub user_data_format: Option<Format>,
}

#[async_trait]
impl Action for Rebuild {
    fn about() -> About {
        About {
            name: "server_rebuild",
            summary: "Erases a server's disk and installs an image again, keeping its id and addresses",
            clouds: &[CloudKind::Hetzner],
            wipes: true,
            changes_id: false,
            step_version: 1,
        }
    }

    fn build(&self) -> Build {
        Build::default()
            .field("image", self.image.clone())
            .field("user_data", user_data_revision(self.user_data.as_deref(), self.user_data_format))
    }

    fn check(&self, cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        let checked = check_user_data(self.user_data.as_deref(), self.user_data_format, cloud)?;
        Ok(checked.map(|checked| checked.warnings).unwrap_or_default())
    }

    async fn run(&self, ctx: &Context) -> Result<Outcome, Stop> {
        let checked = check_user_data(self.user_data.as_deref(), self.user_data_format, Some(ctx.kind()))?;
        let user_data = checked.map(|checked| checked.text);
        match ctx.cloud() {
            Cloud::Hetzner(cloud) => wipe::run(ctx, &hetzner::Rebuild { cloud, input: self, user_data }).await,
            _ => Err(ctx.unsupported()),
        }
    }
}
