use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A cloud that rekindle can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CloudKind {
    Hetzner,
    Latitude,
    Vultr,
    Stackit,
}

impl CloudKind {
    pub const ALL: [Self; 4] = [Self::Hetzner, Self::Latitude, Self::Vultr, Self::Stackit];

    /// The name in config files, keys and JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hetzner => "hetzner",
            Self::Latitude => "latitude",
            Self::Vultr => "vultr",
            Self::Stackit => "stackit",
        }
    }

    /// The vendor's own spelling, for messages.
    pub fn title(self) -> &'static str {
        match self {
            Self::Hetzner => "Hetzner",
            Self::Latitude => "Latitude.sh",
            Self::Vultr => "Vultr",
            Self::Stackit => "STACKIT",
        }
    }
}

impl fmt::Display for CloudKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
