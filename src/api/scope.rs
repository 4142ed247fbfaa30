//! Where a caller may act, and so see what only operators see.

use std::collections::BTreeSet;

use super::{Error, Run};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// Every server, and what concerns all pools at once.
    Fleet,
    /// By name. What is in no pool, in several or in one that is not known yet lies outside.
    Pools(BTreeSet<String>),
}

impl Scope {
    pub fn nowhere() -> Self {
        Self::Pools(BTreeSet::new())
    }

    pub fn covers(&self, pool: Option<&str>) -> bool {
        match self {
            Self::Fleet => true,
            Self::Pools(pools) => pool.is_some_and(|pool| pools.contains(pool)),
        }
    }

    /// `what` names the thing that is in `pool`, such as "run 7f3a".
    pub fn require(&self, what: &str, pool: Option<&str>) -> Result<(), Error> {
        match pool {
            _ if self.covers(pool) => Ok(()),
            Some(pool) => Err(self.denial(&format!("{what} is in pool {pool}"))),
            None => Err(self.denial(&format!("{what} is not known to lie within one pool"))),
        }
    }

    /// `act` is a noun, such as "a freeze".
    pub fn require_fleet(&self, act: &str) -> Result<(), Error> {
        if *self == Self::Fleet { Ok(()) } else { Err(self.denial(&format!("{act} concerns every pool"))) }
    }

    pub fn denial(&self, cause: &str) -> Error {
        let pools = match self {
            Self::Fleet => String::new(),
            Self::Pools(pools) => Vec::from_iter(pools.iter().map(String::as_str)).join(", "),
        };
        Error::Denied(format!("{cause}, and this token may act only in its pools ({pools}): use another token"))
    }

    /// The run as the caller may see it.
    pub fn view(&self, run: Run) -> Run {
        if self.covers(run.pool.as_deref()) { run } else { run.public() }
    }
}
