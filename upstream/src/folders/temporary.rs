//! Temporary folders, each of which lasts as long as one child.
//!
//! Beside each is a file that its gateway keeps locked. The system releases that lock however the gateway ends, so
//! whoever can take it may remove the folder, even while other gateways use the same `state_dir`.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use portico_config::create_private_folder;

use super::{FolderError, layout};

const LOCK_EXTENSION: &str = "lock";
/// The path of a Unix socket has at most 103 bytes on some systems, and Chromium's is 46 longer than `TMPDIR`.
const MAX_ROOT_LENGTH: usize = 50;
const NAME_LENGTH: usize = 6;
/// How often to try for a lock file, which [`remove_leftovers`] may take in the moment before it is locked.
const ATTEMPTS: usize = 5;

pub struct TempFolder {
    path: PathBuf,
    _lock: File,
}

impl TempFolder {
    /// Makes an empty folder: in `state_dir`, which other children cannot read, unless that is too deep or read-only.
    pub fn create(state_dir: &Path) -> Result<Self, FolderError> {
        if let Some(Ok(folder)) = usual_root(state_dir).map(|usual| Self::create_in(&usual)) {
            return Ok(folder);
        }
        let spare = spare_root();
        let made = create_among_others(&spare).and_then(|()| Self::create_in(&spare));
        // Any user can take the spare root's name first, and most servers have no need of a short path.
        made.map_err(FolderError::at(&spare)).or_else(|error| {
            let deep = root_in(state_dir);
            let Ok(folder) = create_private_folder(&deep).and_then(|()| Self::create_in(&deep)) else {
                return Err(error);
            };
            tracing::warn!(
                "a child {error}; it gets one in {}, which may be too deep for a Unix socket",
                deep.display()
            );
            Ok(folder)
        })
    }

    fn create_in(root: &Path) -> io::Result<Self> {
        remove_leftovers(root);
        for _ in 0..ATTEMPTS {
            let suffix = format!(".{LOCK_EXTENSION}");
            let mut names = tempfile::Builder::new();
            let (lock, lock_path) =
                names.prefix("").rand_bytes(NAME_LENGTH).suffix(&suffix).tempfile_in(root)?.keep()?;
            // Where the file system has no locks, nobody can take this one either.
            if !matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && lock_path.exists() {
                let path = lock_path.with_extension("");
                create_private_folder(&path)?;
                return Ok(Self { path, _lock: lock });
            }
        }
        Err(io::ErrorKind::ResourceBusy.into())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        // The lock file stays if the folder does, so that a later start tries again.
        let removed = match fs::remove_dir_all(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => fs::remove_file(self.path.with_extension(LOCK_EXTENSION)),
        };
        if let Err(error) = removed {
            tracing::debug!(path = %self.path.display(), %error, "could not remove a temporary folder");
        }
    }
}

fn root_in(state_dir: &Path) -> PathBuf {
    layout::root(state_dir).join("tmp")
}

/// Makes the folder in `state_dir` that holds the temporary ones, unless that is too deep or read-only.
fn usual_root(state_dir: &Path) -> Option<PathBuf> {
    let root = root_in(state_dir);
    (is_short(&root) && create_private_folder(&root).is_ok()).then_some(root)
}

/// Makes the spare root if later children will use it, since only a folder that exists can be hidden from a child.
pub fn prepare_root(state_dir: &Path) {
    if usual_root(state_dir).is_none() {
        // The child that needs the folder reports why there is none.
        drop(create_among_others(&spare_root()));
    }
}

/// Removes the folders of gateways that were killed.
fn remove_leftovers(root: &Path) {
    let entries = fs::read_dir(root).into_iter().flatten().flatten().map(|entry| entry.path());
    for lock_path in entries.filter(|path| is_lock_file(path)) {
        if let Ok(lock) = File::options().write(true).open(&lock_path)
            && lock.try_lock().is_ok()
        {
            drop(TempFolder { path: lock_path.with_extension(""), _lock: lock });
        }
    }
}

/// Only a name that a gateway could have chosen counts, since the folder beside `...lock` would be `..`.
fn is_lock_file(path: &Path) -> bool {
    let is_random = |name: &str| name.len() == NAME_LENGTH && name.chars().all(|c| c.is_ascii_alphanumeric());
    path.extension().is_some_and(|it| it == LOCK_EXTENSION)
        && path.file_stem().and_then(|name| name.to_str()).is_some_and(is_random)
}

fn is_short(root: &Path) -> bool {
    root.as_os_str().len() <= MAX_ROOT_LENGTH
}

/// Where temporary folders are when they cannot be in `state_dir`.
#[cfg(unix)]
pub fn spare_root() -> PathBuf {
    let name = format!("portico-{}", rustix::process::geteuid().as_raw());
    let root = std::env::temp_dir().join(&name);
    if is_short(&root) && root.is_absolute() { root } else { Path::new("/tmp").join(name) }
}

/// Where temporary folders are when they cannot be in `state_dir`.
#[cfg(not(unix))]
pub fn spare_root() -> PathBuf {
    std::env::temp_dir().join("portico")
}

/// Makes a private folder in a place where another user may have been first.
fn create_among_others(folder: &Path) -> io::Result<()> {
    create_private_folder(folder)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;

        let found = folder.symlink_metadata()?;
        if !found.is_dir() || found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0
        {
            return Err(io::Error::other("another user controls it; remove it, or set TMPDIR"));
        }
    }
    Ok(())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn a_stray_lock_file_has_nothing_removed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("children/tmp");
        fs::create_dir_all(root.join("my-notes")).unwrap();
        fs::create_dir(root.join("aB3dE9")).unwrap();
        for name in ["..lock", "...lock", "my-notes.lock", "aB3dE9.lock"] {
            fs::write(root.join(name), "").unwrap();
        }
        remove_leftovers(&root);
        assert!(root.join("my-notes").exists() && !root.join("aB3dE9").exists());
    }

    #[test]
    fn a_link_in_the_place_of_the_spare_root_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        std::os::unix::fs::symlink(folder.path(), &link).unwrap();
        assert!(create_among_others(&link).is_err());
        assert!(create_among_others(&folder.path().join("new")).is_ok());
    }
}
