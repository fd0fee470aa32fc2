//! Which of the gateway's paths are hidden from one child, and which are given back.

use std::{
    fs,
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
};

use super::{child::Child, system};
use crate::{
    linux::{
        links::real_paths,
        plan::{Cover, Rule},
    },
    policy::{Access, Protected},
};

/// What sets one child's covers apart from another's. Its paths are real ones.
pub struct View {
    own_folders: Vec<PathBuf>,
    /// The folders that the operator has it work in or run from.
    needed: Vec<PathBuf>,
    also_hidden: Vec<PathBuf>,
}

impl View {
    pub(super) fn new(child: &Child<'_>, access: &Access) -> Self {
        let own = &access.own_folders;
        // A child could have put a link in the place of a folder that is inside another of its own.
        let is_outermost =
            |folder: &&PathBuf| own.iter().all(|other| other == *folder || !folder.starts_with(other));
        Self {
            own_folders: real_paths(own.iter().filter(is_outermost)),
            needed: [child.working_folders(), real_paths(&access.installed), vec!["/".into()]].concat(),
            also_hidden: access.confinement.sandbox().map(|_| system::credentials()).unwrap_or_default(),
        }
    }

    /// The covers for the files as they are at present. A folder comes before what is in it.
    pub fn covers(&self, protected: &Protected) -> Vec<Rule<Cover>> {
        let mut hidden = real_paths(protected.all_hidden().chain(&self.also_hidden));
        hidden.extend(hidden.iter().flat_map(|key| other_versions(key)).collect::<Vec<_>>());
        // A log may go to a terminal or to `/dev/null`.
        hidden.retain(|path| path.metadata().is_ok_and(|found| !found.file_type().is_char_device()));
        let needed = self.needed.iter().filter(|path| !hidden.iter().any(|secret| path.starts_with(secret)));
        let restored: Vec<_> = needed.chain(&self.own_folders).collect();
        let state_dir = real_paths([&protected.state_dir]).pop().filter(|folder| !restored.contains(&folder));

        let mut wanted: Vec<_> = restored.into_iter().map(|path| Rule::new(path, Cover::Restored)).collect();
        wanted.extend(hidden.into_iter().chain(state_dir).map(|path| Rule::new(path, Cover::Hidden)));
        wanted.extend(
            real_paths(&protected.read_only).into_iter().map(|path| Rule::new(path, Cover::ReadOnly)),
        );
        wanted.sort();
        wanted.dedup_by(|later, earlier| later.path == earlier.path);

        let mut covers = Vec::new();
        for cover in wanted {
            if is_hidden(&cover.path, &covers) == (cover.kind == Cover::Restored) {
                covers.push(cover);
            }
        }
        covers
    }
}

/// Whether the innermost cover over a path hides it.
pub fn is_hidden(path: &Path, covers: &[Rule<Cover>]) -> bool {
    covers.iter().rfind(|cover| cover.contains(path)).is_some_and(|cover| cover.kind == Cover::Hidden)
}

/// Certbot keeps a certificate's keys side by side in its archive, and an earlier one may be the same or still valid.
fn other_versions(key: &Path) -> Vec<PathBuf> {
    let is_key =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"privkey"));
    let folder = key
        .parent()
        .filter(|folder| is_key(key) && folder.parent().is_some_and(|above| above.ends_with("archive")));
    let entries = folder.and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten().flatten();
    real_paths(entries.map(|entry| entry.path()).filter(|path| is_key(path)))
}
