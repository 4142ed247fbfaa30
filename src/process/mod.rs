//! Runs another program for a limited time, and keeps the end of what it prints.

pub mod watchdog;

use std::io;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::Instant;

use self::watchdog::Watchdog;
use crate::plain::steers_terminal;

/// A process that the program left behind can hold its output open for ever.
const OUTPUT_GRACE: Duration = Duration::from_millis(200);
const LONGEST_LINE: usize = 200;

pub struct Ended {
    /// None if its time ran out.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
}

/// Keeps the last `kept` bytes of each stream. When the time runs out or this is dropped, the program is killed with
/// whatever it started: a drain must not go on after its run gave up.
pub async fn run(command: &mut Command, input: &[u8], limit: Duration, kept: usize) -> io::Result<Ended> {
    Running::start(command, input)?.finish(input, limit, kept).await
}

/// Like [`run`], and the program is also killed when this process dies, or when `deadline` passes before it is moved on.
/// None if that cut it short, or kept it from starting.
pub async fn run_guarded(
    command: &mut Command,
    input: &[u8],
    limit: Duration,
    kept: usize,
    deadline: watch::Receiver<Instant>,
) -> io::Result<Option<Ended>> {
    let watchdog = Watchdog::start(deadline).await;
    let mut watchdog = watchdog.map_err(|error| io::Error::other(format!("cannot start its watchdog: {error}")))?;
    if watchdog.is_overdue() {
        return Ok(None);
    }
    let running = Running::start(command, input)?;
    let ended = tokio::select! {
        biased;
        () = watchdog.guard(running.group) => return Ok(None),
        ended = running.finish(input, limit, kept) => ended?,
    };
    let left_alone = watchdog.release().await;
    let succeeded = ended.status.is_some_and(|status| status.success());
    Ok((left_alone || succeeded).then_some(ended))
}

/// The last line that says anything, short enough for a message.
pub fn last_line(output: &str) -> Option<String> {
    let line = output.rsplit(['\n', '\r']).map(str::trim).find(|line| !line.is_empty())?;
    Some(line.chars().filter(|character| !steers_terminal(*character)).take(LONGEST_LINE).collect())
}

/// A program that leads a process group of its own. Dropping this before the program has ended kills the group.
struct Running {
    child: Child,
    group: Pid,
    has_ended: bool,
}

impl Running {
    fn start(command: &mut Command, input: &[u8]) -> io::Result<Self> {
        let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
        let child = command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { child, group, has_ended: false })
    }

    async fn finish(mut self, input: &[u8], limit: Duration, kept: usize) -> io::Result<Ended> {
        let child = &mut self.child;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let ended = {
            // A program that does not read its input says so by how it ends.
            let write = async { stdin?.write_all(input).await.ok() };
            let streams = futures::future::join3(write, tail(stdout, &mut out, kept), tail(stderr, &mut err, kept));
            let mut streams = std::pin::pin!(futures::future::maybe_done(streams));
            let exit = async {
                tokio::select! { status = child.wait() => status, () = streams.as_mut() => child.wait().await }
            };
            let ended = tokio::time::timeout(limit, exit).await;
            tokio::time::timeout(OUTPUT_GRACE, streams).await.ok();
            ended.ok()
        };
        self.has_ended = ended.is_some();
        let [stdout, stderr] = [out, err].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ok(Ended { status: ended.transpose()?, stdout, stderr })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended {
            kill_process_group(self.group, Signal::KILL).ok();
        }
    }
}

async fn tail(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>, kept: usize) {
    let Some(mut pipe) = pipe else { return };
    while pipe.read_buf(bytes).await.is_ok_and(|count| count > 0) {
        bytes.drain(..bytes.len().saturating_sub(kept));
    }
}
