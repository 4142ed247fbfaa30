//! One file per action, and the policy that the wiping ones share.

mod action;
mod boot;
mod drift;
mod gate;
mod iso;
mod networks;
mod power;
mod rebuild;
mod recreate;
mod reinstall;
mod update_user_data;
mod wipe;

pub(crate) use action::{About, Action};
pub use gate::GateChoice;
pub(crate) use iso::SetIso;
pub(crate) use networks::Networks;
pub(crate) use power::SetPower;
pub(crate) use rebuild::Rebuild;
pub(crate) use recreate::Recreate;
pub(crate) use reinstall::Reinstall;
pub(crate) use update_user_data::UpdateUserData;
pub use wipe::HOST_KEYS_CHANGED;
pub(crate) use wipe::check_wiping;

use crate::model::Stop;
use crate::run::Context;

/// Vultr has two kinds of server under one account, so the catalog cannot keep the other kind out.
fn refuse_bare_metal(ctx: &Context, why: &str) -> Result<(), Stop> {
    match ctx.server() {
        server if server.bare_metal => Err(Stop::Refused(format!("{} is bare metal, {why}", server.title()))),
        _ => Ok(()),
    }
}
