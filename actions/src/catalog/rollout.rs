//! The input of `server_rollout`: one action, many servers. The engine carries it out.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Definition, Request};
use crate::input::{self, Common, InputError, Span};
use crate::model::{CloudKind, Selector};

pub(crate) const NAME: &str = "server_rollout";
pub(crate) const SUMMARY: &str = "Applies one action to many servers: a canary first, then batches, halting on failure";

/// What a rollout keeps to itself. Every other field goes to its members.
const OWN_FIELDS: [&str; 10] = [
    "action",
    "server_ids",
    "pool",
    "selector",
    "canary",
    "batch",
    "max_failures",
    "pause",
    "idempotency_key",
    "start_within",
];

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// The action to apply to each server. Its own fields go beside this one.
    action: String,
    /// The servers, in the order to take them. Give exactly one of `server_ids`, `pool` and `selector`.
    server_ids: Option<Vec<String>>,
    /// Every member of this configured pool.
    pool: Option<String>,
    /// Every server that these labels or tags select.
    selector: Option<String>,
    /// How many servers must succeed before the rest begin. Default: 1.
    canary: Option<usize>,
    /// How many servers may be worked on at once. Default: 1.
    batch: Option<NonZeroUsize>,
    /// The rollout halts when more servers than this have failed. Default: 0.
    max_failures: Option<usize>,
    /// How long to wait after the canary.
    pause: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fleet {
    Ids(Vec<String>),
    Pool(String),
    Selector(String),
}

pub struct Rollout {
    pub fleet: Fleet,
    pub canary: usize,
    pub batch: usize,
    pub max_failures: usize,
    pub pause: Duration,
    /// A member's request, for a stand-in server.
    pub(crate) sample: Request,
}

impl Rollout {
    pub(crate) fn parse(fields: &Map<String, Value>) -> Result<Self, InputError> {
        let input: Input = input::read(fields)?;
        let fleet = match (input.server_ids, input.pool, input.selector) {
            (Some(ids), None, None) if ids.is_empty() => {
                return Err(InputError::new("`server_ids` is empty; list at least one server").about(&["server_ids"]));
            }
            (Some(ids), None, None) if ids.iter().collect::<BTreeSet<_>>().len() < ids.len() => {
                return Err(InputError::new("`server_ids` names a server twice; list each once").about(&["server_ids"]));
            }
            (Some(ids), None, None) => Fleet::Ids(ids),
            (None, Some(pool), None) => Fleet::Pool(pool),
            (None, None, Some(selector)) => Fleet::Selector(selector),
            _ => {
                return Err(InputError::new(
                    "name the servers with exactly one of `server_ids`, `pool` and `selector`",
                )
                .about(&["server_ids", "pool", "selector"]));
            }
        };
        let mut member = fields.clone();
        member.retain(|name, _| !OWN_FIELDS.contains(&name.as_str()));
        member.insert("server_id".into(), "0".into());
        Ok(Self {
            fleet,
            canary: input.canary.unwrap_or(1),
            batch: input.batch.map_or(1, NonZeroUsize::get),
            max_failures: input.max_failures.unwrap_or(0),
            pause: input.pause.map_or(Duration::ZERO, |span| span.0),
            sample: super::find(&input.action)?.parse(member.into())?,
        })
    }

    pub(crate) fn identity(&self) -> Value {
        let fleet = match &self.fleet {
            Fleet::Ids(ids) => json!({"ids": ids.iter().collect::<BTreeSet<_>>()}),
            Fleet::Pool(pool) => json!({"pool": pool}),
            Fleet::Selector(selector) => json!({"selector": selector}),
        };
        json!([fleet, self.sample.fingerprint()])
    }

    pub(crate) fn check(&self, cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        if let (Fleet::Selector(selector), Some(cloud)) = (&self.fleet, cloud) {
            Selector::parse(cloud, selector)?;
        }
        self.sample.check(cloud)
    }

    /// The request for one member.
    pub fn member(&self, account: &str, server_id: &str, dry_run: bool) -> Result<Request, InputError> {
        let mut input = self.sample.fields.clone();
        input.extend([("account".into(), account.into()), ("server_id".into(), server_id.into())]);
        input.extend(dry_run.then(|| ("dry_run".into(), true.into())));
        let mut member = self.sample.definition.parse(input.into())?;
        // The action's own fields are the sample's, so its user data is checked once for the whole fleet.
        member.verdicts = Arc::clone(&self.sample.verdicts);
        Ok(member)
    }
}

/// The rollout's own fields, then those of every action. Which of the latter are required is the action's to say.
pub(crate) fn schema_parts(members: &[Definition]) -> Vec<Value> {
    let mut own = input::schema_of::<Input>();
    own["properties"]["action"]["enum"] = members.iter().map(|member| member.name).collect();
    let common = input::schema_of::<Common>();
    let borrowed = members.iter().map(|member| {
        let mut properties = member.shape.properties.clone();
        properties.retain(|name, _| !name.starts_with("server_") && common["properties"].get(name).is_none());
        json!({"properties": properties})
    });
    [own].into_iter().chain(borrowed).chain([common.clone()]).collect()
}
