//! What a run changes on each of its servers. It reads only the store.

use std::collections::{BTreeMap, HashMap};

use rekindle_actions::user_data::{self, Format, PartDiff};
use rekindle_actions::{FieldPair, Request, Setup};

use crate::api::{Diff, DiffEffect, DiffGroup, Error, FieldDiff, NamedServer};
use crate::engine::fleet::Changes;
use crate::engine::live_config::LiveConfig;
use crate::engine::model::change::{Caveat, Change};
use crate::engine::model::{Run, ServerKey};
use crate::engine::tables::{Kept, Plans, Runs, Secrets, unless_unreadable};

/// Of all the diffs of user data in one reply.
const MOST_TEXT: usize = 8 << 20;
const USER_DATA: &str = "user_data";

pub struct Diffs {
    pub runs: Runs,
    pub plans: Plans,
    pub secrets: Secrets,
    pub kept: Kept,
    pub changes: Changes,
    pub config: LiveConfig,
}

struct Row {
    server: NamedServer,
    change: Change,
    /// The run has ended, and did not make the change.
    is_not_made: bool,
}

impl Diffs {
    pub async fn of_run(&self, run: &Run) -> Result<Diff, Error> {
        let request = self.request_of(run).await?;
        let mut planned = self.plans.get(run).await?;
        planned.extend(run.shown_server_id().zip(run.change().cloned()));
        let (mut rows, mut left_out) = (Vec::new(), 0);
        for (server, own_run, is_changed) in servers_of(run) {
            // A member checks again when its turn comes.
            let own_run = match own_run {
                Some(id) => unless_unreadable(self.runs.find(&id.into()).await)?,
                None => None,
            };
            let known = own_run.as_ref().and_then(Run::change).cloned().or_else(|| planned.remove(&server.server_id));
            let change = match (known, request.as_ref().filter(|_| !run.has_ended())) {
                (None, Some(request)) => {
                    let key = ServerKey::new(run.request.cloud, &server.server_id);
                    Some(self.changes.of(request_for(request, &server), &key, None).await?)
                }
                (known, _) => known,
            };
            // A wipe can fail after it has changed something, and still leave the disk as it was.
            let is_made = match own_run.as_ref().unwrap_or(run) {
                run if run.target().is_some() && run.request.wipes() => run.journal.erased_disk(),
                _ => is_changed,
            };
            let is_not_made = run.has_ended() && !run.request.dry_run && !is_made;
            left_out += usize::from(change.is_none());
            rows.extend(change.map(|change| Row { server, change, is_not_made }));
        }
        let mut diff = self.group(rows, request.as_ref()).await?;
        diff.warnings.extend(run.request.rollback.iter().flat_map(|rollback| rollback.warnings.clone()));
        if left_out > 0 || diff.groups.is_empty() {
            diff.warnings.push(match run.has_ended() {
                true => format!("run {} has ended, and what it was to change is not on record", run.id),
                false => format!("run {} has not read its servers yet; ask again in a moment", run.id),
            });
        }
        Ok(diff)
    }

    /// For a dry run that is not stored. `changes` are by server id.
    pub async fn of_preview(
        &self,
        run: &Run,
        request: &Request,
        mut changes: BTreeMap<String, Change>,
    ) -> Result<Diff, Error> {
        changes.extend(run.shown_server_id().zip(run.change().cloned()));
        let row = |(server, ..): (NamedServer, _, _)| {
            Some(Row { change: changes.remove(&server.server_id)?, server, is_not_made: false })
        };
        self.group(servers_of(run).into_iter().filter_map(row).collect(), Some(request)).await
    }

    /// None once its user data is erased, or without the key to it.
    async fn request_of(&self, run: &Run) -> Result<Option<Request>, Error> {
        let input = match self.secrets.input_if_stored(run).await {
            Err(Error::Denied(_) | Error::Unreadable(_)) => None,
            input => input?,
        };
        Ok(input.and_then(|input| rekindle_actions::find(&run.request.action).ok()?.parse(input.into()).ok()))
    }

    async fn group(&self, rows: Vec<Row>, request: Option<&Request>) -> Result<Diff, Error> {
        let (mut groups, mut places) = (Vec::<DiffGroup>::new(), HashMap::<_, usize>::new());
        let mut room = MOST_TEXT;
        for Row { server, change, is_not_made } in rows {
            let effect = if is_not_made { DiffEffect::None } else { change.effect };
            let fields = fields(&change);
            let is_missed = effect != change.effect;
            // The stand-ins of two secret URLs look the same.
            let secrets = [change.before.secrets(), change.after.secrets()];
            let key = serde_json::json!([effect, fields, secrets, change.caveat, is_missed]).to_string();
            if let Some(&place) = places.get(&key) {
                groups[place].servers.push(server);
                continue;
            }
            places.insert(key, groups.len());
            let request = request.map(|request| request_for(request, &server));
            let (user_data, lack) = self.user_data(&change, request, room).await?;
            room = room.saturating_sub(user_data.iter().flatten().map(|part| part.diff.len()).sum());
            let missed = is_missed.then_some("The run ended without making this change.");
            let rerun = change.reruns_user_data.then_some("No user data is given, so what the cloud holds runs again.");
            let notes: Vec<_> = [missed, change.caveat.map(explain), rerun, lack].into_iter().flatten().collect();
            let note = Some(notes.join(" ")).filter(|note| !note.is_empty());
            groups.push(DiffGroup { servers: vec![server], effect, fields, user_data, note });
        }
        Ok(Diff { groups, warnings: Vec::new() })
    }

    /// The diff, and what it lacks.
    async fn user_data(
        &self,
        change: &Change,
        request: Option<&Request>,
        room: usize,
    ) -> Result<(Option<Vec<PartDiff>>, Option<&'static str>), Error> {
        let [before, after] = [&change.before, &change.after].map(|setup| setup.secrets().get(USER_DATA));
        let is_kept = self.config.get().store.kept_revisions() > 0;
        if after.is_none() || before == after {
            return Ok((is_kept.then(Vec::new), None));
        } else if !is_kept {
            return Ok((None, Some("The user data itself is shown only with `keep_revisions` in [store].")));
        } else if room == 0 {
            return Ok((
                None,
                Some("Its user data is left out, since the diffs above have reached the limit of 8 MiB."),
            ));
        }
        let Some(after) = self.text_of(&change.after, request).await? else {
            return Ok((None, Some("The new user data is no longer stored.")));
        };
        let failed = match &change.failed_run {
            Some(id) => unless_unreadable(self.runs.find(id).await)?,
            None => None,
        };
        let failed = match failed {
            Some(run) => self.request_of(&run).await?,
            None => None,
        };
        let before = self.text_of(&change.before, failed.as_ref()).await?;
        let lack = before.is_none().then_some("The earlier user data is not kept, so all of the new is shown.");
        let diff =
            move || user_data::diff(before.as_ref().map(|(text, format)| (&**text, *format)), (&after.0, after.1));
        let parts = tokio::task::spawn_blocking(diff).await.map_err(|_| Error::shutting_down())?;
        Ok((Some(parts), lack))
    }

    async fn text_of(&self, setup: &Setup, request: Option<&Request>) -> Result<Option<(String, Format)>, Error> {
        let Some(digest) = setup.secrets().get(USER_DATA) else { return Ok(None) };
        let given = request.and_then(|request| request.secrets_to_keep().remove(USER_DATA));
        let text = match given.filter(|(given, _)| given == digest) {
            Some((_, text)) => Some(text),
            None => match self.kept.get(digest).await {
                Err(Error::Denied(_) | Error::Unreadable(_)) => None,
                kept => kept?,
            },
        };
        Ok(text.map(|text| (text, setup.user_data_format())))
    }
}

/// Each with its own run if it is a member that has one, and with whether it was changed.
fn servers_of(run: &Run) -> Vec<(NamedServer, Option<&str>, bool)> {
    let named = |id: &str, name: &str| NamedServer { server_id: id.to_owned(), server_name: name.to_owned() };
    let own = run.pinned_id().map(|id| (named(id, &run.shown_server_name().unwrap_or_default()), None, run.changed()));
    let members = run.members().iter();
    members.map(|it| (named(&it.server_id, &it.server_name), it.run_id.as_deref(), it.changed)).chain(own).collect()
}

fn request_for<'a>(request: &'a Request, server: &NamedServer) -> &'a Request {
    request.rollout().map_or(request, |rollout| rollout.request_of(&server.server_id))
}

fn fields(change: &Change) -> Vec<FieldDiff> {
    let field =
        |FieldPair { name, before, after, differs }| FieldDiff { name: name.into(), before, after, changed: differs };
    // A hostname that stays would put each server in a group of its own.
    let pairs = change.before.beside(&change.after).into_iter().filter(|pair| pair.differs || pair.name != "hostname");
    pairs.map(field).collect()
}

fn explain(caveat: Caveat) -> &'static str {
    match caveat {
        Caveat::Broken => "The wipe before this one did not succeed.",
        Caveat::HalfChanged => "Since its last wipe, a run may have changed the user data that the cloud holds for it.",
        Caveat::EditedByAnother => "Someone else has changed a field at the cloud that is the same by the store.",
        Caveat::WipedByAnother => "Someone else has wiped it, so the store does not know what it runs.",
        Caveat::NotChecked => {
            "Another run is at work on it, so this goes by the store alone, and may turn out otherwise."
        }
    }
}
