//! Ports for the programs that tests start. Unit and end-to-end tests both include this file by path.
#![allow(clippy::unwrap_used, reason = "test support")]

use std::net::TcpListener;
use std::sync::Mutex;

/// A port below the range that the kernel hands out, so that no other connection takes it while nothing listens.
pub fn free_port() -> u16 {
    static TAKEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut taken = TAKEN.lock().unwrap();
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_000));
    let port =
        candidates.find(|port| !taken.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
    taken.push(port);
    port
}
