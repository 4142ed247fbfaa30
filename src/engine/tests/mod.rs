//! The engine, the actions and the transport against the simulator: in process, on paused time.

mod cases;
mod fuse;
mod latitude;
mod networks;
mod rig;
mod sweep;
