//! Which files tools may read, or which they may write.

use std::{
    io::{self, Read},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata, OpenOptions},
};
use portico_config::Process;

use super::folder::Folder;
use crate::watch;

pub struct Confinement {
    /// Gives relative paths and `~` their meaning.
    pub process: Arc<Process>,
    pub roots: Vec<PathBuf>,
    pub roots_variable: &'static str,
    /// The allowed extensions, in lower case and with their dots. If there are none, any name is allowed.
    pub extensions: Vec<String>,
    pub extensions_variable: &'static str,
    pub max_bytes: u64,
    /// The bridge's own files and folders. Whoever could write there could choose where the token goes.
    pub reserved: Vec<PathBuf>,
}

impl Confinement {
    pub fn read(&self, given: &Path) -> io::Result<Vec<u8>> {
        let (root, inside) = self.open_root(given)?;
        // Both names are checked, or a symbolic link could give any file an allowed extension.
        self.check_extension(given)?;
        self.check_extension(&inside)?;
        // Another bridge's watch file holds a token that this bridge would not recognise.
        if watch::is_watch_file(&inside) {
            return Err(io::Error::other("it is a watch file, which holds a token"));
        }
        // Opening a device may itself do something, so the type is checked first. The second check is of
        // the file that was really opened.
        check_regular(&root.metadata(&inside)?)?;
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
        let file = root.open_with(&inside, options.read(true))?;
        check_regular(&file.metadata()?)?;

        let mut contents = Vec::new();
        file.take(self.max_bytes.saturating_add(1)).read_to_end(&mut contents)?;
        self.check_size(&contents)?;
        Ok(contents)
    }

    /// Opens a folder, and makes it first if it is not there.
    pub fn folder(&self, given: &Path) -> io::Result<Folder> {
        let (root, inside) = self.open_root(given)?;
        let path = self.process.resolve(given);
        self.check_unreserved(&path)?;
        root.create_dir_all(&inside)?;
        Ok(Folder { handle: root.open_dir(inside)?, path })
    }

    /// Opens the root that a path is in, and gives the path relative to it. Resolving only picks the root.
    /// The handle is what confines access, even if a link is swapped in afterwards.
    fn open_root(&self, given: &Path) -> io::Result<(Dir, PathBuf)> {
        let variable = self.roots_variable;
        if self.roots.is_empty() {
            return Err(io::Error::other(format!("{variable} is not set, so no folder is open to tools")));
        }
        let outside = || {
            let roots: Vec<_> = self.roots.iter().map(|root| root.to_string_lossy()).collect();
            io::Error::other(format!("it is outside {variable} ({})", roots.join(", ")))
        };
        let path = resolved(&self.process.resolve(given)).ok_or_else(outside)?;
        let roots = self.roots.iter().filter_map(|root| resolved(root));
        let containing =
            roots.filter_map(|root| Some((Path::new(".").join(path.strip_prefix(&root).ok()?), root)));
        // A root that is missing must not hide another that is there.
        let (inside, root) = containing.min_by_key(|(_, root)| !root.is_dir()).ok_or_else(outside)?;
        let handle = Dir::open_ambient_dir(&root, ambient_authority()).map_err(|error| {
            io::Error::other(format!("the folder {} in {variable} cannot be opened: {error}", root.display()))
        })?;
        Ok((handle, inside))
    }

    pub fn check_unreserved(&self, path: &Path) -> io::Result<()> {
        let mut reserved = self.reserved.iter().filter_map(|reserved| resolved(reserved));
        if resolved(path).is_some_and(|path| reserved.any(|reserved| path.starts_with(reserved))) {
            return Err(io::Error::other("GATEWAY_WATCH_DIR and the --env-file are closed to tools"));
        }
        Ok(())
    }

    pub fn check_extension(&self, path: &Path) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if self.extensions.is_empty() || self.extensions.iter().any(|extension| name.ends_with(extension)) {
            return Ok(());
        }
        let why = format!("{} allows only {}", self.extensions_variable, self.extensions.join(", "));
        Err(io::Error::other(why))
    }

    pub fn check_size(&self, contents: &[u8]) -> io::Result<()> {
        if contents.len() as u64 <= self.max_bytes {
            return Ok(());
        }
        let why = format!("it is larger than GATEWAY_INLINE_MAX_BYTES ({} bytes)", self.max_bytes);
        Err(io::Error::other(why))
    }
}

pub fn check_regular(metadata: &Metadata) -> io::Result<()> {
    if metadata.is_file() { Ok(()) } else { Err(io::Error::other("it is not a regular file")) }
}

/// A path without links or `..`. Its end need not exist, so that errors do not reveal which files do.
fn resolved(path: &Path) -> Option<PathBuf> {
    let (mut real, rest) = path
        .ancestors()
        .find_map(|start| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?)))?;
    real.extend(rest);
    rest.components().all(|part| matches!(part, Component::Normal(_))).then_some(real)
}
