//! Covering the gateway's files with mounts.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use rustix::{
    fs::{StatVfsMountFlags, statvfs},
    mount::MountFlags,
};

use super::mount::{NULL_DEVICE, Tree, seal, seal_with, tmpfs};
use crate::{
    error::{Result, Step},
    linux::plan::{Cover, Rule},
};

/// Puts a new child's covers in place.
pub fn apply(covers: &[Rule<Cover>], pinned: &[OsString]) -> Result<()> {
    let mut restored = HashMap::new();
    for Rule { path, .. } in covers.iter().filter(|cover| cover.kind == Cover::Restored) {
        restored.insert(path, Tree::copy(path).step(format_args!("keep {}", path.display()))?);
    }
    let hidden_folders: Vec<_> =
        covers.iter().filter(|cover| cover.kind == Cover::Hidden && cover.path.is_dir()).collect();
    if let Some(folder) = hidden_folders.first() {
        pin(pinned, &folder.path).step("keep the gateway's folders in place")?;
    }
    for cover @ Rule { path, .. } in covers {
        let covered = match restored.remove(path) {
            Some(tree) => tree.make_mount_point(path).and_then(|()| tree.attach(path)),
            None => put(cover),
        };
        covered.step(format_args!("cover {}", path.display()))?;
    }
    // These stay writable until the mount points of what is restored have been made in them.
    for Rule { path, .. } in hidden_folders {
        seal(path).step(format_args!("cover {}", path.display()))?;
    }
    Ok(())
}

/// Covers what has been replaced since the child started.
pub fn renew(covers: &[Rule<Cover>]) -> Result<()> {
    for cover in covers {
        let sealed = put(cover).and_then(|()| if cover.path.is_dir() { seal(&cover.path) } else { Ok(()) });
        sealed.step(format_args!("cover {}", cover.path.display()))?;
    }
    Ok(())
}

/// Covers a path, unless it is covered already, or is not there for this child.
fn put(Rule { path, kind }: &Rule<Cover>) -> io::Result<()> {
    let Ok(found) = fs::metadata(path) else { return Ok(()) };
    let covered = match kind {
        Cover::Hidden if found.is_dir() => tmpfs(path, c"mode=700,size=1m"),
        // A device that cannot be opened is skipped by programs that load a `.env` if there is one.
        Cover::Hidden if !found.file_type().is_char_device() => put_sealed(Path::new(NULL_DEVICE), path),
        Cover::ReadOnly if !is_read_only(path) => put_sealed(path, path),
        _ => Ok(()),
    };
    // If the file has just been replaced again, the gateway is about to hear of that.
    let is_replaced = |error: &io::Error| {
        error.kind() == io::ErrorKind::NotFound
            || fs::metadata(path).is_ok_and(|now| now.is_file() && now.ctime_nsec() != found.ctime_nsec())
    };
    covered.or_else(|error| if is_replaced(&error) { Ok(()) } else { Err(error) })
}

fn put_sealed(source: &Path, path: &Path) -> io::Result<()> {
    Tree::copy(source)?.attach(path)?;
    seal_with(path, MountFlags::NODEV)
}

fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|found| found.f_flag.contains(StatVfsMountFlags::RDONLY))
}

/// Keeps folders and links from being renamed or removed.
///
/// The kernel refuses both for a mount point, but it also refuses to move a file across one. So they are made mount
/// points in a second copy of the whole tree, which lies in a folder that is about to be hidden.
fn pin(entries: &[OsString], hidden_folder: &Path) -> io::Result<()> {
    let everything = Tree::copy("/")?;
    tmpfs(hidden_folder, c"mode=700,size=1m")?;
    let copy = hidden_folder.join("copy");
    let empty = hidden_folder.join("empty");
    fs::create_dir(&copy)?;
    fs::create_dir(&empty)?;
    everything.attach(&copy)?;
    // A mount on a folder puts all that is in it out of reach, so the innermost come first.
    for entry in entries.iter().rev().filter_map(|entry| Path::new(entry).strip_prefix("/").ok()) {
        let entry = copy.join(entry);
        let source = if entry.is_symlink() { Path::new(NULL_DEVICE) } else { &empty };
        match Tree::copy(source)?.attach(&entry) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            attached => attached?,
        }
    }
    Ok(())
}
