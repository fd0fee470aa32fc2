//! What a child's command says of the paths that it will use.

use std::{
    env,
    ffi::OsStr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::linux::links::real_paths;

const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// Where programs are looked for without a `PATH`.
const DEFAULT_PATH: &str = "/bin:/usr/bin";

pub struct Child<'a> {
    pub command: &'a Command,
    pub cwd: PathBuf,
    pub home: Option<PathBuf>,
}

impl<'a> Child<'a> {
    pub fn new(command: &'a Command) -> Self {
        let cwd = command.get_current_dir().map(PathBuf::from).or_else(|| env::current_dir().ok());
        let mut child = Self { command, cwd: cwd.unwrap_or_else(|| "/".into()), home: None };
        child.home = child.path_in("HOME").or_else(env::home_dir);
        child
    }

    pub fn variable(&self, name: &str) -> Option<&'a OsStr> {
        self.command.get_envs().find(|(other, _)| other.eq_ignore_ascii_case(name))?.1
    }

    /// The absolute path that a variable holds.
    pub fn path_in(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The real paths of the folders in which any program may make files.
    pub fn working_folders(&self) -> Vec<PathBuf> {
        let own = [Some(self.cwd.clone()), self.home.clone(), self.path_in("TMPDIR")];
        real_paths(own.into_iter().flatten().chain(TEMPORARY_FOLDERS.map(PathBuf::from)))
    }

    /// Each argument, or the value in one such as `--root=/srv`, as if it were a path.
    pub fn arguments(&self) -> impl Iterator<Item = &'a Path> {
        let value = |argument: &'a OsStr| Some(argument.to_str()?.strip_prefix('-')?.split_once('=')?.1);
        self.command.get_args().map(move |argument| value(argument).map_or(Path::new(argument), Path::new))
    }

    /// Each word in its arguments, one of which may be a whole command for a shell.
    pub fn words(&self) -> impl Iterator<Item = &'a Path> {
        self.command.get_args().filter_map(OsStr::to_str).flat_map(str::split_whitespace).map(Path::new)
    }

    /// Whether its command counts on its working folder, for a relative path, a Python module or a project.
    pub fn needs_cwd(&self) -> bool {
        let values = self.command.get_envs().filter_map(|(_, value)| value.map(Path::new));
        let named = self.arguments().chain(self.words()).chain(values).chain([Path::new("pyproject.toml")]);
        let forms = |path: &Path| [path.to_owned(), path.with_extension("py"), path.with_extension("")];
        let mut relative = named.filter(|path| path.is_relative() && *path != "").flat_map(forms);
        relative.any(|path| self.cwd.join(path).exists())
    }

    /// The file that the child would run under this name.
    pub fn find_program(&self, name: impl AsRef<Path>) -> Option<PathBuf> {
        let name = name.as_ref();
        if name.components().count() > 1 {
            return Some(self.cwd.join(name)).filter(|file| is_executable(file));
        }
        let folders = env::split_paths(self.variable("PATH").unwrap_or(OsStr::new(DEFAULT_PATH)));
        folders.map(|folder| self.cwd.join(folder).join(name)).find(|file| is_executable(file))
    }
}

pub fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}
