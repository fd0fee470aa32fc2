//! The few kinds of mount that the launcher makes.

use std::{
    ffi::CStr,
    fs::{self, File},
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, StatVfsMountFlags, fstat, statvfs},
    mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, mount_remount, move_mount, open_tree},
};

pub const NULL_DEVICE: &str = "/dev/null";

/// A copy of the mounts at a path, which stays as it is when that path is covered.
pub struct Tree(OwnedFd);

impl Tree {
    pub fn copy(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_EMPTY_PATH;
        Ok(Self(open_tree(open_exactly(path.as_ref())?, "", flags)?))
    }

    /// Makes an empty folder or file to attach this to, unless there is one.
    pub fn make_mount_point(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            return Ok(());
        }
        if FileType::from_raw_mode(fstat(&self.0)?.st_mode).is_dir() {
            return fs::create_dir_all(path);
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(path).map(drop)
    }

    /// If `path` is a symbolic link, this mounts on the link itself.
    pub fn attach(self, path: &Path) -> io::Result<()> {
        Ok(move_mount(self.0, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }
}

/// Opens a real path. It fails if a running child has since put a symbolic link anywhere in it.
pub fn open_exactly(path: &Path) -> io::Result<OwnedFd> {
    let opened = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    // `openat2` would check this by itself, but systemd's `RestrictSUIDSGID` forbids that call.
    if fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))? != path {
        return Err(io::Error::new(io::ErrorKind::NotFound, "it has been moved or removed"));
    }
    Ok(opened)
}

/// Mounts an empty file system in memory.
pub fn tmpfs(path: &Path, options: &CStr) -> io::Result<()> {
    Ok(mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options)?)
}

/// Makes the mount at a path read-only. A device in it can still be written, but its mode cannot be changed.
pub fn seal(path: &Path) -> io::Result<()> {
    seal_with(path, MountFlags::empty())
}

/// Like [`seal`], with further restrictions.
pub fn seal_with(path: &Path, mut flags: MountFlags) -> io::Result<()> {
    // In a user namespace, a mount must keep the restrictions that it has.
    let present = statvfs(path)?.f_flag;
    for (has, keeps) in
        [(StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC), (StatVfsMountFlags::NODEV, MountFlags::NODEV)]
    {
        if present.contains(has) {
            flags |= keeps;
        }
    }
    Ok(mount_remount(path, flags | MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?)
}

/// Makes each kind of mount once, in a namespace that is about to be thrown away.
pub fn try_each_kind() -> io::Result<()> {
    let null = Tree::copy(NULL_DEVICE)?;
    tmpfs(Path::new("/dev"), c"")?;
    null.make_mount_point(Path::new(NULL_DEVICE))?;
    null.attach(Path::new(NULL_DEVICE))?;
    seal(Path::new(NULL_DEVICE))
}
