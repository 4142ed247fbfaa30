//! A run's progress on stderr: live on a terminal, plain lines elsewhere.

use std::collections::HashSet;
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::output::notes;
use super::show;
use super::text::{self, Line, Tone, indented, labelled, table};
use crate::api::{Member, Run, State};

#[derive(Default)]
pub struct View {
    bar: Option<ProgressBar>,
    /// What has been reported, since each update repeats the whole run.
    told: HashSet<String>,
    activity: String,
}

impl View {
    pub fn new() -> Self {
        let mut view = Self::default();
        view.bar = Some(ProgressBar::new_spinner()).filter(|bar| !bar.is_hidden());
        view.bar.iter().for_each(|bar| bar.enable_steady_tick(Duration::from_millis(100)));
        view
    }

    /// Prints lines that stay, above the live part.
    pub fn say(&self, lines: Vec<Line>) {
        match &self.bar {
            Some(bar) if !lines.is_empty() => bar.suspend(|| notes(lines)),
            _ => notes(lines),
        }
    }

    pub fn update(&mut self, run: &Run) {
        let news = self.news(run);
        self.say(news);
        if let Some(bar) = &self.bar {
            draw(bar, run);
        }
    }

    /// Takes the live part down. A rollout's fleet stays on the screen as it last stood.
    pub fn finish(mut self, run: &Run) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
            notes(fleet(&run.members, Term::stderr().size()));
        }
    }

    /// Leaves the live part as it stands and goes on in plain lines: the terminal's echo of Ctrl-C has moved the cursor.
    pub fn go_plain(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.set_draw_target(ProgressDrawTarget::hidden());
            notes([Line::default()]);
        }
    }

    fn news(&mut self, run: &Run) -> Vec<Line> {
        let live = self.bar.is_some();
        let mut lines = Vec::new();
        for warning in &run.warnings {
            if self.told.insert(format!("warning {warning}")) {
                lines.extend(text::warning(warning));
            }
        }
        for member in &run.members {
            let worth_a_line =
                |state: &State| needs_a_look(*state) || member.message.is_some() || (!live && *state != State::Queued);
            let Some(state) = member.state.filter(worth_a_line) else { continue };
            if self.told.insert(format!("member {} {state} {:?}", member.server_id, member.message)) {
                let reason = member.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
                lines.extend(indented(labelled(
                    Line::from(show::member(member)).text(" ").then(text::state(state)),
                    &reason,
                )));
            }
        }
        // A failed step's note is the verdict.
        for step in run.steps.iter().filter(|step| step.state != "failed") {
            let Some(note) = &step.note else { continue };
            if self.told.insert(format!("step {} {note}", step.name)) {
                lines.extend(indented(labelled(format!("{}: ", step.name).into(), note)));
            }
        }
        if run.state.is_settled() {
            return lines;
        }
        let percent = percent(run).map(|percent| format!(" ({percent}%)")).unwrap_or_default();
        let activity = format!("{}{percent}", activity(run));
        // The live line is cut to the screen's width, and the command that approves must be seen whole.
        let stays = !live || run.state == State::AwaitingApproval;
        // The bare name of a state or a step is no news.
        let says_more = activity.contains(' ') && run.steps.iter().all(|step| step.name != activity);
        if stays && says_more && activity != self.activity {
            lines.extend(indented(labelled(Line::default(), &activity)));
            self.activity = activity;
        }
        lines
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn needs_a_look(state: State) -> bool {
    state == State::AwaitingApproval || (state.is_settled() && !state.is_good())
}

fn activity(run: &Run) -> &str {
    match &run.progress {
        Some(progress) => &progress.message,
        None if run.message.is_empty() => run.state.as_str(),
        None => &run.message,
    }
}

fn percent(run: &Run) -> Option<u8> {
    run.progress.as_ref()?.percent
}

fn draw(bar: &ProgressBar, run: &Run) {
    let colors = console::colors_enabled_stderr();
    let activity = Line::from(activity(run)).render(colors);
    let (template, position, length) = match (percent(run), run.members.len()) {
        (None, 0) => ("{spinner:.cyan} {elapsed:>3} {wide_msg}", 0, 1),
        (Some(percent), 0) => {
            ("{spinner:.cyan} {elapsed:>3} {bar:24.cyan} {percent:>3}% {wide_msg}", percent.into(), 100)
        }
        (_, members) => {
            let done = run.members.iter().filter(|member| member.state.is_some_and(State::is_final)).count();
            let grid: Vec<String> =
                fleet(&run.members, Term::stderr().size()).iter().map(|line| line.render(colors)).collect();
            bar.set_prefix(grid.join("\n"));
            ("{prefix}\n{spinner:.cyan} {elapsed:>3} {bar:24.cyan} {pos}/{len} {wide_msg}", done as u64, members as u64)
        }
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style);
    }
    bar.set_length(length);
    bar.set_position(position);
    bar.set_message(activity);
}

/// Every server by name while that fits the screen, else one mark each, else only the tally.
fn fleet(members: &[Member], (rows, columns): (u16, u16)) -> Vec<Line> {
    if members.is_empty() {
        return Vec::new();
    }
    let (rows, width) = (usize::from(rows).saturating_sub(4), usize::from(columns).saturating_sub(3).max(1));
    let named: Vec<Line> =
        members.iter().map(|member| mark(member.state).text(" ").text(&member.server_name)).collect();
    let per_row = (width / (named.iter().map(Line::width).max().unwrap_or(0) + 2)).max(1);
    let marks = |row: &[Member]| row.iter().fold(Line::default(), |line, member| line.then(mark(member.state)));
    let layouts =
        [table(&[], named.chunks(per_row).map(<[Line]>::to_vec).collect()), members.chunks(width).map(marks).collect()];
    let grid = layouts.into_iter().find(|grid| grid.len() <= rows).unwrap_or_default();
    indented(grid.into_iter().chain([tally(members)])).collect()
}

/// Doubles as the legend of the marks.
fn tally(members: &[Member]) -> Line {
    State::ALL.map(Some).into_iter().chain([None]).fold(Line::default(), |line, state| {
        match members.iter().filter(|member| member.state == state).count() {
            0 => line,
            count => line
                .then(mark(state))
                .toned(Tone::Faint, format!(" {count} {}   ", state.map_or("untouched", State::as_str))),
        }
    })
}

fn mark(state: Option<State>) -> Line {
    let Some(state) = state else { return Line::new(Tone::Faint, "·") };
    let mark = match state {
        State::Queued => "○",
        State::AwaitingApproval => "?",
        State::Running => "●",
        State::NeedsAttention => "!",
        State::Succeeded => "✓",
        State::Skipped => "=",
        State::Refused => "⊘",
        State::Failed => "✗",
        State::Cancelled => "-",
    };
    Line::new(Tone::of(state), mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(count: usize) -> Vec<Member> {
        let member = |index: usize| Member {
            server_id: index.to_string(),
            server_name: format!("worker-{index}"),
            state: (index == 0).then_some(State::Failed),
            ..Member::default()
        };
        (0..count).map(member).collect()
    }

    #[test]
    fn a_fleet_of_any_size_fits_the_screen_and_ends_with_its_tally() {
        for count in [2, 30, 200, 1000, 5000] {
            let lines: Vec<String> = fleet(&members(count), (24, 80)).iter().map(|line| line.render(false)).collect();
            assert!(lines.len() < 24 && lines.iter().all(|line| line.chars().count() < 80), "{count}: {lines:#?}");
            assert_eq!(lines.last().unwrap(), &format!("  ✗ 1 failed   · {} untouched", count - 1));
            assert_eq!(lines[0].contains("worker-1"), count <= 30);
        }
    }
}
