//! Giving a sandbox a root that holds only what it is granted.
//!
//! Landlock would leave the rest in sight, and lets a process change any file's mode. Before Linux 7.1 it also lets it
//! connect to any socket, such as Docker's or the session's bus.

use std::{
    env,
    ffi::OsString,
    fs, io,
    os::unix::fs::{FileTypeExt, symlink},
    path::{Path, PathBuf},
};

use rustix::process::pivot_root;

use super::mount::{Tree, seal, tmpfs};
use crate::{
    error::{Result, Step},
    linux::plan::{Right, Rule},
};

/// The new root is put together here. Any folder would do, once all that is granted has been copied.
const ASSEMBLY_FOLDER: &str = "/dev";
const OLD_ROOT: &str = "/.old";
/// Python's locks and Chromium need this folder, and a sandbox has its own.
const SHARED_MEMORY: &str = "/dev/shm";

pub fn is_needed(grants: &[Rule<Right>]) -> bool {
    grants.iter().all(|grant| grant.path != Path::new("/"))
}

/// The grant for what only the new root has.
pub fn private_grant() -> Rule<Right> {
    Rule::new(SHARED_MEMORY, Right::Write)
}

pub fn replace(grants: &[Rule<Right>], links: &[OsString], cwd: Option<PathBuf>) -> Result<()> {
    let mut trees = Vec::new();
    for Rule { path, .. } in grants {
        trees.push(Tree::copy(path).step(format_args!("grant {}", path.display()))?);
    }
    let links = links.iter().filter_map(|link| Some((Path::new(link), fs::read_link(link).ok()?))).collect();
    let cwd = cwd.and_then(|cwd| cwd.canonicalize().ok());
    make_skeleton(links, cwd).step("make the sandbox's root")?;
    for (tree, grant) in trees.into_iter().zip(grants) {
        attach(tree, grant).step(format_args!("grant {}", grant.path.display()))?;
    }
    enter().step("enter the sandbox's root")
}

/// Where a path of the new root is while that is put together.
fn assembled(path: impl AsRef<Path>) -> PathBuf {
    Path::new(ASSEMBLY_FOLDER).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn make_skeleton(links: Vec<(&Path, PathBuf)>, cwd: Option<PathBuf>) -> io::Result<()> {
    tmpfs(Path::new(ASSEMBLY_FOLDER), c"mode=755,size=1m")?;
    for folder in [OLD_ROOT, SHARED_MEMORY].map(PathBuf::from).into_iter().chain(cwd) {
        fs::create_dir_all(assembled(folder))?;
    }
    tmpfs(&assembled(SHARED_MEMORY), c"mode=700,size=512m")?;
    for (link, target) in links {
        link.parent().map(assembled).map_or(Ok(()), fs::create_dir_all)?;
        symlink(target, assembled(link))?;
    }
    Ok(())
}

fn attach(tree: Tree, grant: &Rule<Right>) -> io::Result<()> {
    let path = assembled(&grant.path);
    tree.make_mount_point(&path)?;
    tree.attach(&path)?;
    if grant.kind == Right::Write && !path.metadata()?.file_type().is_char_device() {
        Ok(())
    } else {
        seal(&path)
    }
}

fn enter() -> io::Result<()> {
    pivot_root(ASSEMBLY_FOLDER, assembled(OLD_ROOT))?;
    env::set_current_dir("/")?;
    // The old root is covered rather than unmounted, since its mounts keep the gateway's folders from being renamed.
    tmpfs(Path::new(OLD_ROOT), c"mode=0,size=4k")?;
    seal(Path::new(OLD_ROOT))?;
    seal(Path::new("/"))
}
