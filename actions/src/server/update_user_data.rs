use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cloud::{Cloud, Operation};
use crate::input;
use crate::model::{CloudKind, Effect, Outcome, Power, Proof, Stop, Wanted, step};
use crate::run::{Admission, Context};
use crate::server::{About, Action};
use crate::user_data::{Format, UserData};

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct UpdateUserData {
    /// The user data, as text. cloud-init runs its first-boot parts only at the next reinstall.
    #[schemars(transform = input::secret)]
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

    fn wanted(&self) -> Wanted {
        let user_data = UserData::new(&self.user_data, self.user_data_format, self.user_data_strict);
        Wanted { user_data: Some(user_data), ..Wanted::default() }
    }

    async fn run(&self, ctx: &Context, cloud: &Cloud) -> Result<Outcome, Stop> {
        let (Cloud::Vultr(cloud), Some(wanted)) = (cloud, ctx.user_data()) else { return Err(ctx.unsupported()) };
        let (server, title) = (ctx.server(), ctx.server().title());
        if ctx.read(step!("compare", "compare"), || cloud.has_user_data(server, wanted)).await? {
            let rest = if self.reboot { ", so it was not restarted; server_power does that" } else { "" };
            return Ok(Outcome::skipped(format!("{title} already has this user data{rest}")));
        }
        let restart = self.reboot && server.power != Power::Off;
        if self.reboot && !restart {
            ctx.warn(format!("{title} is off, and rekindle does not start it; server_power does that"));
        }
        let (effect, then) = if restart { (Effect::Disrupt, " and reset it") } else { (Effect::Configure, "") };
        let permit = &match ctx.admit(effect, &format!("replace the user data of {title}{then}")).await? {
            Admission::Granted(permit) => permit,
            Admission::DryRun(outcome) => return Ok(outcome),
        };
        cloud.store_user_data(permit, wanted.to_send(), false).await?;
        let proof = if restart { cloud.power(permit, Operation::Reboot).await? } else { Proof::Api };
        let restarted = if restart { "was restarted" } else { "was not restarted" };
        let message = format!("{title} has the new user data and {restarted}; its first-boot parts need a reinstall");
        Ok(Outcome::done(message, proof))
    }
}
