//! What a cloud implements for a wiping action.

use std::collections::BTreeMap;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::{Build, CloudError, Server, Setup, Stop, step};
use crate::run::{Context, Permit};

/// One wiping action on one cloud.
#[async_trait]
pub(crate) trait Wipe: Sync {
    /// What the checks decided, such as the image's id. It is journaled, so it must hold no secret.
    type Plan: Serialize + DeserializeOwned + Send + Sync;

    /// What the cloud says of the build fields. Only reads. `mark` is the one recorded with the server's revision.
    async fn compare(&self, ctx: &Context, mark: Option<&str>) -> Result<Comparison, CloudError>;

    /// Everything that can be checked before the wipe. Only reads.
    async fn check(&self, ctx: &Context) -> Result<Self::Plan, CloudError>;

    /// What the cloud shows that the server runs, user data aside. Only reads; `plan` may have read it already.
    async fn shown(&self, ctx: &Context, plan: Option<&Self::Plan>) -> Result<Setup, CloudError>;

    /// When the server was last wiped, if the cloud keeps a history. It need not look further back than `since`.
    async fn last_wipe(&self, _ctx: &Context, _since: DateTime<Utc>) -> Result<Option<DateTime<Utc>>, CloudError> {
        Ok(None)
    }

    /// What the checks have decided: the image, and any field that the cloud does not carry over as it is.
    fn installs(&self, ctx: &Context, plan: &Self::Plan) -> Setup;

    /// What gets installed, for messages.
    fn describe(&self, plan: &Self::Plan) -> String;

    /// Whether the server's earlier user data runs again when none is given.
    fn reruns_user_data(&self, _plan: &Self::Plan) -> bool {
        true
    }

    /// Whether the cloud gives up the server's earlier user data although none is given.
    fn drops_user_data(&self, _plan: &Self::Plan) -> bool {
        false
    }

    /// Wipes through durable steps, and returns once the server runs again.
    async fn apply(&self, ctx: &Permit<'_>, plan: &Self::Plan) -> Result<Wiped, Stop>;

    /// What must wait until the server has passed every check and gate.
    async fn finish(&self, _ctx: &Permit<'_>, _wiped: &Wiped) -> Result<(), Stop> {
        Ok(())
    }
}

/// The end of a run whose server is not as it should be after the wipe.
pub(crate) fn unverified(ctx: &Context, reason: String) -> Stop {
    ctx.fail(&step!("verify", "verify"), reason)
}

pub(crate) struct Wiped {
    /// Read after the wipe.
    pub after: Server,
    /// The wipe's place in the cloud's history, where there is one.
    pub mark: Option<String>,
    /// The id of the old boot volume, where it outlived the wipe.
    pub old_volume: Option<String>,
}

/// What a cloud says about the build fields of a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Comparison {
    /// The history shows a wipe after the mark, or any wipe if there is no mark.
    pub wiped_since_mark: bool,
    /// The cloud shows an install that has failed, or someone else's that is under way.
    pub is_not_installed: bool,
    /// The present end of that history.
    pub mark: Option<String>,
    /// By build field: whether the cloud shows the value asked for. A field that it cannot show is absent.
    pub reported: BTreeMap<String, bool>,
    /// The same on the user's word, which counts only where the store knows nothing.
    pub suggested: BTreeMap<String, bool>,
    /// Omitted fields that carry forward only until the next wipe, which does not apply them again.
    pub lapsing: Vec<String>,
}

impl Comparison {
    pub(crate) fn report(&mut self, field: &str, same: bool) {
        self.reported.extend(shown_by(field).map(|field| (field, same)));
    }

    pub(crate) fn suggest(&mut self, field: &str, same: bool) {
        self.suggested.extend(shown_by(field).map(|field| (field, same)));
    }
}

/// A cloud holds user data with its values filled in, so one comparison answers for both fields.
fn shown_by(field: &str) -> impl Iterator<Item = String> {
    let values = (field == Build::USER_DATA).then_some(Build::PLACEHOLDER_VALUES);
    [field].into_iter().chain(values).map(str::to_owned)
}
