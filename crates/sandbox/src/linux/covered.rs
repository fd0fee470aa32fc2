//! Telling whether the file under a cover is still the one that was covered.

use std::{fs, os::unix::fs::MetadataExt, time::SystemTime};

use super::plan::{Cover, Rule};

/// A cover, and which file or folder was under it.
#[derive(PartialEq, Eq)]
pub struct Covered {
    pub cover: Rule<Cover>,
    inode: u64,
    /// This tells a new file from an old one whose inode number it has taken over.
    made: Option<SystemTime>,
    file_changed: Option<(i64, i64)>,
}

impl Covered {
    /// Notes what is at the path of each cover now.
    pub fn all(covers: &[Rule<Cover>]) -> Vec<Self> {
        let note = |cover: &Rule<Cover>| {
            let found = fs::metadata(&cover.path).ok()?;
            let file_changed = (!found.is_dir()).then(|| (found.ctime(), found.ctime_nsec()));
            Some(Self { cover: cover.clone(), inode: found.ino(), made: found.created().ok(), file_changed })
        };
        covers.iter().filter(|cover| cover.kind != Cover::Restored).filter_map(note).collect()
    }
}
