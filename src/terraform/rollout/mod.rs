//! The resource `rekindle_rollout`: it keeps each server's revision in Terraform's state, and rolls a change out to
//! the servers that are behind.

mod apply;
mod ledger;
mod plan;
mod refresh;
mod wanted;

use std::collections::BTreeMap;

use rmpv::Value as Packed;

use super::plugin::proto::{Attribute, ConfigRequest, Diagnostic, DynamicValue, Schema, StateReply, UpgradeRequest};
use super::plugin::value::{Object, unknown};
use super::schema::{self, STRINGS, USER_DATA_WO, optional};
pub use apply::apply;
use ledger::Ledger;
pub use plan::plan;
pub use refresh::read;
use wanted::Wanted;

pub const TYPE_NAME: &str = "rekindle_rollout";
/// Covers the attributes, the ledger and how revisions are computed. A new optional attribute needs no new version.
const STATE_VERSION: i64 = 1;
const REVISIONS: &str = "revisions";
const RETRY_IN_DOUBT: &str = "retry_in_doubt";

pub fn schema() -> Schema {
    // The plan must know the members, the key is the resource's own, and a dry run reaches no revision.
    const LEFT_OUT: [&str; 4] = ["pool", "selector", "idempotency_key", "dry_run"];
    let mut attributes = schema::attributes(wanted::rollout().fields());
    attributes.retain(|attribute| !LEFT_OUT.contains(&attribute.name.as_str()));
    for servers in attributes.iter_mut().filter(|attribute| attribute.name == "server_ids") {
        (servers.required, servers.optional) = (true, false);
    }
    let retries = "Ids of runs that left a server in doubt. Listing one lets the next apply wipe that server again.";
    let revisions = "By server id: the revision it runs, `failed`, or `in doubt`.";
    attributes.extend([
        optional(RETRY_IN_DOUBT, STRINGS, retries),
        Attribute { optional: false, computed: true, ..optional(REVISIONS, r#"["map","string"]"#, revisions) },
    ]);
    let description = "Adopts servers without a wipe, and rolls each later change out to those that are behind.";
    schema::schema(STATE_VERSION, description, attributes)
}

pub fn validate(request: &ConfigRequest) -> Result<Vec<Diagnostic>, Diagnostic> {
    Wanted::read(&request.config).map(|_| Vec::new())
}

/// Terraform reads the attributes that a stored state lacks as null.
pub fn upgrade(request: UpgradeRequest) -> StateReply {
    if request.version != STATE_VERSION {
        let detail = format!(
            "The state has version {}, and this provider reads version {STATE_VERSION}. Upgrade the provider.",
            request.version
        );
        return StateReply { diagnostics: vec![unreadable(detail)], ..StateReply::default() };
    }
    let state = DynamicValue { msgpack: Vec::new(), json: request.raw_state.json };
    StateReply { state: Some(state), ..StateReply::default() }
}

fn unreadable(detail: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error(format!("Cannot read the state of {TYPE_NAME}"), detail)
}

fn open_ledger(state: Option<&Object>, private: &[u8]) -> Result<Ledger, Diagnostic> {
    let revisions = state.and_then(|state| state.known().remove(REVISIONS));
    let revisions = revisions.map_or_else(|| Ok(BTreeMap::new()), serde_json::from_value);
    revisions.and_then(|revisions| Ledger::open(revisions, private)).map_err(|error| {
        unreadable(format!(
            "{error}. Restore the state, or `terraform state rm` the resource to adopt its servers anew."
        ))
    })
}

/// The servers in `pending` are known only after apply.
fn packed_revisions(ledger: &Ledger, pending: &[String]) -> Packed {
    let entries = ledger.revisions.iter().map(|(server, revision)| {
        (server.as_str().into(), if pending.contains(server) { unknown() } else { revision.as_str().into() })
    });
    Packed::Map(entries.collect())
}

fn encode_state(mut state: Object, revisions: Packed) -> Option<DynamicValue> {
    state.set(REVISIONS, revisions);
    state.set(USER_DATA_WO, Packed::Nil);
    Some(state.encode())
}

/// One warning for each server that is left alone, with the line that asks for it.
fn doubts(ledger: &Ledger, servers: &[String], retries: &[String]) -> Vec<Diagnostic> {
    let held = servers.iter().filter(|server| ledger.standing(server, None, retries) == ledger::Standing::InDoubt);
    let warning = |server: &String| {
        let mut detail = "Whether its last run took effect is unknown, so it is left alone. If it runs what you want, \
                          take it out of `server_ids` for one apply: it is then adopted again."
            .to_owned();
        if let Some(run) = ledger.doubts.get(server).map(|doubt| &doubt.run_id) {
            detail += &format!(
                " To wipe it again, end that run where it is stored (`rekindle runs resolve {run} --abandon`) \
                 and set:\n\n  {RETRY_IN_DOUBT} = [\"{run}\"]"
            );
        }
        Diagnostic::warning(format!("Server {server} is in doubt"), detail)
    };
    held.map(warning).collect()
}
