//! Everything outside the files that decides the configuration.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io::{self, Write},
    path::{Path, PathBuf},
};

use etcetera::BaseStrategy;

use crate::debug::debug_only;

/// The flags and the process from which a configuration is loaded.
#[derive(Clone, Debug)]
pub struct Sources {
    /// `--config`: a file or a folder.
    pub config: Option<PathBuf>,
    /// Each `--env-file`. A later one wins.
    pub env_file: Vec<PathBuf>,
    /// `--listen`.
    pub listen: Option<String>,
    /// `--stdio`.
    pub stdio: bool,
    /// `--profile`, which leaves out the upstreams that are not in that profile.
    pub profile: Option<String>,
    /// Whether clients will be served. If not, the listener's settings and the callers' credentials are left
    /// unread, so they need not be usable.
    pub serves: bool,
    /// Whether the settings that open the store are read even so.
    pub uses_store: bool,
    /// The surroundings.
    pub process: Process,
}

impl Sources {
    /// The sources of a process that was given no flags.
    pub fn new(process: Process) -> Self {
        Self {
            config: None,
            env_file: Vec::new(),
            listen: None,
            stdio: false,
            profile: None,
            serves: true,
            uses_store: false,
            process,
        }
    }
}

/// A snapshot of a process's surroundings. Loading consults nothing else, so tests can supply their own.
#[derive(Clone, Default)]
pub struct Process {
    /// Its environment.
    pub variables: BTreeMap<OsString, OsString>,
    /// Its working directory, as an absolute path.
    pub working_dir: PathBuf,
    /// The folder that holds its binary.
    pub binary_dir: Option<PathBuf>,
    /// What `~` stands for.
    pub home_dir: Option<PathBuf>,
    /// The user's folder for settings, such as `~/.config`.
    pub config_dir: Option<PathBuf>,
    /// The user's folder for state, such as `~/.local/state`.
    pub state_dir: Option<PathBuf>,
}

impl Process {
    /// The running process.
    pub fn current() -> io::Result<Self> {
        let user = etcetera::choose_base_strategy().ok();
        Ok(Self {
            variables: env::vars_os().collect(),
            working_dir: env::current_dir()?,
            binary_dir: env::current_exe().ok().and_then(|binary| binary.parent().map(PathBuf::from)),
            home_dir: user.as_ref().map(|user| user.home_dir().to_owned()),
            config_dir: user.as_ref().map(BaseStrategy::config_dir),
            state_dir: user.map(|user| user.state_dir().unwrap_or_else(|| user.data_dir())),
        })
    }

    /// Where a path in a flag or a variable leads, given that no shell has expanded its `~`: MCP clients
    /// start the gateway without one.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        self.resolve_from(&self.working_dir, path)
    }

    /// Anchors a path at `base`, or at the home folder if it begins with `~`.
    pub(crate) fn resolve_from(&self, base: &Path, path: &Path) -> PathBuf {
        let joined = match (path.strip_prefix("~"), &self.home_dir) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => base.join(path),
        };
        joined.components().collect()
    }
}

// The variables hold secrets.
debug_only!(Process { working_dir });

/// Makes a folder for state, and any above it, that only its owner can enter.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

/// Checks that a file could be written in this folder, which need not exist yet.
pub fn check_folder(folder: &Path) -> io::Result<()> {
    let existing = folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
    let mut file = tempfile::tempfile_in(existing)?;
    file.write_all(&[0; 4096])?;
    file.sync_all()
}
