use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumCount, IntoStaticStr, VariantArray};

/// A cloud that rekindle can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(Display, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum CloudKind {
    Hetzner,
    Latitude,
    Vultr,
    Stackit,
}

impl CloudKind {
    pub const ALL: [Self; Self::COUNT] = *Self::VARIANTS.first_chunk().expect("there are that many");

    /// The name in config files, keys and JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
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
