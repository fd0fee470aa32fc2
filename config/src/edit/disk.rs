//! Replacing files so that a reader sees the old one or the new one, and never a part.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use tempfile::NamedTempFile;

use super::EditError;
use crate::{ConfigError, locate::real_path};

pub struct Replacement {
    pub path: PathBuf,
    /// What it must still hold, or `None` if it must still be absent.
    pub old: Option<Vec<u8>>,
    /// What it will hold, or `None` to leave it as it is.
    pub new: Option<Vec<u8>>,
}

pub fn replace(replacements: &[Replacement]) -> Result<(), EditError> {
    // Saves take turns, so that the second of two edits to one version sees the conflict.
    static SAVING: Mutex<()> = Mutex::new(());
    let _saving = SAVING.lock().unwrap_or_else(PoisonError::into_inner);

    let failed = |path: &Path, error| {
        EditError::Failed(ConfigError::io(format_args!("{} could not be written", path.display()), error))
    };
    let mut staged = Vec::new();
    for replacement @ Replacement { path, new, .. } in replacements {
        let Some(new) = new else { continue };
        why_unwritable(path).map_or(Ok(()), |why| Err(EditError::ReadOnly(why)))?;
        staged.push((replacement, Staged::new(path, new).map_err(|error| failed(path, error))?));
    }
    if replacements.iter().any(|Replacement { path, old, .. }| fs::read(path).ok() != *old) {
        return Err(EditError::Conflict);
    }
    let mut done = Vec::<&Replacement>::new();
    for (replacement, file) in staged {
        if let Err(error) = file.commit() {
            for Replacement { path, old, .. } in done {
                let restore = |old: &Vec<u8>| Staged::new(path, old)?.commit();
                drop(old.as_ref().map_or_else(|| fs::remove_file(path), restore));
            }
            return Err(failed(&replacement.path, error));
        }
        done.push(replacement);
    }
    Ok(())
}

/// Why a file cannot be replaced, if it cannot.
pub fn why_unwritable(path: &Path) -> Option<String> {
    let target = real_path(path);
    let shown = path.display();
    let folder = target.parent()?;
    // Kubernetes keeps the real files in a dated folder, next to a link of this name.
    if folder.ancestors().skip(1).any(|above| above.join("..data").is_symlink()) {
        return Some(format!("{shown} comes from a Kubernetes ConfigMap or Secret. Change it there."));
    }
    if let Ok(metadata) = target.metadata() {
        if metadata.permissions().readonly() {
            return Some(format!("{shown} is marked read-only."));
        }
        if let Err(error) = File::options().append(true).open(&target) {
            return Some(format!("The gateway may not write to {shown}: {}.", error.kind()));
        }
    }
    if is_mount_point(&target) {
        return Some(format!(
            "{shown} is mounted by itself, so it cannot be replaced safely. Mount its folder."
        ));
    }
    let error = tempfile::tempfile_in(folder).err()?;
    Some(format!("The gateway may not write in {}: {}.", folder.display(), error.kind()))
}

fn is_mount_point(path: &Path) -> bool {
    let mounts = fs::read_to_string("/proc/self/mountinfo");
    let spelt = path.to_string_lossy().replace(' ', r"\040");
    mounts.unwrap_or_default().lines().any(|mount| mount.split(' ').nth(4) == Some(&spelt))
}

/// A file's next contents, on disk beside it.
struct Staged {
    file: NamedTempFile,
    target: PathBuf,
}

impl Staged {
    fn new(path: &Path, contents: &[u8]) -> io::Result<Self> {
        // Replacing a link would cut it off from the file that its owner keeps elsewhere.
        let target = real_path(path);
        let mut file = tempfile::Builder::new().prefix(".portico-").tempfile_in(target.with_file_name(""))?;
        file.write_all(contents)?;
        if let Ok(old) = target.metadata() {
            // Only root may give a file away, but any member of its group may keep that.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let give_to = |user| fchown(&file, user, Some(old.gid()));
                drop(give_to(Some(old.uid())).or_else(|_| give_to(None)));
            }
            file.as_file().set_permissions(old.permissions())?;
        }
        file.as_file().sync_all()?;
        Ok(Self { file, target })
    }

    fn commit(self) -> io::Result<()> {
        self.file.persist(&self.target)?;
        // Not every system can sync a folder, and the file is in place either way.
        drop(File::open(self.target.with_file_name("")).and_then(|folder| folder.sync_all()));
        Ok(())
    }
}
