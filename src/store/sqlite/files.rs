//! Notices that the store's files were deleted, moved or replaced.
//!
//! SQLite goes on using the files that it has open. Another process would open new ones at the same path, and share no
//! lock, freeze or idempotency key with this one.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::store::{StoreError, unavailable};

/// A device and an inode. The system does not reuse them while the file is open.
type FileId = (u64, u64);

pub(super) struct Files {
    opened: Vec<(PathBuf, FileId)>,
    /// Never cleared: meanwhile another process may have acted on other files.
    lost: OnceLock<StoreError>,
}

impl Files {
    /// The database must be open, since its two companions exist only then.
    pub(super) fn of(database: &Path) -> io::Result<Self> {
        // SQLite puts them beside the target of a link.
        let target = database.canonicalize()?;
        let mut paths = vec![database.to_owned()];
        for suffix in ["-wal", "-shm"] {
            let mut path = target.clone();
            path.as_mut_os_string().push(suffix);
            paths.push(path);
        }
        let opened = paths.into_iter().map(|path| id_of(&path).map(|id| (path, id))).collect::<io::Result<_>>()?;
        Ok(Self { opened, lost: OnceLock::new() })
    }

    /// Fails unless every path still leads to the file that was opened.
    pub(super) fn check(&self) -> Result<(), StoreError> {
        if let Some(lost) = self.lost.get() {
            return Err(lost.clone());
        }
        for (path, opened) in &self.opened {
            let fate = match id_of(path) {
                Ok(found) if found == *opened => continue,
                Ok(_) => "replaced",
                Err(error) if error.kind() == io::ErrorKind::NotFound => "deleted or moved",
                Err(error) => return Err(unavailable(format!("cannot look at {}: {error}", path.display()))),
            };
            let report = || {
                let cause = format!(
                    "{} was {fate} while this process had it open. Put the state folder back or import a backup, then \
                     restart rekindle",
                    path.display()
                );
                tracing::error!("{cause}");
                unavailable(cause)
            };
            return Err(self.lost.get_or_init(report).clone());
        }
        Ok(())
    }
}

fn id_of(path: &Path) -> io::Result<FileId> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}
