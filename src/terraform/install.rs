//! Puts the running binary into a filesystem mirror, where `terraform init` and `tofu init` find it.

use std::env::consts::{ARCH, OS};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// What Terraform and OpenTofu put before a source address that names no host.
const DEFAULT_HOSTS: [&str; 2] = ["registry.terraform.io", "registry.opentofu.org"];

/// Returns the files written. Without `dir` they go to the mirror that both programs read unconfigured.
pub fn install(dir: Option<PathBuf>) -> anyhow::Result<Vec<PathBuf>> {
    let mirror = dir.or_else(|| dirs::home_dir().map(|home| home.join(".terraform.d/plugins")));
    let mirror = mirror.context("there is no home folder to install into. Name a mirror with --dir")?;
    let binary = std::env::current_exe().context("cannot find the running binary")?;
    let install_under = |host| {
        let folder = mirror.join(host).join("rekindle/rekindle").join(VERSION).join(platform());
        place(&binary, &folder)
            .with_context(|| format!("cannot write to {}. Name another mirror with --dir", folder.display()))
    };
    DEFAULT_HOSTS.into_iter().map(install_under).collect()
}

/// Copies and then renames, so that a provider that is running meanwhile is neither disturbed nor in the way.
fn place(binary: &Path, folder: &Path) -> anyhow::Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?.into_temp_path();
    fs::copy(binary, &copy)?;
    let path = folder.join(format!("terraform-provider-rekindle_v{VERSION}"));
    copy.persist(&path)?;
    Ok(path)
}

/// In Go's words.
fn platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    format!("{os}_{arch}")
}
