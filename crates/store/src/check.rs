//! Finding out whether a gateway could keep its state, without creating any.

use std::{
    io::{self, Write},
    path::Path,
};

use portico_config::Config;

use crate::{Result, Store, sqlite::Sqlite};

impl Store {
    /// Checks the secret key and the store that a configuration names, and leaves nothing behind.
    pub async fn check(config: &Config) -> Result<()> {
        let local = Self::local(&config.state_dir, config.secret_key.clone());
        match local.link(config)? {
            Some(link) => link.check().await,
            None => {
                // A damaged file is the graver fault, so it is not hidden behind a disk that is full.
                let outcomes = [Sqlite::new(&config.state_dir).check().await, local.secret.check()];
                let errors = outcomes.into_iter().filter_map(Result::err);
                errors.min_by_key(|error| !error.is_damage()).map_or(Ok(()), Err)
            }
        }
    }
}

/// Checks that a file could be written in this folder, which need not exist yet.
pub fn check_folder(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let mut file = tempfile::tempfile_in(existing)?;
    file.write_all(&[0; 4096])?;
    file.sync_all()
}
