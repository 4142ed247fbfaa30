//! `## template: jinja`: its syntax, and what can be known of its result.
//!
//! Only the server has the values, so a template is parsed and never run. That also keeps its loops from costing time.

mod names;
mod sketch;
mod syntax;

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::machinery::ast::Stmt;
use regex::Regex;

use self::sketch::Sketch;
#[cfg(test)]
pub(super) use self::syntax::{FILTERS, TESTS};
use super::pattern;
use super::payload::{self, Kind};
use super::problem::Problems;
use super::review::Review;

/// Stands for a value that only the server knows. Unicode leaves it to private use, and YAML takes it as a letter.
pub(super) const UNKNOWN: char = '\u{f8fe}';
/// How many branches of an `if` are checked.
const MAX_BRANCHES: usize = 6;

pub(super) fn check(review: &mut Review, text: &str) {
    let (first, body) = text.split_once('\n').unwrap_or((text, ""));
    if !is_header(first) {
        return review.refuse(
            "is a jinja template that cloud-init would not render. Make `## template: jinja` the whole first line, \
             with no blank line or indent before it",
        );
    }
    let start = text.len() - body.len();
    match syntax::parse(review, body, start) {
        Some(template) => {
            names::check(review, &template, start);
            check_results(review, &template, start);
        }
        None => review.has_effect = true,
    }
}

/// What the template renders to with the first branch of every `if`, with the second, and so on. Empty if it cannot be
/// parsed.
pub(super) fn results(text: &str) -> Vec<String> {
    let (_, body) = text.split_once('\n').unwrap_or_default();
    let template = syntax::parse(&mut Review::new(body), body, 0);
    template.iter().flat_map(|template| sketches(template, 0)).map(|sketch| sketch.text).collect()
}

fn sketches(template: &Stmt, start: usize) -> impl Iterator<Item = Sketch> {
    let mut has_next = true;
    (0..MAX_BRANCHES).map_while(move |branch| {
        let sketch = has_next.then(|| Sketch::draw(template, start, branch))?;
        has_next = sketch.has_later_branch;
        Some(sketch)
    })
}

fn is_header(line: &str) -> bool {
    let engine = line.strip_prefix("##").and_then(|rest| payload::strip_header(rest.trim_start(), "template:"));
    engine.is_some_and(|engine| engine.trim().eq_ignore_ascii_case("jinja"))
}

/// For text that cloud-init takes as it is.
pub(super) fn warn_if_unrendered(review: &mut Review, text: &str) {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\{\{-? *(v1|ds)[.\[]"));
    const WAY_OUT: &str = "Make `## template: jinja` the first line, and any content type `text/jinja2`";
    let (mut is_at_top, mut next) = (true, 0);
    for line in text.split_inclusive('\n') {
        let start = next;
        next += line.len();
        let is_comment = line.trim_start().starts_with('#');
        is_at_top &= is_comment || line.trim().is_empty();
        if is_header(line.trim_start()) {
            // Further down, it begins a template that the user data writes for later.
            if is_at_top {
                review.warn_at(start, "has a jinja header", format!(", but cloud-init will not render it. {WAY_OUT}"));
            }
            return;
        }
        // `cloud-init query --format` takes a template of its own.
        if let Some(variable) = VARIABLE.find(line).filter(|_| !is_comment && !line.contains("query")) {
            let rest = format!(", but is not a template, so it stays as it is. {WAY_OUT}");
            return review.warn_at(start + variable.start(), "has a jinja variable", rest);
        }
    }
}

/// Checks the result with the first branch of every `if`, then with the second of every one, and so on.
///
/// What all of these share holds whatever the values are. Anything else is at most a warning, and only if it lies in
/// a branch: elsewhere it may come from a mix of branches that no server would take.
fn check_results(review: &mut Review, template: &Stmt, start: usize) {
    let earlier = std::mem::take(&mut review.problems);
    let (earlier_keys, alias_room) = (review.config_keys.clone(), review.alias_room);
    let (mut keys, mut least_room) = (earlier_keys.clone(), alias_room);
    let mut results = Vec::new();
    for sketch in sketches(template, start) {
        (review.config_keys, review.alias_room) = (earlier_keys.clone(), alias_room);
        results.push(check_sketch(review, &sketch));
        keys.extend(&review.config_keys);
        least_room = least_room.min(review.alias_room);
    }
    (review.problems, review.config_keys, review.alias_room) = (earlier, keys, least_room);

    keep_what_holds(&mut review.problems, &results);
}

fn keep_what_holds(kept: &mut Problems, results: &[Problems]) {
    let all_of = |result| Problems::all(result).collect::<HashSet<_>>();
    let sets: Vec<_> = results.iter().map(all_of).collect();
    let mut seen = HashSet::new();
    for result in results {
        for (index, problem) in result.all().enumerate().filter(|(_, problem)| seen.insert(*problem)) {
            let is_shared = sets.iter().all(|set| set.contains(problem));
            if is_shared && index < result.errors.len() {
                kept.add_error(|| problem.clone());
            } else if is_shared || problem.is_in_branch {
                kept.add_warning(|| problem.clone());
            }
        }
    }
    kept.unlisted += results.iter().map(|result| result.unlisted).max().unwrap_or_default();
}

fn check_sketch(review: &mut Review, sketch: &Sketch) -> Problems {
    let text = sketch.text.as_str();
    let mut doubtful_from = None;
    review.within(None, text, sketch.pieces.clone(), |review| {
        match Kind::from_header(text) {
            Some(kind @ (Kind::CloudConfig | Kind::Script | Kind::Boothook)) => {
                payload::as_rendered(review, kind, text);
            }
            // JSON with values left open cannot be parsed.
            Some(Kind::JsonPatch) => review.has_effect = true,
            None if text.trim_start().starts_with(UNKNOWN) => review.has_effect = true,
            _ => review.refuse(
                "is a jinja template whose result cloud-init would ignore. Make its second line `#cloud-config`, \
                 `#cloud-boothook` or a `#!` line",
            ),
        }
        doubtful_from = sketch.first_passage.map(|offset| review.position(offset));
    });
    let mut problems = std::mem::take(&mut review.problems);
    if let Some(position) = doubtful_from {
        // A passage of YAML that the sketch lacks could put these right.
        problems.errors.retain(|error| error.position.line < position.line);
        review.has_effect = true;
    }
    problems
}
