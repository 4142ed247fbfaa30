//! What an action needs from the program around it.

mod asker;
mod host;
mod shell;
mod transport;

pub use asker::{Asker, Rank};
pub use host::{Findings, GoingBack, Host, Known, Lock, Next, NotReady, Probe};
pub use shell::{Answer, Login, LoginError, Shell};
pub use transport::{Call, Reply, SendError, Transport};
