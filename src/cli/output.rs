//! Where results, notes and failures go, and the exit code that goes with them.

use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;

use serde::Serialize;
use serde_json::json;

use super::text::{Line, Tone, labelled};
use crate::api::{self, State};
use crate::plain::steers_terminal;

/// Ordered by how much a person needs to know, so the greatest of several runs' is the command's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Refused = 2,
    NeedsAttention = 3,
    Interrupted = 130,
}

impl Exit {
    pub fn of(state: State) -> Self {
        match state {
            State::Failed | State::Cancelled => Self::Failed,
            State::Refused => Self::Refused,
            State::NeedsAttention => Self::NeedsAttention,
            State::Succeeded | State::Skipped | State::Queued | State::AwaitingApproval | State::Running => Self::Done,
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// Why a command ended without a result.
#[derive(Debug)]
pub struct Failure {
    state: State,
    message: String,
}

pub type Outcome = Result<Exit, Failure>;

impl Failure {
    /// Nothing was changed, and the same command would be refused again.
    pub fn refused(message: impl ToString) -> Self {
        Self { state: State::Refused, message: message.to_string() }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self { state: State::Failed, message: message.to_string() }
    }

    pub fn cancelled(message: impl ToString) -> Self {
        Self { state: State::Cancelled, message: message.to_string() }
    }
}

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        match error {
            api::Error::Unavailable(message) | api::Error::Unreadable(message) => Self::failed(message),
            refusal => Self::refused(refusal),
        }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        let state = error.downcast_ref::<api::Error>().map_or(State::Failed, |cause| Self::from(cause.clone()).state);
        Self { state, message: format!("{error:#}") }
    }
}

/// Stdout, which holds a command's result: one JSON document, or lines for people.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn result(self, document: &impl Serialize, lines: impl FnOnce() -> Vec<Line>) -> Result<(), Failure> {
        if self.json { print_json(document) } else { print(lines()) }
    }

    pub fn failure(self, failure: &Failure) -> Exit {
        let label = Line::new(Tone::of(failure.state), format!("{}: ", failure.state));
        notes(labelled(label, &failure.message));
        self.failure_document(failure)
    }

    /// For a failure that stderr has been told of already.
    pub fn failure_document(self, failure: &Failure) -> Exit {
        if self.json {
            let _ = print_json(&json!({"state": failure.state, "message": failure.message}));
        }
        Exit::of(failure.state)
    }
}

pub fn print(lines: impl IntoIterator<Item = Line>) -> Result<(), Failure> {
    write_stdout(render(lines, console::colors_enabled()).as_bytes())
}

fn print_json(document: &impl Serialize) -> Result<(), Failure> {
    // JSON escapes only the controls below the space. The others can stand only inside strings.
    let mut escaped = String::new();
    for character in serde_json::to_string_pretty(document).map_err(Failure::failed)?.chars() {
        if character != '\n' && steers_terminal(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    write_stdout((escaped + "\n").as_bytes())
}

/// A reader that has left, such as `head`, has all that it wanted. A full disk is a failure.
pub fn write_stdout(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::failed(format!("cannot write to stdout: {error}")))
        }
        _ => Ok(()),
    }
}

/// Progress, warnings and hints go to stderr. Losing them must not stop a run.
pub fn notes(lines: impl IntoIterator<Item = Line>) {
    let _ = io::stderr().write_all(render(lines, console::colors_enabled_stderr()).as_bytes());
}

pub fn note(line: impl Into<Line>) {
    notes([line.into()]);
}

fn render(lines: impl IntoIterator<Item = Line>, colors: bool) -> String {
    lines.into_iter().map(|line| line.render(colors) + "\n").collect()
}
