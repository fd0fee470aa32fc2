//! What is kept from children, and what one child is given.

use std::path::PathBuf;

use portico_config::Confinement;

/// The gateway's own files. They need not exist, and their paths may hold symbolic links.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Protected {
    /// This is hidden as a whole, unless a child works in it.
    pub state_dir: PathBuf,
    /// The folder in `state_dir` that holds the children's own folders.
    pub children_dir: PathBuf,
    /// Where their temporary folders go if `state_dir` cannot take them.
    pub spare_temp_dir: PathBuf,
    /// What no child may read, including all that the gateway keeps in `state_dir`.
    pub hidden: Vec<PathBuf>,
    /// What a child may read but not change.
    pub read_only: Vec<PathBuf>,
}

impl Protected {
    /// All that is hidden, apart from `state_dir` itself.
    pub fn all_hidden(&self) -> impl Iterator<Item = &PathBuf> {
        // Any user can put a link at this path, which the gateway then refuses to use. Hiding what it leads to would let
        // that user keep every child from starting.
        let spare = Some(&self.spare_temp_dir).filter(|folder| !folder.is_symlink());
        self.hidden.iter().chain([&self.children_dir]).chain(spare)
    }
}

/// What one child may use.
#[derive(Clone)]
pub struct Access {
    /// Its upstream's `sandbox` key.
    pub confinement: Confinement,
    /// The folders that it may write, even under `state_dir`.
    pub own_folders: Vec<PathBuf>,
    /// Toolchains and browsers, which it may read even in a sandbox.
    pub runtime_folders: Vec<PathBuf>,
    /// Where `install` puts its program, which it may read even under `state_dir`.
    pub installed: Option<PathBuf>,
}
