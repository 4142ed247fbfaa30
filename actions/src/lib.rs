//! What happens to a server. This crate opens no socket and holds no credential: it declares ports for them.

mod cloud;
mod report;

pub use cloud::CloudKind;
pub use report::{Member, Progress, Proof, State};

pub mod user_data;
