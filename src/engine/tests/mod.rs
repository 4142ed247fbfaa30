//! The engine, the actions and the transport against the simulator: in process, on paused time.

mod boot;
mod cases;
mod cost;
mod fake_hooks;
mod frozen;
mod fuse;
mod guests;
mod iso_and_snapshot;
mod latitude;
mod limits;
mod lost_reads;
mod networks;
mod outside_text;
mod overtaken;
mod pool_sweep;
mod promises;
mod receiver;
mod replay;
mod rig;
mod runs;
mod soak;
mod stackit;
mod stored;
mod sweep;
mod time_limits;
mod vultr;
