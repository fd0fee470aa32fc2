//! Following a path as the kernel does.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// The kernel gives up after this many symbolic links.
const MAX_LINKS: usize = 40;

/// Every folder, link and file that an absolute path leads through, up to the first that is missing.
/// Only the last component of each can be a link.
pub fn entries_on(path: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::new();
    let mut folder = PathBuf::from("/");
    let mut rest = path.to_owned();
    let mut links = 0;
    loop {
        let mut components = rest.components();
        let Some(first) = components.next() else { return entries };
        let mut after = components.as_path().to_owned();
        match first {
            Component::RootDir => folder = "/".into(),
            Component::ParentDir => _ = folder.pop(),
            Component::Normal(name) => {
                let entry = folder.join(name);
                entries.push(entry.clone());
                match fs::read_link(&entry) {
                    Ok(target) if links < MAX_LINKS => {
                        links += 1;
                        after = target.join(after);
                    }
                    Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => folder = entry,
                    _ => return entries,
                }
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = after;
    }
}

/// The symbolic links that an absolute path leads through.
pub fn links_on(path: &Path) -> Vec<PathBuf> {
    entries_on(path).into_iter().filter(|entry| entry.is_symlink()).collect()
}

/// Where those of these paths that exist really are.
pub fn real_paths<P: AsRef<Path>>(paths: impl IntoIterator<Item = P>) -> Vec<PathBuf> {
    paths.into_iter().filter_map(|path| fs::canonicalize(path).ok()).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_up_to_a_missing_entry_and_a_loop_ends() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        fs::create_dir(top.join("live")).unwrap();
        symlink("../archive/key", top.join("live/key")).unwrap();
        symlink("loop", top.join("loop")).unwrap();

        let entries = entries_on(&top.join("live/key"));
        assert!(
            entries.ends_with(&["live", "live/key", "archive"].map(|name| top.join(name))),
            "{entries:?}"
        );
        assert_eq!(links_on(&top.join("loop")).last(), Some(&top.join("loop")));
    }
}
