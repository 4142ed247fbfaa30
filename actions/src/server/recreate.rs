use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wipe;
use crate::cloud::{Cloud, check_user_data, stackit, user_data_revision, user_data_to_send};
use crate::input::InputError;
use crate::model::{Build, CloudKind, Outcome, Stop};
use crate::run::Context;
use crate::server::{About, Action};
use crate::user_data::Format;

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct Recreate {
    /// The image to install, by name or id. Default: the server's current one.
    pub image: Option<String>,
    /// The user data, as text. Omitted, the server's earlier user data runs again.
    pub user_data: Option<String>,
    /// `raw` skips the cloud-init checks, for Ignition and other consumers. Default: `cloud-init`.
    pub user_data_format: Option<Format>,
    /// Refuses the run if the checks of the user data give any warning.
    #[serde(default)]
    user_data_strict: bool,
    /// Hands the user data over on a config drive, without which it may not load. Default: as the server has it.
    pub config_drive: Option<bool>,
    /// Deletes the old boot volume once the new server has passed every check. Otherwise it is kept, and billed.
    #[serde(default)]
    pub delete_old_boot_volume: bool,
}

#[async_trait]
impl Action for Recreate {
    fn about() -> About {
        About {
            name: "server_recreate",
            summary: "Deletes a server and creates it again under a new id, keeping its addresses and data volumes",
            clouds: &[CloudKind::Stackit],
            wipes: true,
            changes_id: true,
            step_version: 1,
        }
    }

    fn build(&self) -> Build {
        Build::default()
            .field("image", self.image.clone())
            .field("user_data", user_data_revision(self.user_data.as_deref(), self.user_data_format))
            .field("config_drive", self.config_drive)
    }

    fn check(&self, _cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        check_user_data(
            self.user_data.as_deref(),
            self.user_data_format,
            self.user_data_strict,
            Some(CloudKind::Stackit),
        )
    }

    async fn run(&self, ctx: &Context, cloud: &Cloud) -> Result<Outcome, Stop> {
        let Cloud::Stackit(cloud) = cloud else { return Err(ctx.unsupported()) };
        let user_data = user_data_to_send(self.user_data.as_deref(), self.user_data_format, ctx)?;
        let Self { config_drive, delete_old_boot_volume, .. } = *self;
        let image = self.image.as_deref();
        wipe::run(ctx, &stackit::Recreate { cloud, image, config_drive, delete_old_boot_volume, user_data }).await
    }
}
