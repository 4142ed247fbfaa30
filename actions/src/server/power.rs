use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CloudKind;
use crate::action::{About, Action};
use crate::cloud::{Cloud, Power, latitude, stackit, vultr};
use crate::input::InputError;
use crate::run::{Context, Effect, Outcome, Stop};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    On,
    Off,
    Shutdown,
    Reboot,
    Reset,
}

impl Operation {
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::On => "power on",
            Self::Off => "power off",
            Self::Shutdown => "shut down",
            Self::Reboot => "reboot",
            Self::Reset => "reset",
        }
    }

    fn ends(self) -> Power {
        if matches!(self, Self::Off | Self::Shutdown) { Power::Off } else { Power::On }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct SetPower {
    /// `shutdown` and `reboot` ask the operating system; `off` and `reset` cut the power.
    operation: Operation,
}

#[async_trait]
impl Action for SetPower {
    fn about() -> About {
        About {
            name: "server_power",
            summary: "Turns a server on or off, or restarts it",
            clouds: &CloudKind::ALL,
            wipes: false,
            changes_id: false,
            step_version: 1,
        }
    }

    fn check(&self, cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        let warning = match cloud {
            Some(CloudKind::Vultr) => vultr::power_warning(self.operation),
            Some(CloudKind::Stackit) => stackit::power_warning(self.operation),
            _ => None,
        };
        Ok(warning.into_iter().map(str::to_owned).collect())
    }

    async fn run(&self, ctx: &Context) -> Result<Outcome, Stop> {
        let (operation, server) = (self.operation, ctx.server());
        let (verb, title, ends) = (operation.verb(), server.title(), operation.ends());
        let state = if ends == Power::On { "on" } else { "off" };
        match operation {
            Operation::Reboot | Operation::Reset if server.power == Power::Off => {
                return Err(Stop::Refused(format!("{title} is off, so it cannot {verb}; use the operation `on`")));
            }
            Operation::On | Operation::Off | Operation::Shutdown if server.power == ends => {
                return Ok(Outcome::skipped(format!("{title} is already {state}")));
            }
            _ => {}
        }
        if let Cloud::Latitude(_) = ctx.cloud() {
            latitude::check_power(ctx, operation)?;
        }
        let blind = ctx.kind() == CloudKind::Vultr && vultr::hides_power(server);
        if blind && operation == Operation::On {
            ctx.warn(format!("Vultr does not say whether {title} is on; if it is, this may restart it"));
        }
        let effect = if operation == Operation::On && !blind { Effect::Minor } else { Effect::Disrupt };
        if let Some(dry_run) = ctx.admit(effect, &format!("{verb} {title}")).await? {
            return Ok(dry_run);
        }
        let proof = match ctx.cloud() {
            Cloud::Hetzner(cloud) => cloud.power(ctx, operation).await?,
            Cloud::Latitude(cloud) => cloud.power(ctx, operation).await?,
            Cloud::Vultr(cloud) => cloud.power(ctx, operation).await?,
            Cloud::Stackit(cloud) => cloud.power(ctx, operation).await?,
        };
        if blind {
            return Ok(Outcome::done(format!("{verb}: Vultr does not say whether {title} is {state}"), proof));
        }
        let after = ctx
            .wait_for_server(&format!("wait for the server to be {state}"), &server.id, |now| now.power == ends)
            .await?;
        ctx.witness(format!("the server reads {}", after.status));
        Ok(Outcome::done(format!("{verb}: {title} is {state}"), proof))
    }
}
