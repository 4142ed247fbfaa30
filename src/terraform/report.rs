//! Runs, in Terraform's terms.

use super::plugin::proto::Diagnostic;
use crate::api::{Error, Run, State, output_text};

pub fn error(error: Error) -> Diagnostic {
    let summary = match error {
        Error::Invalid(_) | Error::NotFound(_) | Error::Conflict(_) | Error::Denied(_) => {
            "rekindle refused the request"
        }
        Error::Full(_) | Error::Unavailable(_) | Error::Unreadable(_) => "rekindle is unavailable",
    };
    Diagnostic::error(summary, error)
}

pub fn lost(id: &str, error: &Error) -> Diagnostic {
    let detail = format!(
        "{error}\n\nThe run may go on: see `rekindle runs show {id}`. Until it ends, applying again rejoins it."
    );
    Diagnostic::error(format!("Lost sight of run {id}"), detail)
}

/// The run's servers by name, once it has looked them up.
pub fn subject(run: &Run) -> Option<String> {
    if let (Some(name), Some(id)) = (&run.server_name, &run.server_id) {
        return Some(format!("server {name} ({id})"));
    }
    let members = run.members.iter().map(|member| format!("{} ({})", member.server_name, member.server_id));
    (!run.members.is_empty()).then(|| servers(members))
}

pub fn servers(names: impl IntoIterator<Item = impl Into<String>>) -> String {
    let names: Vec<String> = names.into_iter().map(Into::into).collect();
    format!("{} {}", if names.len() == 1 { "server" } else { "servers" }, names.join(", "))
}

pub fn notes(subject: &str, warnings: &[String]) -> Option<Diagnostic> {
    (!warnings.is_empty()).then(|| Diagnostic::warning(format!("About {subject}"), warnings.join("\n\n")))
}

pub fn progress(run: &Run) -> String {
    match &run.progress {
        _ if run.state.is_settled() => format!("run {} {}: {}", run.id, run.state, run.message),
        Some(progress) => match progress.percent {
            Some(percent) => format!("{} ({percent}%)", progress.message),
            None => progress.message.clone(),
        },
        None => run.message.clone(),
    }
}

/// Has an error unless the run succeeded or was skipped. An action has no outputs, so what it made is a warning.
pub fn result(run: &Run) -> Vec<Diagnostic> {
    let subject = subject(run).unwrap_or_else(|| format!("run {}", run.id));
    let output =
        run.output.iter().filter(|(name, _)| *name != "would_change").map(|(name, value)| match output_text(value) {
            text if text.contains('\n') => format!("{name}:\n{}", indented(text.trim_start_matches('\n'))),
            text => format!("{name} = {text}"),
        });
    let output = output.collect::<Vec<_>>().join("\n");
    let output = (!output.is_empty()).then(|| Diagnostic::warning(format!("Output for {subject}"), output));
    let broken = run.members.iter().filter(|member| member.state.is_some_and(|state| !state.is_good()));
    let broken = broken.map(|member| {
        let cause = member.message.as_deref().unwrap_or("it has not finished");
        format!("{} ({}): {cause}", member.server_name, member.server_id)
    });
    let mut lines: Vec<_> = [run.message.clone()].into_iter().chain(broken).collect();

    let verdict = if run.state.is_good() {
        (lines.len() > 1)
            .then(|| Diagnostic::warning(format!("Run {} left servers behind", run.id), lines.join("\n\n")))
    } else {
        let id = &run.id;
        lines.push(match run.state {
            State::NeedsAttention => format!(
                "Nothing is sent again unless you say so. Read `rekindle runs show {id}`, look at the server, and \
                 then use `rekindle runs resolve {id}`."
            ),
            _ => format!("For each step, see `rekindle runs show {id}`."),
        });
        Some(Diagnostic::error(format!("Run {id} {}", run.state.as_str().replace('_', " ")), lines.join("\n\n")))
    };
    [notes(&subject, &run.warnings), output, verdict].into_iter().flatten().collect()
}

/// Terraform rewraps every line of a diagnostic that does not begin with a space.
pub fn indented(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}
