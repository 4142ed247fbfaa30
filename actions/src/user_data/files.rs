//! The slips in `write_files` that no single key shows. Most stop the module, so the files after it are missing too.

use std::collections::HashSet;

use super::review::Review;
use super::yaml::{self, Node, Type};
use super::{commands, placeholders};

/// The users and groups that the cloud images of Debian, Ubuntu and Red Hat come with.
const SYSTEM_NAMES: &str = "\
    _apt _chrony _ssh adm audio backup bin cdrom chrony crontab daemon dbus dialout dip disk floppy ftp games input \
    irc kmem kvm list lp lxd mail man messagebus netdev news nobody nogroup operator plugdev polkitd proxy render root \
    shadow src ssh_keys sshd staff sudo sync sys syslog tape tss tty users utmp uucp video wheel www-data";

/// Where, and the two halves of the warning.
type Slip = (usize, &'static str, &'static str);

/// Takes note of a command that runs before files are written.
pub(super) fn note_early_command(review: &mut Review, command: &str) {
    let words = command.split(|character: char| !character.is_alphanumeric() && !"_-.".contains(character));
    review.early_words.extend(words.map(str::to_owned));
}

pub(super) fn check(review: &mut Review, config: &Node) {
    let list = |key| config.get(key).map(Node::items).unwrap_or_default();
    for command in list("bootcmd") {
        note_early_command(review, &commands::line_of(command));
    }
    // An alias or a `<<` repeats a value, and should not repeat its warning.
    let (mut warned, mut decoded) = (HashSet::new(), HashSet::new());
    for file in list("write_files") {
        let slips = [owner_slip(review, file), encoding_slip(file), folded_script(file)];
        for (at, what, rest) in slips.into_iter().flatten().filter(|(at, ..)| warned.insert(*at)) {
            review.warn_at(at, what, rest);
        }
        if let Some(content) = file.get("content").filter(|content| is_base64(file, content))
            && decoded.insert(content.start())
        {
            placeholders::refuse_if_hidden(review, content.start(), content.text().unwrap_or_default());
        }
    }
}

fn is_base64(file: &Node, content: &Node) -> bool {
    content.kind == Type::Binary || file.get("encoding").and_then(Node::text).is_some_and(|name| name.ends_with("64"))
}

/// cloud-init writes files before it creates users, even the image's default one, and before it installs packages.
fn owner_slip(review: &Review, file: &Node) -> Option<Slip> {
    let owner = file.get("owner")?;
    // The table warns of a placeholder.
    let text = owner.known_text().filter(|text| !text.contains(['$', '{']))?;
    let is_unset = |name: &str| matches!(name.to_ascii_lowercase().as_str(), "" | "-1" | "none");
    let names: Vec<_> = text.splitn(2, ':').map(str::trim).filter(|name| !is_unset(name)).collect();
    let exists = |name: &&str| {
        SYSTEM_NAMES.split(' ').any(|known| known == *name)
            || name.starts_with("systemd-")
            || review.early_words.contains(*name)
    };
    let is_deferred = file.get("defer").is_some_and(|defer| defer.kind != Type::Bool(false));
    if names.iter().any(|name| name.bytes().all(|byte| byte.is_ascii_digit())) {
        Some((owner.start(), "has a number as a file's `owner`", ". cloud-init takes only names there"))
    } else if !is_deferred && !names.iter().all(exists) {
        let rest = ": files are written before users are created and packages installed. Add `defer: true` to the file";
        Some((owner.start(), "has a file whose `owner` may not exist yet", rest))
    } else {
        None
    }
}

/// Unless it follows a `|`, YAML joins the lines of a text.
fn folded_script(file: &Node) -> Option<Slip> {
    let content = file.get("content")?;
    let text = content.text()?.trim_end();
    // A `#!` line alone may hold `env`, a program and one option.
    let is_folded = text.starts_with("#!") && !text.contains('\n') && text.split_whitespace().nth(3).is_some();
    is_folded.then_some((content.start(), "has a script that is all on its `#!` line", ". Write `content: |` above it"))
}

fn encoding_slip(file: &Node) -> Option<Slip> {
    let (encoding, content) = (file.get("encoding")?.known_text()?, file.get("content")?);
    let is_foreign = |character: char| !character.is_ascii_alphanumeric() && !"+/= \t\r\n".contains(character);
    // Python skips foreign characters. At the end they do no harm; in the middle they show that this is plain text.
    let text = content.known_text()?.trim_end().trim_end_matches(is_foreign);
    if encoding.ends_with("64") && (text.contains(is_foreign) || yaml::is_cut_short(text)) {
        let rest = ", though its `encoding` says so. Encode it, or remove `encoding`";
        Some((content.start(), "has a file whose `content` is not base64", rest))
    } else if matches!(encoding, "gz" | "gzip") {
        let rest = ". Use `encoding: gz+b64` for gzip in base64";
        Some((content.start(), "has a file whose `content` is text where gzip's own bytes belong", rest))
    } else {
        None
    }
}
