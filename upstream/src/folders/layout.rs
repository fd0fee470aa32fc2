//! Where the folders that last are, in `<state_dir>/children`.
//!
//! ```text
//! callers/CALLER/UPSTREAM/   files (${caller.dir}), data, state, cache
//! shared/UPSTREAM/           the same, for a shared child in a sandbox
//! packages/UPSTREAM/         what the children of an upstream with a sandbox download
//! ```

use std::{
    fs,
    path::{Path, PathBuf},
};

use aws_lc_rs::digest::{SHA256, digest};
use portico_config::create_private_folder;
use portico_protocol::Caller;

use super::{FolderError, FolderKey, Owner};

/// The file that says whose folder this is. No upstream's folder has a dot in its name.
const NAME_FILE: &str = "caller.txt";
/// How much of a name is shown in the name of its folder.
const MAX_SHOWN: usize = 64;
/// How much of a name's digest is used: too much for anyone to find a name that has another's.
const DIGEST_BYTES: usize = 12;

/// The one entry of `state_dir` that is for children.
pub fn root(state_dir: &Path) -> PathBuf {
    state_dir.join("children")
}

/// The folder that holds all that lasts of the caller with this lasting name.
pub fn of_caller(state_dir: &Path, caller: &str) -> PathBuf {
    root(state_dir).join("callers").join(folder_name(caller))
}

/// The folder that holds all the state of one child.
pub struct OwnFolder {
    pub root: PathBuf,
}

impl OwnFolder {
    pub fn create(root: PathBuf) -> Result<Self, FolderError> {
        let own = Self { root };
        for folder in [own.caller_dir(), own.data(), own.state(), own.cache()] {
            create_private_folder(&folder).map_err(FolderError::at(&folder))?;
        }
        Ok(own)
    }

    /// The folder that this owner has at every start of this upstream.
    pub fn lasting(FolderKey { state_dir, upstream, owner }: &FolderKey) -> Result<Self, FolderError> {
        let (Owner::Caller(caller) | Owner::Shared { sole_caller: Some(caller) }) = owner else {
            return Self::create(root(state_dir).join("shared").join(folder_name(upstream)));
        };
        let callers_folder = of_caller(state_dir, caller);
        let own = Self { root: callers_folder.join(folder_name(upstream)) };
        if !own.root.exists() {
            mention_anonymous_files(state_dir, upstream, &own);
        }
        let own = Self::create(own.root)?;
        let name_file = callers_folder.join(NAME_FILE);
        if !name_file.exists() {
            fs::write(name_file, format!("{caller}\n")).map_err(FolderError::at(&callers_folder))?;
        }
        Ok(own)
    }

    pub fn caller_dir(&self) -> PathBuf {
        self.root.join("files")
    }

    pub fn data(&self) -> PathBuf {
        self.root.join("data")
    }

    pub fn state(&self) -> PathBuf {
        self.root.join("state")
    }

    pub fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }
}

/// Whoever adds a first token would otherwise take the empty folder for lost data. The files are not moved, because
/// the token may be someone else's, and `--stdio` goes on using them.
fn mention_anonymous_files(state_dir: &Path, upstream: &str, new: &OwnFolder) {
    let anonymous = of_caller(state_dir, Caller::anonymous().name());
    let files = OwnFolder { root: anonymous.join(folder_name(upstream)) }.caller_dir();
    if fs::read_dir(&files).is_ok_and(|mut entries| entries.next().is_some()) {
        tracing::warn!(
            %upstream,
            "{} starts empty; to keep what was stored without a token, copy it from {}",
            new.caller_dir().display(),
            files.display()
        );
    }
}

/// Makes the folder for the downloads of an upstream that has a sandbox.
pub fn packages(FolderKey { state_dir, upstream, .. }: &FolderKey) -> Result<PathBuf, FolderError> {
    let folder = root(state_dir).join("packages").join(folder_name(upstream));
    create_private_folder(&folder).map_err(FolderError::at(&folder))?;
    Ok(folder)
}

/// One step of a path, which no other name has on any file system, even one that ignores case.
///
/// A plain name stands for itself. Any other is made plain, and is followed by `+` and its digest.
fn folder_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c.to_ascii_lowercase() } else { '_' };
    let shown: String = name.chars().take(MAX_SHOWN).map(plain).collect();
    if shown == name && !name.is_empty() && !is_windows_device(name) {
        return shown;
    }
    format!("{shown}+{}", hex::encode(&digest(&SHA256, name.as_bytes()).as_ref()[..DIGEST_BYTES]))
}

fn is_windows_device(name: &str) -> bool {
    let numbered = name.strip_suffix(|c: char| c.is_ascii_digit());
    matches!(name, "con" | "prn" | "aux" | "nul") || matches!(numbered, Some("com" | "lpt"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_names_of_folders_stay_as_they_were_released() {
        assert_eq!(folder_name("ada"), "ada");
        assert_eq!(folder_name("user:ada"), "user_ada+19d0191a4a07579538f81a3f");
    }

    #[test]
    fn any_name_is_one_short_step_of_its_own() {
        let long = "a".repeat(5000);
        let longer = format!("{long}b");
        let imitation = folder_name("Ada");
        let names = ["ada", "Ada", "ADA", "a/b", "a_b", "a\\b", "..", ".", "", "é", "e\u{301}", "nul", "a\0"];
        let names = [&names[..], &[&long, &longer, &imitation]].concat();

        let folders: BTreeSet<_> = names.iter().map(|name| folder_name(name).to_lowercase()).collect();
        assert_eq!(folders.len(), names.len());
        for folder in folders {
            assert!((1..100).contains(&folder.len()) && folder != "nul", "{folder}");
            assert!(folder.chars().all(|c| c.is_ascii_alphanumeric() || "_-+".contains(c)), "{folder}");
        }
    }
}
