//! What users are shown of the store. Apart from noting since when a pool has wanted its input, these only read.

mod answers;
mod diff;
mod drift;
mod gauges;
mod halted;
mod history;
mod listings;
mod pools;
mod runs;
mod schedules;
mod servers;

pub use self::diff::Diffs;
pub use self::drift::DriftCheck;
pub use self::gauges::Gauges;
pub use self::halted::HaltedRollouts;
pub use self::history::RunList;
pub use self::listings::Listings;
pub use self::pools::PoolViews;
pub use self::runs::RunViews;
pub use self::schedules::ScheduleViews;
pub use self::servers::ServerViews;
