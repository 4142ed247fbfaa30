//! `--user-data-dir`: turns a folder with a file for each server into a rollout's `servers`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::fields::read_user_data;
use super::output::{Failure, note};
use super::session::Session;
use super::show;
use crate::api::{Member, Submission};
use crate::plain::first_few;

pub const FLAG: &str = "--user-data-dir";
/// The fields that choose the servers.
const CHOICE: [&str; 3] = ["server_ids", "pool", "selector"];
const MOST_NAMED: usize = 5;

pub struct Folder {
    path: PathBuf,
    /// By each name that the file could be for: its own, and that without its extension.
    files: BTreeMap<OsString, BTreeSet<PathBuf>>,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let unreadable =
            |error| Failure::refused(format!("{FLAG} {}: {error}; give a readable folder", path.display()));
        let mut files = BTreeMap::<_, BTreeSet<_>>::new();
        for entry in std::fs::read_dir(path).map_err(unreadable)? {
            let file = entry.map_err(unreadable)?.path();
            // A name may hold dots, so only one extension is taken off, beside that of gzip.
            let unpacked =
                if file.extension().is_some_and(|end| end == "gz") { file.with_extension("") } else { file.clone() };
            for name in [unpacked.file_name(), unpacked.file_stem()].into_iter().flatten().filter(|_| !file.is_dir()) {
                files.entry(name.to_owned()).or_default().insert(file.clone());
            }
        }
        Ok(Self { path: path.to_owned(), files })
    }

    /// Replaces the rollout's choice of servers with those servers, each with its file's content.
    /// Returns those files.
    pub async fn fill_in(&self, session: &mut Session, submission: &mut Submission) -> Result<Vec<&Path>, Failure> {
        let Some(input) = submission.input.as_object_mut() else { return Ok(Vec::new()) };
        // The action itself may need the user data that is still to be found. Any cloud can check this one.
        let mut look_up: Map<_, _> =
            [("action".into(), "server_power".into()), ("operation".into(), "on".into())].into_iter().collect();
        let kept = CHOICE.into_iter().chain(["account", "require_pool"]);
        look_up.extend(kept.filter_map(|name| Some((name.to_owned(), input.get(name)?.clone()))));
        let look_up = Submission::new(&submission.action, look_up.into(), submission.trigger.clone());
        let found = session.call(async |service| service.preview(look_up).await).await?;
        if found.members.is_empty()
            || (!found.state.is_good() && found.members.iter().any(|one| one.server_name.is_empty()))
        {
            return Err(Failure::refused(found.message));
        }

        let files = self.files_for(&found.members)?;
        if !input.contains_key("server_ids") {
            self.tell_of_unused(&files);
        }
        let entry = |(member, file): (&Member, &&Path)| {
            Ok(json!({"server_id": member.server_id, "user_data": read_user_data(FLAG, file)?}))
        };
        let servers: Value = found.members.iter().zip(&files).map(entry).collect::<Result<_, Failure>>()?;
        if let Some(pool) = input.get("pool").cloned() {
            input.insert("require_pool".into(), pool);
        }
        input.retain(|name, _| !CHOICE.contains(&name.as_str()));
        input.insert("servers".into(), servers);
        Ok(files)
    }

    /// One for each member, in their order.
    fn files_for(&self, members: &[Member]) -> Result<Vec<&Path>, Failure> {
        let refused = |cause: String| Failure::refused(format!("{FLAG} {}: {cause}", self.path.display()));
        let (mut chosen, mut missing, mut owners) = (Vec::new(), Vec::new(), BTreeMap::new());
        for member in members {
            let named = [&member.server_name, &member.server_id].map(|name| self.files.get(&OsString::from(name)));
            let files: BTreeSet<_> = named.into_iter().flatten().flatten().collect();
            let server = show::member(member);
            match files.into_iter().collect::<Vec<_>>()[..] {
                [] => missing.push(server),
                [file] => {
                    if let Some(other) = owners.insert(file, server.clone()) {
                        let file = file.display();
                        return Err(refused(format!(
                            "{file} fits both {other} and {server}; name their files after their ids"
                        )));
                    }
                    chosen.push(file.as_path());
                }
                [first, second, ..] => {
                    return Err(refused(format!(
                        "{} and {} both fit {server}; keep one",
                        first.display(),
                        second.display()
                    )));
                }
            }
        }
        if !missing.is_empty() {
            let way_out = "add one for each, named after the server's name or id, such as web-1.yaml";
            return Err(refused(format!("there is no file for {}; {way_out}", some_of(&missing))));
        }
        Ok(chosen)
    }

    /// A file that is left over may be for a server that has lost its label.
    fn tell_of_unused(&self, used: &[&Path]) {
        let mut unused: BTreeSet<_> = self.files.values().flatten().map(PathBuf::as_path).collect();
        for file in used {
            unused.remove(file);
        }
        let names = unused.iter().filter_map(|file| file.file_name()).map(|name| name.to_string_lossy().into_owned());
        let names: Vec<_> = names.filter(|name| !name.starts_with('.')).collect();
        if !names.is_empty() {
            note(format!("Not used, since no server of the rollout has such a name or id: {}", some_of(&names)));
        }
    }
}

/// For a rollout that was refused, whose message names only a server's id.
pub fn tell_of_broken(files: &[&Path]) {
    let is_broken =
        |file: &&&Path| std::fs::read(file).is_ok_and(|bytes| !rekindle_actions::lint(&bytes, None).errors.is_empty());
    let broken: Vec<_> = files.iter().filter(is_broken).map(|file| file.display().to_string()).collect();
    if !broken.is_empty() {
        note(format!("`rekindle lint` finds errors in {}", some_of(&broken)));
    }
}

fn some_of(names: &[String]) -> String {
    first_few(names, MOST_NAMED, ", ")
}
