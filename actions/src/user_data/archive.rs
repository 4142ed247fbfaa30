//! A `#cloud-config-archive`: parts as a YAML list, read as `cloudinit/user_data.py` reads it.

use std::collections::HashSet;

use super::payload::{self, Kind};
use super::review::{Piece, Review};
use super::yaml::{self, Document, Node, Type};
use super::{merging, placeholders};

pub(super) fn check(review: &mut Review, text: &str) {
    let root = match yaml::load(review, text) {
        Document::Invalid => return,
        Document::Root(root) if root.kind == Type::List => root,
        _ => return review.refuse("is a cloud-config-archive, which must be a list. Start each entry with `- `"),
    };
    // An alias repeats an entry, and should repeat neither the work nor the warnings.
    let mut seen = HashSet::new();
    for (number, entry) in (1..).zip(root.items()) {
        let content = entry.get("content").unwrap_or(entry);
        let content_type = entry.get("type").and_then(Node::text).filter(|name| !name.is_empty());
        let inner = content.text().unwrap_or_default();
        let kind = match content_type {
            Some(content_type) => Kind::from_content_type(&content_type.to_ascii_lowercase()),
            None => Kind::from_header(inner).or(Some(Kind::CloudConfig)),
        };
        if !seen.insert((content.start(), kind)) {
            continue;
        }
        review.within(Some(format!("archive entry {number}")), inner, trace(text, content), |review| {
            let rule = merging::HEADERS.iter().find_map(|name| entry.get(name)?.text());
            merging::check_header(review, rule, kind == Some(Kind::CloudConfig));
            match (content.kind, kind) {
                _ if !matches!(entry.kind, Type::Text | Type::Mapping) => {
                    review.ignore("is neither text nor a mapping, so cloud-init ignores it. Give it `content: |`");
                }
                _ if content_type.is_some_and(|name| !name.contains('/')) => review.refuse(
                    "has a `type` with no slash, on which cloud-init fails. Use one such as `text/cloud-config`",
                ),
                (Type::Binary, _) => {
                    placeholders::refuse_if_hidden(review, 0, inner);
                    review.has_effect = true;
                }
                // cloud-init expands these two before it opens an archive, and not again.
                (Type::Text, None | Some(Kind::Archive | Kind::Include)) => payload::unhandled(review, inner),
                (Type::Text, Some(kind)) => payload::by_kind(review, kind, inner),
                _ => review.refuse("has no text as its content. Write `content: |` and indent the text below it"),
            }
        });
    }
}

/// Finds each line of a scalar in the archive. It stops at one that YAML has folded or unescaped.
fn trace(archive: &str, scalar: &Node) -> Vec<Piece> {
    let mut pieces = vec![Piece::new(0, scalar.start(), false)];
    let (mut start, mut source) = (0, scalar.start());
    for line in scalar.text().unwrap_or_default().split('\n') {
        if !line.is_empty() {
            let Some(skipped) = archive.get(source..scalar.span.end).and_then(|rest| rest.find(line)) else {
                pieces.push(Piece::new(start, source, false));
                break;
            };
            pieces.push(Piece::new(start, source + skipped, true));
            source += skipped + line.len();
        }
        start += line.len() + 1;
    }
    pieces
}
