//! The clouds. Each folder owns its cloud's call sequences and oddities.

mod account;
mod error;
mod kind;
mod merge;
mod reader;
mod selector;
mod server;

pub(crate) mod hetzner;
pub(crate) mod latitude;
pub(crate) mod stackit;
pub(crate) mod vultr;

use std::sync::Arc;

use async_trait::async_trait;

pub use account::{Account, LookupError, Scope};
pub(crate) use error::CloudError;
pub use kind::CloudKind;
pub(crate) use merge::{Cadence, Merged};
pub(crate) use reader::{Reader, Write, query};
pub use selector::Selector;
pub(crate) use server::Power;
pub use server::Server;

use crate::run::Due;
use crate::{Reply, Transport};

/// Turns a reply that is not 2xx into what the caller may do next.
pub(crate) type Classify = fn(&Reply) -> CloudError;

/// One account's client, which all of its runs share.
pub(crate) enum Cloud {
    Hetzner(hetzner::Hetzner),
    Latitude(Box<latitude::Latitude>),
    Vultr(Box<vultr::Vultr>),
    Stackit(Box<stackit::Stackit>),
}

impl Cloud {
    fn connect(kind: CloudKind, transport: Arc<dyn Transport>, scope: &Scope) -> (Self, Classify) {
        match kind {
            CloudKind::Hetzner => (Self::Hetzner(hetzner::Hetzner::new(transport)), hetzner::classify),
            CloudKind::Latitude => (Self::Latitude(Box::new(latitude::Latitude::new(transport))), latitude::classify),
            CloudKind::Vultr => (Self::Vultr(Box::new(vultr::Vultr::new(transport))), vultr::classify),
            CloudKind::Stackit => (Self::Stackit(Box::new(stackit::Stackit::new(transport, scope))), stackit::classify),
        }
    }

    pub(crate) fn servers(&self) -> &dyn Servers {
        match self {
            Self::Hetzner(cloud) => cloud,
            Self::Latitude(cloud) => cloud.as_ref(),
            Self::Vultr(cloud) => cloud.as_ref(),
            Self::Stackit(cloud) => cloud.as_ref(),
        }
    }
}

fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

/// How to find and read servers, on any cloud.
#[async_trait]
pub(crate) trait Servers: Send + Sync {
    /// The one spelling of an id, made only of letters, digits, `_` and `-`. `Err` describes this cloud's ids.
    fn canonical_id(&self, id: &str) -> Result<String, &'static str>;

    /// A reading that begins after this call. Concurrent ones are merged.
    async fn get(&self, id: &str) -> Result<Option<Server>, CloudError>;

    /// A reading at or before `due`, merged with the other runs' polls.
    async fn poll(&self, id: &str, due: Due) -> Result<Option<Server>, CloudError>;

    /// At least every server of this name. The caller compares again.
    async fn named(&self, name: &str) -> Result<Vec<Server>, CloudError>;

    /// At least every server that `selector` matches, from all pages. The caller filters again.
    async fn select(&self, selector: &Selector) -> Result<Vec<Server>, CloudError>;

    /// One cheap read that needs the credential.
    async fn ping(&self) -> Result<(), CloudError>;
}
