//! The event stream of one invocation, kept within what Terraform can take.
//!
//! Terraform counts a stream without `Completed` as a success, and crashes on any event after a failing `Completed`
//! and on the second event after an interrupt.

use std::time::Duration;

use futures::{Stream, stream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::plugin::proto::{Diagnostic, Event, InvokeEvent, ProgressLine, Verdict};

/// Each line in flight is a chance to meet an interrupt, so they are few.
const BETWEEN_LINES: Duration = Duration::from_secs(1);

/// The latest of `lines` now and then, and exactly one `Completed` however `work` ends.
pub fn events(
    work: JoinHandle<Verdict>,
    lines: watch::Receiver<String>,
    stopping: CancellationToken,
) -> impl Stream<Item = InvokeEvent> {
    let invocation = Invocation { work, lines, stopping, quiet_until: Instant::now(), verdict: None };
    stream::unfold(Some(invocation), |invocation| async {
        let mut invocation = invocation?;
        let event = invocation.next().await;
        let rest = matches!(event, Event::Progress(_)).then_some(invocation);
        Some((InvokeEvent { event: Some(event) }, rest))
    })
}

struct Invocation {
    work: JoinHandle<Verdict>,
    lines: watch::Receiver<String>,
    stopping: CancellationToken,
    quiet_until: Instant,
    /// Set while the last line goes out ahead of it.
    verdict: Option<Verdict>,
}

impl Invocation {
    async fn next(&mut self) -> Event {
        if let Some(verdict) = self.verdict.take() {
            return Event::Completed(verdict);
        }
        let due = async {
            sleep_until(self.quiet_until).await;
            self.lines.changed().await.is_ok() && !self.stopping.is_cancelled()
        };
        let ended = tokio::select! {
            biased;
            ended = &mut self.work => ended,
            true = due => return self.line(),
        };
        let verdict = ended.unwrap_or_else(|_| {
            let detail = "This is a bug. A run may be unfinished: see `rekindle runs list`. Applying again rejoins it.";
            Verdict::from(Err(Diagnostic::error("rekindle stopped unexpectedly", detail)))
        });
        let has_unsent_line = self.lines.borrow().has_changed();
        if self.stopping.is_cancelled() || !has_unsent_line {
            return Event::Completed(verdict);
        }
        self.verdict = Some(verdict);
        self.line()
    }

    fn line(&mut self) -> Event {
        self.quiet_until = Instant::now() + BETWEEN_LINES;
        Event::Progress(ProgressLine { message: self.lines.borrow_and_update().clone() })
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use tokio::time::sleep;

    use super::*;

    async fn transcript<F>(work: impl FnOnce(watch::Sender<String>, CancellationToken) -> F) -> Vec<String>
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        let ((lines, latest), stopping) = (watch::channel(String::new()), CancellationToken::new());
        let events = events(tokio::spawn(work(lines, stopping.clone())), latest, stopping);
        let describe = |event: InvokeEvent| match event.event.unwrap() {
            Event::Progress(line) => line.message,
            Event::Completed(verdict) => {
                format!("completed: {}", verdict.diagnostics.first().map_or("ok", |first| &first.summary))
            }
        };
        events.map(describe).collect().await
    }

    #[tokio::test(start_paused = true)]
    async fn a_panicking_task_is_a_failure() {
        let seen = transcript(|_, _| async { panic!("on purpose") }).await;
        assert_eq!(seen, ["completed: rekindle stopped unexpectedly"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_thinned_and_its_last_line_is_kept() {
        let seen = transcript(|lines, _| async move {
            for step in 0..5 {
                lines.send_replace(step.to_string());
                sleep(Duration::from_millis(400)).await;
            }
            lines.send_replace("done".into());
            Verdict::default()
        });
        let seen = seen.await;
        assert_eq!(seen[..2], ["0", "2"]);
        assert_eq!(seen[seen.len() - 2..], ["done", "completed: ok"]);
        assert!(seen.len() <= 5, "{seen:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn after_an_interrupt_only_completed_is_sent() {
        let seen = transcript(|lines, stopping| async move {
            lines.send_replace("before".into());
            sleep(BETWEEN_LINES * 3).await;
            stopping.cancel();
            lines.send_replace("after".into());
            sleep(BETWEEN_LINES * 3).await;
            lines.send_replace("last".into());
            Verdict::from(Err(Diagnostic::error("interrupted", "")))
        });
        assert_eq!(seen.await, ["before", "completed: interrupted"]);
    }
}
