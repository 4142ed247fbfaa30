//! The kinds of payload that cloud-init knows, and what each needs in order to run.
//!
//! Headers and content types are those of `cloudinit/handlers/__init__.py`.

use std::collections::HashSet;
use std::fmt::Display;

use super::{Problem, cloud_config, mime, wrapping};

const MAX_WARNINGS: usize = 20;
const BOOTHOOK: &str = "#cloud-boothook";
const JSON_PATCH: &str = "#cloud-config-jsonp";
const RAW_HINT: &str = "set `user_data_format = \"raw\"`";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Archive,
    JsonPatch,
    CloudConfig,
    Boothook,
    Script,
    Include,
    Jinja,
    PartHandler,
}

/// Header, content type and kind. A header comes before any that is a prefix of it.
const KINDS: [(&str, &str, Kind); 9] = [
    ("#cloud-config-archive", "text/cloud-config-archive", Kind::Archive),
    (JSON_PATCH, "text/cloud-config-jsonp", Kind::JsonPatch),
    ("#cloud-config", "text/cloud-config", Kind::CloudConfig),
    (BOOTHOOK, "text/cloud-boothook", Kind::Boothook),
    ("#!", "text/x-shellscript", Kind::Script),
    ("#include-once", "text/x-include-once-url", Kind::Include),
    ("#include", "text/x-include-url", Kind::Include),
    ("## template: jinja", "text/jinja2", Kind::Jinja),
    ("#part-handler", "text/part-handler", Kind::PartHandler),
];

impl Kind {
    pub fn from_header(text: &str) -> Option<Self> {
        KINDS.iter().find(|(header, ..)| strip_header(text.trim_start(), header).is_some()).map(|&(.., kind)| kind)
    }

    pub fn from_content_type(content_type: &str) -> Option<Self> {
        match content_type.strip_prefix("text/x-shellscript-per-") {
            Some("boot" | "instance" | "once") => Some(Self::Script),
            _ => KINDS.iter().find(|(_, known, _)| *known == content_type).map(|&(.., kind)| kind),
        }
    }
}

fn strip_header<'a>(text: &'a str, header: &str) -> Option<&'a str> {
    text.split_at_checked(header.len()).filter(|(start, _)| start.eq_ignore_ascii_case(header)).map(|(_, rest)| rest)
}

/// Checks plain user data as cloud-init would read it, and returns the warnings.
pub(super) fn check(text: &str) -> Result<Vec<String>, Problem> {
    let mut review = Review { subject: "the user data".to_owned(), ..Review::default() };
    if text.contains('\0') {
        return review.refuse("holds NUL bytes, as UTF-16 without a byte-order mark does. Save it as UTF-8");
    }
    if mime::is_read_as_mime(text) {
        mime::check(&mut review, text)?;
    } else {
        review.by_header(text)?;
    }
    if !review.has_effect {
        return review.refuse(
            "is an empty cloud-config, or has only empty parts, so it would set nothing up. Check the template that \
             made it, and that its line breaks are real ones, not `\\n`",
        );
    }
    if review.warnings.len() > MAX_WARNINGS {
        let more = review.warnings.split_off(MAX_WARNINGS).len();
        review.warnings.push(format!("the user data has {more} more warnings"));
    }
    Ok(review.warnings)
}

/// One pass over the user data, with what its parts have shown so far.
#[derive(Default)]
pub(super) struct Review {
    /// The part under review, as messages name it.
    subject: String,
    warnings: Vec<String>,
    /// Whether any part gives cloud-init something to do.
    pub has_effect: bool,
    /// Whether a part handler has come, which may handle any content type after it.
    has_handler: bool,
    /// The top-level keys of the cloud-config parts so far.
    pub config_keys: HashSet<&'static str>,
    /// Whether the part under review has a header that says how to merge it.
    pub has_merge_header: bool,
}

impl Review {
    pub fn problem(&self, complaint: impl Display) -> Problem {
        Problem(format!("{} {complaint}", self.subject))
    }

    pub fn refuse<T>(&self, complaint: impl Display) -> Result<T, Problem> {
        Err(self.problem(complaint))
    }

    pub fn warn(&mut self, complaint: impl Display) {
        self.warnings.push(format!("{} {complaint}", self.subject));
    }

    /// Runs `check` with messages that name `part` of the present subject.
    pub fn within(&mut self, part: &str, check: impl FnOnce(&mut Self) -> Result<(), Problem>) -> Result<(), Problem> {
        let inner = format!("{part} of {}", self.subject);
        let outer = std::mem::replace(&mut self.subject, inner);
        let result = check(self);
        self.subject = outer;
        result
    }

    pub fn by_header(&mut self, text: &str) -> Result<(), Problem> {
        match Kind::from_header(text) {
            Some(kind) => self.by_kind(kind, text),
            None => self.refuse(why_no_header(text)),
        }
    }

    pub fn by_kind(&mut self, kind: Kind, text: &str) -> Result<(), Problem> {
        match kind {
            // These may turn out to be empty, so they say themselves whether they have an effect.
            Kind::CloudConfig => return cloud_config::check(self, text),
            Kind::Archive => return cloud_config::check_archive(self, text),
            Kind::Jinja => return self.jinja(text),
            Kind::Script => self.script(text, text)?,
            Kind::Boothook => self.script(text, boothook_program(text))?,
            Kind::Include => self.include(text)?,
            Kind::JsonPatch => self.json_patch(text)?,
            Kind::PartHandler => self.has_handler = true,
        }
        self.has_effect = true;
        Ok(())
    }

    pub fn unknown_content_type(&self) -> Result<(), Problem> {
        if self.has_handler {
            return Ok(());
        }
        self.refuse(
            "has a content type that cloud-init would ignore there. Use one such as `text/cloud-config` or \
             `text/x-shellscript`",
        )
    }

    /// `program` is the part of `text` that cloud-init writes to a file and executes, with no shell around it.
    fn script(&self, text: &str, program: &str) -> Result<(), Problem> {
        self.interpreter_line(program)?;
        let stray = if wrapping::first_line_is_crlf(text) { "\r\r\n" } else { "\r\n" };
        let first_line_has_cr = text.lines().next().is_some_and(|line| line.contains('\r'));
        let line = text.split_inclusive('\n').position(|line| line.ends_with(stray));
        match line.or(first_line_has_cr.then_some(0)) {
            Some(index) => self.refuse(format!(
                "has mixed line endings: the CR on line {} would reach the shell. Save it with LF endings throughout",
                index + 1
            )),
            None => Ok(()),
        }
    }

    fn interpreter_line(&self, program: &str) -> Result<(), Problem> {
        if program.starts_with("#!") {
            return Ok(());
        }
        self.refuse(
            "is a script that does not start with `#!`, so the server could not run it. Begin the script with a \
             line such as `#!/bin/sh`, with no blank line or indent before it",
        )
    }

    fn include(&self, text: &str) -> Result<(), Problem> {
        let mut has_url = false;
        for (number, line) in (1..).zip(text.lines()) {
            let entry = strip_header(line, "#include-once").or(strip_header(line, "#include")).unwrap_or(line).trim();
            if line.starts_with(char::is_whitespace) && entry.starts_with('#') {
                return self.refuse(format!(
                    "is an include list whose indented line {number} would be fetched as a URL. Remove the indent"
                ));
            }
            if entry.is_empty() || entry.starts_with('#') {
                continue;
            }
            if entry.contains(char::is_whitespace) || entry.ends_with(':') {
                return self
                    .refuse(format!("is an include list, but line {number} is not a URL. Give one URL on each line"));
            }
            has_url = true;
        }
        if has_url { Ok(()) } else { self.refuse("is an include list with no URL. Give one URL on each line") }
    }

    fn json_patch(&self, text: &str) -> Result<(), Problem> {
        // Blanked rather than cut, so that positions hold.
        let patch = text.replacen(JSON_PATCH, &" ".repeat(JSON_PATCH.len()), 1);
        match serde_json::from_str::<Vec<serde_json::Map<_, _>>>(&patch) {
            Ok(_) => Ok(()),
            Err(error) => self.refuse(format!(
                "is not a JSON patch at line {}, column {}. Write a JSON list of operations below `{JSON_PATCH}`",
                error.line(),
                error.column()
            )),
        }
    }

    /// Only the server has the values, so a template is checked no further than what it renders to begins.
    fn jinja(&mut self, text: &str) -> Result<(), Problem> {
        let (first, body) = text.split_once('\n').unwrap_or((text, ""));
        let engine = first.strip_prefix("##").and_then(|rest| strip_header(rest.trim_start(), "template:"));
        if !engine.is_some_and(|engine| engine.trim().eq_ignore_ascii_case("jinja")) {
            return self.refuse(
                "is a jinja template that cloud-init would not render. Make `## template: jinja` the whole first \
                 line, with no blank line or indent before it",
            );
        }
        const TAGS: [&str; 3] = ["{{", "{%", "{#"];
        match Kind::from_header(body) {
            // To YAML the first line is a comment, and keeping it keeps the line numbers.
            Some(Kind::CloudConfig) if !TAGS.iter().any(|tag| body.contains(tag)) => {
                return cloud_config::check(self, text);
            }
            Some(Kind::CloudConfig | Kind::JsonPatch | Kind::Boothook) => {}
            Some(Kind::Script) => self.interpreter_line(body)?,
            None if TAGS.iter().any(|tag| body.trim_start().starts_with(tag)) => {}
            _ => {
                return self.refuse(
                    "is a jinja template whose result cloud-init would ignore. Make its second line \
                     `#cloud-config`, `#cloud-boothook` or a `#!` line",
                );
            }
        }
        self.has_effect = true;
        Ok(())
    }
}

/// cloud-init cuts this header only where it is written exactly so.
fn boothook_program(text: &str) -> &str {
    text.strip_prefix(BOOTHOOK).unwrap_or(text).trim_start()
}

/// The likeliest mistake behind text that starts with no known header.
fn why_no_header(text: &str) -> String {
    let text = text.trim();
    let first = text.lines().next().unwrap_or_default();
    let has_line = |start: &str| text.lines().any(|line| strip_header(line.trim_start(), start).is_some());
    let letters: String = first.chars().filter(char::is_ascii_alphabetic).collect::<String>().to_ascii_lowercase();
    let is_one_word = !text.contains(char::is_whitespace);

    if text.starts_with('{') && text.contains("\"ignition\"") {
        format!("is an Ignition config, which cloud-init would ignore. If the image runs Ignition, {RAW_HINT}")
    } else if has_line("machine:") && has_line("version: v1alpha1") {
        format!("is a Talos config, which cloud-init would ignore. If the image is Talos, {RAW_HINT}")
    } else if first.starts_with('#') && letters == "cloudconfig" {
        "has a space or other slip in its header, so cloud-init would ignore it. Write exactly `#cloud-config`".into()
    } else if first.starts_with('#') && letters == "templatejinja" {
        "has a slip in its header, so cloud-init would ignore it. Write exactly `## template: jinja`".into()
    } else if has_line("content-type: multipart/") {
        "is MIME that cloud-init would not recognise. Start it with its `Content-Type` and `MIME-Version: 1.0` \
         headers, with no blank line or indent before them"
            .into()
    } else if has_line("#cloud-config") {
        "has other text above its `#cloud-config` header, so cloud-init would ignore it. Move the header to the top"
            .into()
    } else if is_one_word && (text.starts_with("http://") || text.starts_with("https://")) {
        "is a URL, which cloud-init would ignore. To have the server fetch it, put a line `#include` above it".into()
    } else if is_one_word && text.len() < 256 && text.contains(['/', '\\', '.']) {
        "looks like a file path, not the file's content. Use `--user-data-file`, `user_data_file` in the config \
         file, or `file()` in Terraform"
            .into()
    } else {
        format!(
            "has no header, so cloud-init would ignore it. Start it with `#cloud-config`, or with `#!` for a script. \
             If it is not for cloud-init, {RAW_HINT}"
        )
    }
}
