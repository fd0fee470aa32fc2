//! Keeping ssh working in a user namespace, where root's files seem to be `nobody`'s.
//!
//! ssh refuses to run if the user's settings, or any file that settings include, belong to neither the user nor root.
//! So the child sees a copy of each such file, which is the user's.

use std::{
    env, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::mount::{UnmountFlags, unmount};

use super::mount::{Tree, seal, tmpfs};

const SYSTEM_FOLDER: &str = "/etc/ssh";
/// Settings could include each other in a circle.
const MAX_FILES: usize = 64;

/// The real paths and the contents of the files that ssh would check, and accept as root's.
pub fn settings_of_root() -> Vec<(PathBuf, String)> {
    let system = Path::new(SYSTEM_FOLDER);
    let text = fs::read_to_string(system.join("ssh_config")).unwrap_or_default();
    let mut found = checked_files(included(&text, system), system);
    if let Some(folder) = env::home_dir().map(|home| home.join(".ssh")) {
        found.extend(checked_files(vec![folder.join("config")], &folder));
    }
    found
}

/// Those of these files, and of all that they include from `folder`, that only root can write.
fn checked_files(mut files: Vec<PathBuf>, folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for _ in 0..MAX_FILES {
        let Some(file) = files.pop() else { break };
        let Some(metadata) = file.metadata().ok().filter(fs::Metadata::is_file) else { continue };
        let Ok(text) = fs::read_to_string(&file) else { continue };
        files.extend(included(&text, folder));
        if metadata.uid() == 0 && metadata.mode() & 0o022 == 0 {
            found.extend(file.canonicalize().map(|real| (real, text)));
        }
    }
    found
}

fn included(settings: &str, folder: &Path) -> Vec<PathBuf> {
    let lines = settings.lines().filter_map(|line| line.trim().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(keyword, _)| keyword.eq_ignore_ascii_case("include"));
    let patterns =
        lists.flat_map(|(_, list)| list.split_whitespace()).map(|name| folder.join(name.trim_matches('"')));
    patterns.filter_map(|pattern| glob::glob(pattern.to_str()?).ok()).flatten().flatten().collect()
}

pub fn replace_with_copies(settings: &[(PathBuf, String)]) -> io::Result<()> {
    for (path, text) in settings {
        // The copy is made on a file system that is mounted for just that long.
        let Some(folder) = path.parent().filter(|folder| folder.parent().is_some()) else { continue };
        tmpfs(folder, c"mode=700")?;
        fs::write(path, text)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o444))?;
        let copy = Tree::copy(path)?;
        unmount(folder, UnmountFlags::DETACH)?;
        copy.attach(path)?;
        seal(path)?;
    }
    Ok(())
}
