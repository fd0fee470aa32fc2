//! Telling a directory that is installed from one that an install left half made.
//!
//! A marker beside the directory is locked while the commands run, and stays if they do not finish. It
//! thus outlives a crash, and keeps the gateway and `portico install` out of each other's way.

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
};

const NOTICE: &str = "Portico began to install the directory of this name, and has not finished.\n";

/// Whether an upstream's directory is installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// The directory does not exist.
    Absent,
    /// An install has begun to make the directory, and has not finished.
    Unfinished,
    /// The directory exists, whoever made it.
    Present,
}

impl Presence {
    /// Looks at the disk.
    pub fn of(directory: &Path) -> Self {
        match (directory.symlink_metadata(), marker(directory).metadata()) {
            (Err(_), _) => Self::Absent,
            (Ok(_), Ok(marker)) if marker.len() > 0 => Self::Unfinished,
            (Ok(_), _) => Self::Present,
        }
    }
}

fn sibling(directory: &Path, before: &str, after: &str) -> PathBuf {
    let name = [before.as_ref(), directory.file_name().unwrap_or_default(), after.as_ref()];
    directory.with_file_name(OsString::from_iter(name))
}

fn marker(directory: &Path) -> PathBuf {
    sibling(directory, ".", ".installing")
}

/// The sole right to make a directory.
pub struct InstallLock<'a> {
    directory: &'a Path,
    marker: File,
}

impl<'a> InstallLock<'a> {
    /// Takes the lock, or returns `None` if someone else has installed the directory meanwhile.
    pub fn take(directory: &'a Path) -> io::Result<Option<Self>> {
        let parent = directory.file_name().and(directory.parent()).ok_or(io::ErrorKind::InvalidFilename)?;
        fs::create_dir_all(parent)?;
        let marker = File::options().write(true).create(true).truncate(false).open(marker(directory))?;
        marker.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another install of it is running"),
            TryLockError::Error(error) => error,
        })?;
        let mut lock = Self { directory, marker };
        if Presence::of(directory) == Presence::Present {
            return lock.finish().map(|()| None);
        }
        lock.marker.write_all(NOTICE.as_bytes())?;
        Ok(Some(lock))
    }

    /// Moves what an earlier try left, and returns its new path. It is not deleted, because a command may have moved
    /// something into it, or a person may have worked in it since.
    pub fn move_leftovers_aside(&self) -> io::Result<Option<PathBuf>> {
        if self.directory.symlink_metadata().is_err() {
            return Ok(None);
        }
        let mut names =
            (1..u16::MAX).map(|number| sibling(self.directory, "", &format!(".unfinished-{number}")));
        let aside =
            names.find(|name| name.symlink_metadata().is_err()).ok_or(io::ErrorKind::AlreadyExists)?;
        fs::rename(self.directory, &aside)?;
        Ok(Some(aside))
    }

    pub fn finish(self) -> io::Result<()> {
        self.marker.set_len(0)?;
        drop(fs::remove_file(marker(self.directory)));
        Ok(())
    }
}

impl Drop for InstallLock<'_> {
    /// Removes the marker if the install made nothing, since a directory that turns up later is someone else's.
    fn drop(&mut self) {
        if self.directory.symlink_metadata().is_err() {
            drop(fs::remove_file(marker(self.directory)));
        }
    }
}
