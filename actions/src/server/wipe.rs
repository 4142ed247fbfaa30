//! The policy of every wiping action: compare, check, wipe, verify, and only then record the revision.

use super::drift::{self, Verdict};
use super::gate::{self, Gates};
use crate::cloud::{Comparison, Wipe, Wiped, rules};
use crate::input::{InputError, Wiping};
use crate::model::{CloudKind, Effect, Outcome, Stop, step};
use crate::ports::Known;
use crate::run::{Admission, Context};

/// Said of every wipe, since the next login stops at a warning about it.
pub const HOST_KEYS_CHANGED: &str = "SSH host keys changed, unless the user data sets them";

pub(crate) fn check_wiping(wiping: &Wiping, cloud: Option<CloudKind>) -> Result<(), InputError> {
    if wiping.created_with.is_some() && !wiping.if_changed {
        return Err(InputError::new("`created_with` has an effect only with `if_changed`; add that, or leave it out")
            .about(&["created_with", "if_changed"]));
    }
    if let Some(cloud) = cloud.filter(|cloud| rules(*cloud).reports_user_data && wiping.created_with.is_some()) {
        let cloud = cloud.title();
        return Err(InputError::new(format!(
            "`created_with` is for Hetzner only: {cloud} reports user data itself; leave it out"
        ))
        .about(&["created_with"]));
    }
    gate::check(wiping)
}

pub(crate) async fn run(ctx: &Context, wipe: &impl Wipe) -> Result<Outcome, Stop> {
    let (server, title) = (ctx.server(), ctx.server().title());
    let wanted = &ctx.wanted().build;
    let known = ctx.remember(step!("read-revision", "read revision"), ctx.host.known()).await?;
    let comparison = if drift::needs_comparison(&known, wanted, ctx.wiping().if_changed) {
        let mark = if let Known::Reached { mark, .. } = &known { mark.as_deref() } else { None };
        ctx.read(step!("compare", "compare"), || wipe.compare(ctx, mark)).await?
    } else {
        Comparison::default()
    };
    let build = drift::carried_forward(&known, &comparison).without_values_replaced_by(wanted).with(wanted);
    if ctx.wiping().if_changed {
        ctx.journal().differences = drift::seen_differences(&known, wanted, &comparison);
        match drift::judge(&known, wanted, &comparison) {
            Verdict::Changed(why) => ctx.witness(format!("if_changed: {why}")),
            Verdict::Unchanged => {
                if known == Known::Never {
                    ctx.warn(format!(
                        "{title} is new to this store; it was adopted without a wipe, as it already matches"
                    ));
                }
                if !matches!(&known, Known::Reached { build: reached, .. } if *reached == build) {
                    ctx.host.reach(&build, comparison.mark.as_deref()).await?;
                }
                let message = format!("{title} is already at revision {}", build.revision());
                return Ok(Outcome { revision: Some(build.revision()), ..Outcome::skipped(message) });
            }
        }
    }

    let build = build.without(|name| comparison.lapsing.iter().any(|lapsing| lapsing == name));
    let plan = ctx.read(step!("check", "check"), || wipe.check(ctx)).await?;
    let gates = Gates::new(ctx).await?;
    if wanted.get("user_data").is_none() && wipe.reruns_user_data(&plan) {
        let way_out = if ctx.host.pool_has_user_data() { "; to use the pool's instead, add `from_pool`" } else { "" };
        ctx.warn(format!("no user data was given, so the server's earlier user data will run again{way_out}"));
    }
    let installed = wipe.describe(&plan);
    let permit = &match ctx.admit(Effect::Wipe, &format!("erase the disk of {title} and install {installed}")).await? {
        Admission::Granted(permit) => permit,
        Admission::DryRun(outcome) => return Ok(outcome),
    };

    let wiped = gates.watch_during(wipe.apply(permit, &plan)).await?;
    let Wiped { after, mark, .. } = &wiped;
    let differences = server.differences(after);
    if !differences.is_empty() {
        let differences = differences.join("; ");
        return Err(Stop::Failed(format!("{title} was wiped but did not come back as it was: its {differences}")));
    }
    let kept = if after.id == server.id { "id, addresses" } else { "addresses" };
    // Not every cloud lists a server's volumes.
    let rest = if after.volumes.is_empty() { " and labels" } else { ", labels and volumes" };
    ctx.witness(format!("the server reads {}, and its {kept}, private networks{rest} are as before", after.status));
    let proof = gates.pass().await?;
    wipe.finish(permit, &wiped).await?;
    ctx.host.reach(&build, mark.as_deref()).await?;
    let message = format!("{} now runs a fresh install of {installed}; {HOST_KEYS_CHANGED}", after.title());
    Ok(Outcome { revision: Some(build.revision()), ..Outcome::done(message, proof) })
}
