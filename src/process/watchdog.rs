//! A small process beside a program, which kills that program's process group when rekindle no longer can.
//!
//! Promise: the group is killed when this process dies, and when a deadline passes, also while this process is stopped.
//!
//! Assumption: this process does not die or stop in the instant between starting the program and naming its group.
//! The watchdog cannot lead the group instead, since a program such as `timeout` would then leave it.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// The only argument of a rekindle that is a watchdog. The command line's parser never sees it.
pub const ARGUMENT: &str = "__watchdog";

/// For the watchdog to start, and to end once it is released.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// One line of the watchdog's input.
#[derive(Debug, PartialEq, Eq)]
enum Order {
    /// The deadline, counted from the watchdog's start, so that a line which arrives late does not extend it.
    Until(Duration),
    Guard(Pid),
    /// The program has ended. What it left running is left alone.
    Release,
}

impl Order {
    fn line(&self) -> String {
        match self {
            Self::Until(span) => format!("until {}\n", span.as_millis()),
            Self::Guard(group) => format!("guard {}\n", group.as_raw_nonzero()),
            Self::Release => "release\n".into(),
        }
    }

    fn parse(line: &str) -> Option<Self> {
        match line.split_once(' ') {
            Some(("until", millis)) => Some(Self::Until(Duration::from_millis(millis.parse().ok()?))),
            Some(("guard", group)) => {
                // To `kill`, group 1 means every process.
                let group = group.parse().ok().filter(|group| *group > 1)?;
                Some(Self::Guard(Pid::from_raw(group)?))
            }
            _ => (line == "release").then_some(Self::Release),
        }
    }
}

/// This process's handle on a watchdog. Dropping it ends the watchdog, and leaves the group alone.
pub(super) struct Watchdog {
    // Dropped in this order, so that the watchdog is dead before its input ends.
    child: Child,
    orders: ChildStdin,
    /// No earlier than the watchdog's own start, so a deadline can only come early.
    started: Instant,
    deadline: watch::Receiver<Instant>,
}

impl Watchdog {
    pub(super) async fn start(deadline: watch::Receiver<Instant>) -> io::Result<Self> {
        let mut command = Command::new(own_program()?);
        command.arg0("rekindle").arg(ARGUMENT).current_dir("/");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // A group of its own keeps Ctrl-C and Ctrl-Z away from it.
        let mut child = command.process_group(0).kill_on_drop(true).spawn()?;
        let orders = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let mut greeting = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        timeout(ANSWER_WITHIN, greeting.read_u8()).await??;
        let mut watchdog = Self { child, orders, started: Instant::now(), deadline };
        watchdog.send_deadline().await?;
        Ok(watchdog)
    }

    pub(super) fn is_overdue(&self) -> bool {
        *self.deadline.borrow() <= Instant::now()
    }

    /// Passes each new deadline on. Returns only once the watchdog is gone, and the group is therefore unguarded.
    pub(super) async fn guard(&mut self, group: Pid) {
        let mut sent = self.send(Order::Guard(group)).await;
        while sent.is_ok() {
            tokio::select! {
                _ = self.child.wait() => return,
                Ok(()) = self.deadline.changed() => sent = self.send_deadline().await,
            }
        }
    }

    /// False if the watchdog had already killed the group, or may have.
    pub(super) async fn release(mut self) -> bool {
        let released = async {
            self.send(Order::Release).await?;
            self.child.wait().await
        };
        matches!(timeout(ANSWER_WITHIN, released).await, Ok(Ok(status)) if status.success())
    }

    async fn send_deadline(&mut self) -> io::Result<()> {
        let deadline = *self.deadline.borrow_and_update();
        self.send(Order::Until(deadline.saturating_duration_since(self.started))).await
    }

    async fn send(&mut self, order: Order) -> io::Result<()> {
        self.orders.write_all(order.line().as_bytes()).await
    }
}

/// On Linux this is the running program even after an upgrade has replaced or removed its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The whole life of a watchdog. It succeeds only if it was released.
pub fn main() -> io::Result<ExitCode> {
    let started = std::time::Instant::now();
    let (sender, orders) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        let mut read = io::stdin().lines().map_while(|line| Order::parse(&line.ok()?));
        read.try_for_each(|order| sender.send(order))
    })?;
    io::stdout().write_all(b"\n")?;

    let Ok(Order::Until(deadline)) = orders.recv() else { return Ok(ExitCode::FAILURE) };
    let Ok(Order::Guard(group)) = orders.recv() else { return Ok(ExitCode::FAILURE) };
    if is_released_in_time(&orders, started, deadline) {
        return Ok(ExitCode::SUCCESS);
    }
    kill_process_group(group, Signal::KILL)?;
    Ok(ExitCode::FAILURE)
}

/// Returns false as soon as the deadline passes or the orders end.
fn is_released_in_time(orders: &mpsc::Receiver<Order>, started: std::time::Instant, mut deadline: Duration) -> bool {
    loop {
        match orders.recv_timeout(deadline.saturating_sub(started.elapsed())) {
            Ok(Order::Release) => return true,
            // A deadline that has passed stays passed, as after a pause of the whole machine.
            Ok(Order::Until(next)) if started.elapsed() < deadline => deadline = next,
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_hours(1);

    #[test]
    fn orders_survive_the_pipe_and_none_can_name_every_process() {
        for order in [Order::Until(HOUR), Order::Guard(Pid::from_raw(4711).unwrap()), Order::Release] {
            assert_eq!(Order::parse(order.line().trim_end()), Some(order));
        }
        for line in ["guard 1", "guard 0", "guard -1", "until soon", ""] {
            assert_eq!(Order::parse(line), None);
        }
    }

    #[test]
    fn only_a_release_before_the_deadline_and_the_end_of_input_spares_the_group() {
        let spares = |deadline, orders: Vec<Order>| {
            let (sender, received) = mpsc::channel();
            orders.into_iter().for_each(|order| sender.send(order).unwrap());
            drop(sender);
            is_released_in_time(&received, std::time::Instant::now(), deadline)
        };
        assert!(spares(HOUR, vec![Order::Until(2 * HOUR), Order::Release]));
        assert!(!spares(HOUR, vec![Order::Until(2 * HOUR)]));
        assert!(!spares(Duration::ZERO, vec![Order::Until(HOUR), Order::Release]));
    }
}
