//! Servers and pools: which account reaches them, which pool each is in, its slots, and whose input is newest.

mod accounts;
mod input_order;
mod membership;
mod slots;

pub use self::accounts::Accounts;
pub use self::input_order::InputOrder;
pub use self::membership::Membership;
pub use self::slots::Slots;
