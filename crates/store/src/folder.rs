//! Finding out whether a folder can be written, without creating it.

use std::{
    io::{self, Write},
    path::Path,
};

/// Checks that a file could be written in this folder, which need not exist yet.
pub fn check_folder(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let mut file = tempfile::tempfile_in(existing)?;
    file.write_all(&[0; 4096])?;
    file.sync_all()
}
