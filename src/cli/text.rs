//! Text for people. Everything printed is a [`Line`], so no name or message from outside can steer a terminal.

use std::fmt::Display;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use console::Style;

use crate::api::State;
use crate::plain::steers_terminal;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Warn,
    Bad,
}

impl Tone {
    pub fn of(state: State) -> Self {
        match state {
            State::Succeeded | State::Skipped => Self::Good,
            State::Queued | State::Running => Self::Busy,
            State::AwaitingApproval | State::NeedsAttention | State::Cancelled => Self::Warn,
            State::Refused | State::Failed => Self::Bad,
        }
    }

    fn style(self) -> Style {
        let style = Style::new();
        match self {
            Self::Plain => style,
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Busy => style.cyan(),
            Self::Warn => style.yellow(),
            Self::Bad => style.red(),
        }
    }
}

/// One line, free of control characters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Line(Vec<(Tone, String)>);

impl Line {
    pub fn new(tone: Tone, text: impl Display) -> Self {
        Self::default().toned(tone, text)
    }

    pub fn toned(mut self, tone: Tone, text: impl Display) -> Self {
        let mut visible = String::new();
        for character in text.to_string().chars() {
            if steers_terminal(character) {
                visible.extend(character.escape_default())
            } else {
                visible.push(character)
            }
        }
        self.0.push((tone, visible));
        self
    }

    pub fn text(self, text: impl Display) -> Self {
        self.toned(Tone::Plain, text)
    }

    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| console::measure_text_width(text)).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let missing = width.saturating_sub(self.width());
        self.text(" ".repeat(missing))
    }

    pub fn render(&self, colors: bool) -> String {
        let paint = |(tone, text): &(Tone, String)| tone.style().force_styling(colors).apply_to(text).to_string();
        self.0.iter().map(paint).collect::<String>().trim_end().to_owned()
    }
}

impl<T: Display> From<T> for Line {
    fn from(text: T) -> Self {
        Self::new(Tone::Plain, text)
    }
}

/// A message of any number of lines after its label. Further lines are indented, so none can pass for one of ours.
pub fn labelled(label: Line, message: &str) -> Vec<Line> {
    let mut lines = message.lines();
    let first = label.text(lines.next().unwrap_or_default());
    std::iter::once(first).chain(lines.map(|line| format!("    {}", line.replace('\t', "    ")).into())).collect()
}

pub fn warning(message: &str) -> Vec<Line> {
    labelled(Line::new(Tone::Warn, "warning: "), message)
}

/// Rows in aligned columns, under their headings if there are any.
pub fn table(headings: &[&str], mut rows: Vec<Vec<Line>>) -> Vec<Line> {
    if !headings.is_empty() {
        rows.insert(0, headings.iter().map(|heading| Line::new(Tone::Strong, heading)).collect());
    }
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widest = |column| rows.iter().filter_map(|row| row.get(column)).map(Line::width).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns).map(widest).collect();
    let join = |row: Vec<Line>| {
        row.into_iter().zip(&widths).fold(Line::default(), |line, (cell, width)| line.then(cell.padded(width + 2)))
    };
    rows.into_iter().map(join).collect()
}

pub fn indented(lines: impl IntoIterator<Item = Line>) -> impl Iterator<Item = Line> {
    lines.into_iter().map(|line| Line::from("  ").then(line))
}

pub fn state(state: State) -> Line {
    Line::new(Tone::of(state), state)
}

pub fn or_dash(value: Option<impl Display>) -> Line {
    value.map_or_else(|| Line::new(Tone::Faint, "-"), Line::from)
}

pub fn time(at: DateTime<Utc>) -> String {
    at.to_rfc3339_opts(SecondsFormat::Secs, true)
}

pub fn duration(span: TimeDelta) -> String {
    let span = span.to_std().unwrap_or_default();
    match span.as_secs() {
        0..60 => format!("{:.1}s", span.as_secs_f64()),
        seconds => humantime::format_duration(std::time::Duration::from_secs(seconds)).to_string(),
    }
}

/// The name that a value of one of the API's enums has in JSON.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).map(|value| plain(&value)).unwrap_or_default()
}

/// A JSON value, with a string's quotes left off.
pub fn plain(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_brings_a_control_character_into_a_line(text in "[\\x00-\\xa0\u{202e}\u{2066}]{0,40}") {
            for line in labelled(Line::from(&text), &text) {
                prop_assert!(!line.render(false).contains(steers_terminal));
            }
        }
    }

    #[test]
    fn columns_line_up_by_their_width_on_screen() {
        let rows = vec![vec!["東京".into(), "a".into()], vec![Line::new(Tone::Bad, "x"), "b".into()]];
        let lines: Vec<String> = table(&["N", "V"], rows).iter().map(|line| line.render(false)).collect();
        assert_eq!(lines, ["N     V", "東京  a", "x     b"]);
    }
}
