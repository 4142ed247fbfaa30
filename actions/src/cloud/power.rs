//! What can be asked of a server's power switch.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Power, StepName, step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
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

    pub(crate) fn step(self) -> StepName {
        let verb = self.verb();
        step!("power:{self}", "{verb}")
    }

    pub(crate) fn wait_step(self) -> StepName {
        let verb = self.verb();
        step!("wait-power:{self}", "wait for the server to {verb}")
    }

    pub(crate) fn ends(self) -> Power {
        if matches!(self, Self::Off | Self::Shutdown) { Power::Off } else { Power::On }
    }
}
