//! Child processes and what they printed.

use std::fmt;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::poll;

/// Starts a command with its output captured.
pub trait Run {
    fn start(&mut self) -> Process;

    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().wait()
    }
}

impl Run for Command {
    fn start(&mut self) -> Process {
        // Files rather than pipes: they never fill up, and can be read at any time.
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a file for output"));
        let reopen = |file: &NamedTempFile| file.reopen().expect("the file for output");
        let child = self.stdout(reopen(&stdout)).stderr(reopen(&stderr)).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {}: {error}", self.get_program().display()));
        Process { child, stdout, stderr }
    }
}

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Both streams so far, stdout first.
    pub fn output(&self) -> String {
        read(&self.stdout) + &read(&self.stderr)
    }

    /// Waits until either stream holds `text`, and returns the rest of that line.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) -> String {
        let found = poll(|| {
            let (ended, output) = (!self.is_running(), self.output());
            let rest = output.split_once(text).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            (rest.is_some() || ended).then_some(rest)
        });
        match found.flatten() {
            Some(rest) => rest,
            None => panic!("{text:?} was never printed:\n{}", self.output()),
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends a signal by its name, such as `INT`, `TERM` or `HUP`.
    pub fn signal(&self, name: &str) {
        let sent =
            Command::new("sh").args(["-c", "kill -s \"$0\" \"$1\"", name, &self.child.id().to_string()]).status();
        assert!(sent.is_ok_and(|status| status.success()), "cannot send SIG{name}");
    }

    /// SIGKILL.
    pub fn kill(mut self) -> Finished {
        let _ = self.child.kill();
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        match poll(|| self.child.try_wait().ok().flatten()) {
            Some(status) => Finished { code: status.code(), stdout: read(&self.stdout), stderr: read(&self.stderr) },
            None => panic!("the process did not end:\n{}", self.output()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {} printed:\n{}", self.child.id(), self.output());
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into_owned()
}

pub struct Finished {
    /// None after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text) || self.stderr.contains(text), "{text:?} was not printed\n{self}");
        self
    }

    /// Stdout, which must be exactly one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(document) => document,
            Err(error) => panic!("stdout is not one JSON document: {error}\n{self}"),
        }
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {:?}\n--- stdout\n{}--- stderr\n{}", self.code, self.stdout, self.stderr)
    }
}
