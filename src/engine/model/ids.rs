//! The names of things, each a type of its own so that one cannot be passed for another.

use std::fmt;
use std::ops::Deref;

use rekindle_actions::CloudKind;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! text_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

text_id! {
    /// Where it can, a run's id derives from what makes the run unique, so that a repeat arrives at the same run.
    RunId
}
text_id! {
    /// One process, from its start to its end.
    NodeId
}
text_id!(PoolName);

impl RunId {
    pub fn of_key(idempotency_key: &str) -> Self {
        Self(digest(&["key", idempotency_key]))
    }

    /// A dry run uses up no key, yet one that is delivered twice should be recorded once.
    pub fn of_dry_run(idempotency_key: &str, fingerprint: &str) -> Self {
        Self(digest(&["dry run", idempotency_key, fingerprint]))
    }

    /// The id of the run that retries this one.
    pub fn retry(&self) -> Self {
        Self(digest(&["retry", self]))
    }

    /// The id of the rollout that undoes this run.
    pub fn rollback(&self) -> Self {
        Self(digest(&["rollback", self]))
    }

    /// The id of this rollout's run for one of its servers.
    pub fn member(&self, server_id: &str) -> Self {
        Self(digest(&["member", self, server_id]))
    }
}

/// A server, whichever account reaches it: an id is unique in its cloud.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ServerKey {
    pub cloud: CloudKind,
    pub id: String,
}

impl ServerKey {
    pub fn new(cloud: CloudKind, id: &str) -> Self {
        Self { cloud, id: id.to_owned() }
    }

    /// The refusal of a request that names this server by an id which it no longer has.
    pub fn recreated_as(&self, now: &Self) -> String {
        format!("server {} was recreated and is now {}; use that id", self.id, now.id)
    }
}

/// 80 bits of SHA-256. Users store these, so the method never changes.
pub fn digest(parts: &[&str]) -> String {
    hex::encode(&Sha256::digest(serde_json::json!(parts).to_string())[..10])
}
