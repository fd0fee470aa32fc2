//! Saving a file so that it appears whole or not at all.

use std::{
    io::{self, ErrorKind, Write},
    path::PathBuf,
};

use cap_std::fs::{Dir, OpenOptions};
use portico_protocol::{printable, random_id};

use super::confinement::check_regular;

/// A folder that is held open, so that what happens to its path during a call changes nothing.
pub struct Folder {
    pub handle: Dir,
    /// The path is for messages and checks. It is never opened again.
    pub path: PathBuf,
}

impl Folder {
    pub fn save(&self, name: &str, contents: &[u8], overwrite: bool) -> io::Result<()> {
        if !is_bare(name) {
            return Err(io::Error::other("its name is not a bare file name"));
        }
        let folder = &self.handle;
        let replaced = folder.symlink_metadata(name).ok();
        replaced.iter().try_for_each(check_regular)?;

        let draft = format!(".portico-{}.tmp", random_id());
        let mut file = folder.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
        let mut publish = || {
            // A private file stays private.
            replaced.iter().try_for_each(|replaced| file.set_permissions(replaced.permissions()))?;
            file.write_all(contents)?;
            file.sync_all()?;
            // A link, unlike a rename, fails if the name was taken in the meantime.
            if overwrite {
                folder.rename(&draft, folder, name)
            } else {
                folder.hard_link(&draft, folder, name)
            }
        };
        let saved = publish();
        drop(folder.remove_file(&draft));
        saved.map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => {
                io::Error::other("it exists already, and overwriting was not asked for")
            }
            _ => error,
        })
    }
}

/// Whether a name is a single path component on every platform, with no hidden or misleading characters.
fn is_bare(name: &str) -> bool {
    let names_a_stream = cfg!(windows) && name.contains(':');
    !(matches!(name, "" | "." | "..") || name.contains(['/', '\\']) || names_a_stream)
        && printable(name, name.len()).to_string() == name
}
