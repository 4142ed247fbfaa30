//! Asking before a disk is erased.

use std::io::{self, IsTerminal, Write};

use super::output::{Failure, note, notes};
use super::session::Session;
use super::text::{self, Line, Tone, indented};
use super::{diff, show};
use crate::api::{Diff, DiffEffect, Run};
use crate::plain::count;

/// Whether a person can both read a question and answer it.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The servers whose disks `run` would erase.
pub fn servers(run: &Run) -> Vec<String> {
    if run.members.is_empty() {
        return vec![show::target(run)];
    }
    run.members.iter().filter(|member| member.would_change != Some(false)).map(show::member).collect()
}

/// A direct request takes nothing from its pool unless it says so, which is easily missed.
fn ignored_pool(run: &Run) -> Option<&str> {
    let gives_user_data =
        ["user_data", "user_data_id", "servers", "from_pool"].iter().any(|field| run.input.contains_key(*field));
    run.pool.as_deref().filter(|_| !gives_user_data)
}

/// Names the servers and what they lose, and fails unless the person agrees.
pub async fn erase(session: &mut Session, run: &Run, servers: &[String]) -> Result<(), Failure> {
    let action = run.input.get("action").map_or_else(|| run.action.clone(), text::plain);
    let mut changes = run.diff.clone().unwrap_or_default();
    changes.groups.retain(|group| group.effect != DiffEffect::None);
    notes(diff::lines(&changes));
    let (cloud, account) = (run.cloud.title(), &run.account);
    let disks = if servers.len() == 1 {
        "the disk of this server".to_owned()
    } else {
        format!("the disks of these {} servers", servers.len())
    };
    if !servers.is_empty() {
        note(
            Line::from(format!("{action} will "))
                .toned(Tone::Bad, "ERASE")
                .text(format!(" {disks} at {cloud}, account {account}:")),
        );
        notes(indented(servers.iter().map(|server| Line::new(Tone::Strong, server))));
        note("The operating system and every file stored there will be lost.");
    }
    let spared = run.members.len().saturating_sub(servers.len());
    if spared > 0 {
        note(format!("Unchanged, and skipped unless that changes meanwhile: {}.", count(spared, "server")));
    }
    if let Some(pool) = ignored_pool(run) {
        note(format!(
            "No user data was given. If pool {pool} has an `input`, a new request with --from-pool starts from it."
        ));
    }
    go_on(session).await
}

/// Shows what a rollback does, and fails unless the person agrees.
pub async fn roll_back(session: &mut Session, plan: &Diff) -> Result<(), Failure> {
    notes(diff::lines(plan));
    let servers = count(plan.groups.iter().map(|group| group.servers.len()).sum(), "server");
    note(Line::from("The rollback will ").toned(Tone::Bad, "ERASE").text(format!(" {servers} once more.")));
    go_on(session).await
}

pub async fn go_on(session: &mut Session) -> Result<(), Failure> {
    let _ = io::stderr().write_all(b"Go on? [y/N] ");
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next());
    match session.interrupts.or(read).await {
        Some(Ok(Some(Ok(answer)))) if matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") => return Ok(()),
        Some(Ok(Some(_))) => {}
        _ => note(""),
    }
    Err(Failure::refused("not confirmed, so nothing was changed"))
}
