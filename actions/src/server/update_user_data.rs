use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cloud::{Cloud, Operation, check_user_data, user_data_to_send};
use crate::input::InputError;
use crate::model::{CloudKind, Effect, Outcome, Power, Proof, Stop, step};
use crate::run::Context;
use crate::server::{About, Action};
use crate::user_data::Format;

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct UpdateUserData {
    /// The user data, as text. cloud-init runs its first-boot parts only at the next reinstall.
    user_data: String,
    /// `raw` skips the cloud-init checks, for Ignition and other consumers. Default: `cloud-init`.
    user_data_format: Option<Format>,
    /// Refuses the run if the checks of the user data give any warning.
    #[serde(default)]
    user_data_strict: bool,
    /// Resets the server once the user data has changed.
    #[serde(default)]
    reboot: bool,
}

#[async_trait]
impl Action for UpdateUserData {
    fn about() -> About {
        About {
            name: "server_update_user_data",
            summary: "Replaces a server's stored user data, and leaves its disk alone",
            clouds: &[CloudKind::Vultr],
            wipes: false,
            changes_id: false,
            step_version: 1,
        }
    }

    fn check(&self, cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        check_user_data(Some(&self.user_data), self.user_data_format, self.user_data_strict, cloud)
    }

    async fn run(&self, ctx: &Context, cloud: &Cloud) -> Result<Outcome, Stop> {
        let user_data = user_data_to_send(Some(&self.user_data), self.user_data_format, ctx)?;
        let (Cloud::Vultr(cloud), Some(text)) = (cloud, user_data) else { return Err(ctx.unsupported()) };
        let (server, title) = (ctx.server(), ctx.server().title());
        if ctx.read(step!("compare", "compare"), || cloud.has_user_data(server, &text)).await? {
            let rest = if self.reboot { ", so it was not restarted; server_power does that" } else { "" };
            return Ok(Outcome::skipped(format!("{title} already has this user data{rest}")));
        }
        let restart = self.reboot && server.power != Power::Off;
        if self.reboot && !restart {
            ctx.warn(format!("{title} is off, and rekindle does not start it; server_power does that"));
        }
        let (effect, then) = if restart { (Effect::Disrupt, " and reset it") } else { (Effect::Configure, "") };
        if let Some(dry_run) = ctx.admit(effect, &format!("replace the user data of {title}{then}")).await? {
            return Ok(dry_run);
        }
        cloud.store_user_data(ctx, &text, false).await?;
        let proof = if restart { cloud.power(ctx, Operation::Reboot).await? } else { Proof::Api };
        let restarted = if restart { "was restarted" } else { "was not restarted" };
        let message = format!("{title} has the new user data and {restarted}; its first-boot parts need a reinstall");
        Ok(Outcome::done(message, proof))
    }
}
