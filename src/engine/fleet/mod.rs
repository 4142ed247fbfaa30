//! Servers and pools: which account reaches them, which pool each is in, its slots, and what each runs.

mod accounts;
mod changes;
mod input_order;
mod later_runs;
mod member_lists;
mod membership;
mod revisions;
mod slots;

pub use self::accounts::Accounts;
pub use self::changes::Changes;
pub use self::input_order::InputOrder;
pub use self::later_runs::{LaterRuns, Rebuild};
pub use self::member_lists::{List, MemberLists};
pub use self::membership::Membership;
pub use self::revisions::Revisions;
pub use self::slots::Slots;
