//! Changing the lock file.

use std::{fs, path::Path};

use super::{
    EditError,
    disk::{Replacement, replace},
};
use crate::Lock;

/// Applies `change` to the lock file beside a config file, as that is now, and replaces the file in one step.
pub fn change_lock(config_file: &Path, change: impl FnOnce(&mut Lock)) -> Result<(), EditError> {
    let path = Lock::path_beside(config_file);
    let old = fs::read(&path).ok();
    let before = Lock::beside(config_file)?;
    let mut lock = before.clone();
    change(&mut lock);
    if lock == before {
        return Ok(());
    }
    let is_new = old.is_none();
    replace(&[Replacement { path: path.clone(), old, new: Some(lock.text()?.into()) }])?;
    // A new file is private, but whoever may read the config has to be able to read this too.
    if let Some(config) = fs::metadata(config_file).ok().filter(|it| is_new && !it.permissions().readonly()) {
        drop(fs::set_permissions(path, config.permissions()));
    }
    Ok(())
}
