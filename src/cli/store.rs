//! `rekindle store`.

use std::fs::File;
use std::io::{self, BufReader, IsTerminal};
use std::path::Path;

use anyhow::Context;
use tempfile::NamedTempFile;

use super::args::Store;
use super::output::{Exit, Failure, Outcome, note};
use crate::connect::{self, Options};
use crate::plain::count;

pub async fn execute(command: Store, options: Options) -> Outcome {
    let (verb, documents) = match command {
        Store::ForgetPool { pool } => return forget_pool(&pool, options).await,
        Store::ForgetServer { id } => return forget_server(&id, options).await,
        Store::Discard { key } => return discard(&key, options).await,
        Store::Export { file: Some(path) } => ("Exported", export_to(&path, options).await?),
        Store::Export { file: None } if io::stdout().is_terminal() => {
            return Err(Failure::refused("an export holds user data: name a file for it, or redirect stdout"));
        }
        Store::Export { file: None } => ("Exported", connect::export(options, &mut io::stdout()).await?),
        Store::Import { file: Some(path) } => {
            let file = File::open(&path).map_err(|error| Failure::refused(format!("{}: {error}", path.display())))?;
            ("Imported", connect::import(options, BufReader::new(file)).await?)
        }
        Store::Import { file: None } => ("Imported", connect::import(options, BufReader::new(io::stdin())).await?),
    };
    note(format!("{verb} {}.", count(documents, "document")));
    Ok(Exit::Done)
}

async fn forget_pool(name: &str, options: Options) -> Outcome {
    connect::with_local_engine(options, async |engine| engine.forget_pool(name).await).await?;
    note(format!("Forgot pool {name}. A process whose config still has it will record it again."));
    Ok(Exit::Done)
}

async fn forget_server(id: &str, options: Options) -> Outcome {
    connect::with_local_engine(options, async |engine| engine.forget_server(id, &connect::local_user()).await).await?;
    note(format!("Forgot server {id}. Its runs stay in the history."));
    Ok(Exit::Done)
}

async fn discard(key: &str, options: Options) -> Outcome {
    match connect::with_local_engine(options, async |engine| engine.discard(key).await).await? {
        Some(copy) => note(format!("Discarded {key}. A copy stays in the store as {copy}.")),
        None => note(format!("Discarded {key}.")),
    }
    Ok(Exit::Done)
}

/// The file appears whole or not at all, with a temporary file's mode of 0600, and never in place of an older one.
async fn export_to(path: &Path, options: Options) -> Result<usize, Failure> {
    if path.symlink_metadata().is_ok() {
        return Err(Failure::refused(format!("{} exists: remove it, or name a new file", path.display())));
    }
    let unwritable = || format!("cannot write {}", path.display());
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path)).with_context(unwritable)?;
    let documents = connect::export(options, file.as_file_mut()).await?;
    file.as_file().sync_all().with_context(unwritable)?;
    file.persist_noclobber(path).with_context(unwritable)?;
    Ok(documents)
}
