//! Logs go to stderr, filtered by `REKINDLE_LOG`.

use std::io::{self, Write};

use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::plain::one_line;

/// Starts logging, as text or as one JSON object a line. Only the first call in a process has an effect.
pub fn init(json: bool, default_filter: &str) {
    let directives = std::env::var("REKINDLE_LOG").ok().filter(|directives| !directives.trim().is_empty());
    let chosen = EnvFilter::builder().parse_lossy(directives.as_deref().unwrap_or(default_filter));
    // Dependencies log headers, frames and message bodies, so no filter may turn them on. Their failures still
    // reach the log, as the errors that they return.
    let ours = filter_fn(|metadata| metadata.target().starts_with("rekindle"));
    let lines = fmt::layer().with_ansi(false).log_internal_errors(false).with_writer(|| OneLine);
    let lines = if json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    let _ = tracing_subscriber::registry().with(lines).with(chosen).with(ours).try_init();
}

/// Takes one record per write. A server's name in it can neither start a line of its own nor steer a terminal.
struct OneLine;

impl Write for OneLine {
    fn write(&mut self, record: &[u8]) -> io::Result<usize> {
        let line = one_line(String::from_utf8_lossy(record).trim_end()) + "\n";
        io::stderr().write_all(line.as_bytes())?;
        Ok(record.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
