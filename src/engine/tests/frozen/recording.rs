//! Reads the recordings in `tests/stores/`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};

use crate::engine::tests::sweep::Counts;

/// One clean run of a row of the sweep, under an earlier release.
#[derive(Default)]
pub struct Recording {
    pub name: String,
    pub row: String,
    /// The other times count from here.
    pub start: DateTime<Utc>,
    pub config: String,
    pub requests: Vec<Request>,
    pub stops: Vec<Stop>,
    /// What the whole run did at the cloud.
    pub effects: Counts,
}

#[derive(Debug)]
pub struct Request {
    pub at: Duration,
    pub status: u16,
    pub method: String,
    pub target: String,
    pub body: Bytes,
}

/// What a process would have left behind had it died at this moment.
pub struct Stop {
    pub at: Duration,
    pub label: String,
    pub entries: BTreeMap<String, Bytes>,
    pub requests_before: usize,
}

impl Recording {
    pub fn all(folder: &str) -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores").join(folder);
        let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
        paths.sort();
        paths.iter().map(|path| Self::read(path)).collect()
    }

    fn read(path: &Path) -> Self {
        let mut recording = Self { name: path.file_name().unwrap().display().to_string(), ..Self::default() };
        let mut entries = BTreeMap::new();
        for mut line in std::fs::read_to_string(path).unwrap().lines() {
            let rest = &mut line;
            match word(rest) {
                "row" => recording.row = rest.to_string(),
                "start" => recording.start = rest.parse().unwrap(),
                "config" => recording.config += &format!("{rest}\n"),
                "request" => recording.requests.push(Request {
                    at: milliseconds(word(rest)),
                    status: word(rest).parse().unwrap(),
                    method: word(rest).to_owned(),
                    target: word(rest).to_owned(),
                    body: rest.to_string().into(),
                }),
                "put" => drop(entries.insert(word(rest).to_owned(), rest.to_string().into())),
                "delete" => drop(entries.remove(*rest)),
                "stop" => recording.stops.push(Stop {
                    at: milliseconds(word(rest)),
                    label: rest.to_string(),
                    entries: entries.clone(),
                    requests_before: recording.requests.len(),
                }),
                "effects" => recording.effects = serde_json::from_str(rest).unwrap(),
                other => panic!("{} has a line that begins with {other:?}", recording.name),
            }
        }
        assert!(!recording.stops.is_empty(), "{} has no stop", recording.name);
        recording
    }
}

/// Takes the first word off the line.
fn word<'a>(line: &mut &'a str) -> &'a str {
    let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
    *line = rest;
    word
}

fn milliseconds(text: &str) -> Duration {
    Duration::from_millis(text.parse().unwrap())
}
