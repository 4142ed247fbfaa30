//! The examples of the task guides, with only their addresses, waits and time zone changed.

mod cluster;
mod converge;
mod github;
mod k3s;
mod k3s_hooks;
mod repair;
mod runners;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{BINARY, Run, World, repository};

/// Without servers.
fn example(name: &str) -> World {
    let world = World::new();
    for server in world.sim.servers(rekindle_sim::Cloud::Hetzner) {
        world.sim.delete_server(&server.id);
    }
    in_example(world, name)
}

/// The world in a copy of `examples/<name>`, with rekindle and the test tools on PATH.
fn in_example(mut world: World, name: &str) -> World {
    world.program("cp").arg("-R").arg(repository("examples").join(name).join(".")).arg(".").finish().exits(0);
    let folders =
        [Path::new(BINARY).parent().unwrap().to_owned(), repository(".tools/bin"), repository(".tools/venv/bin")];
    let path = std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&world.env["PATH"]))).unwrap();
    world.set_env("PATH", path.display());
    world
}

#[track_caller]
fn change_config(world: &World, from: &str, to: &str) {
    change(world, "rekindle.toml", from, to);
}

#[track_caller]
fn change(world: &World, file: &str, from: &str, to: &str) {
    let text = std::fs::read_to_string(world.path(file)).unwrap();
    assert!(text.contains(from), "{file} no longer holds {from}");
    world.write(file, text.replace(from, to));
}

/// One of the example's hooks, as rekindle would start it for the server `name`.
fn hook(world: &World, line: &str, name: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = world.program(world.path(words.next().unwrap()));
    command.args(words).env("REKINDLE_SERVER_NAME", name);
    command
}

/// Every file below `folder` that holds `text`.
fn files_with(folder: &Path, text: &str) -> Vec<PathBuf> {
    let holds = |path: &Path| std::fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text));
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(
            |path| if path.is_dir() { files_with(&path, text) } else { Vec::from_iter(holds(&path).then_some(path)) },
        )
        .collect()
}
