use std::collections::BTreeSet;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::cloud::Cloud;
use crate::cloud::hetzner::{self, Membership};
use crate::input::{InputError, quote};
use crate::model::{CloudKind, Effect, Outcome, Proof, Stop, step};
use crate::run::{Admission, Context};
use crate::server::{About, Action};

#[derive(Deserialize, Serialize, JsonSchema)]
pub(crate) struct Networks {
    /// The private networks that the server is to be in, in any order.
    #[serde(serialize_with = "in_order")]
    networks: Vec<Membership>,
    /// Detaches the server from every network that is not listed.
    #[serde(default)]
    detach_others: bool,
}

/// Requests that differ only in order are the same request.
fn in_order<S: Serializer>(networks: &[Membership], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(BTreeSet::from_iter(networks))
}

#[async_trait]
impl Action for Networks {
    fn about() -> About {
        About {
            name: "server_networks",
            summary: "Attaches a server to private networks and sets its alias IPs, changing only what differs",
            clouds: &[CloudKind::Hetzner],
            wipes: false,
            changes_id: false,
            step_version: 1,
        }
    }

    fn check(&self, _cloud: Option<CloudKind>) -> Result<Vec<String>, InputError> {
        let mut listed = BTreeSet::new();
        for Membership { network_id: id, ip, alias_ips } in &self.networks {
            let fault = if !id.parse::<u64>().is_ok_and(|number| number.to_string() == *id) {
                format!("{} is not a network id, which is a number such as 4711", quote(id))
            } else if !listed.insert(id) {
                format!(
                    "network {id} is listed twice; a server is in a network once, so give further addresses as `alias_ips`"
                )
            } else if let Some(ip) = ip.filter(|ip| alias_ips.as_ref().is_some_and(|aliases| aliases.contains(ip))) {
                format!("{ip} is both the `ip` and an alias in network {id}; take it out of `alias_ips`")
            } else {
                continue;
            };
            return Err(InputError::new(format!("in `networks`, {fault}")).about(&["networks"]));
        }
        Ok(Vec::new())
    }

    async fn run(&self, ctx: &Context, cloud: &Cloud) -> Result<Outcome, Stop> {
        let Cloud::Hetzner(cloud) = cloud else { return Err(ctx.unsupported()) };
        let title = ctx.server().title();
        let wanted = &hetzner::Networks { networks: &self.networks, detach_others: self.detach_others };
        let changes = ctx.read(step!("check", "check"), || cloud.plan_networks(ctx, wanted)).await?;
        if changes.is_empty() {
            return Ok(Outcome::skipped(format!("the networks of {title} are already as asked")));
        }
        let effect = changes.iter().map(|change| change.effect()).max().unwrap_or(Effect::Minor);
        let summary = changes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let permit = &match ctx.admit(effect, &format!("change the networks of {title}: {summary}")).await? {
            Admission::Granted(permit) => permit,
            Admission::DryRun(outcome) => return Ok(outcome),
        };
        let after = cloud.change_networks(permit, wanted, &changes).await?;
        ctx.witness(format!("the server shows the networks [{}]", Vec::from_iter(after.networks).join(", ")));
        Ok(Outcome::done(format!("changed the networks of {title}: {summary}"), Proof::Api))
    }
}
