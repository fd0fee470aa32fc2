//! The step from an upstream's configured command to the command of one process, with the folders that are its own.
//!
//! Two processes of one server would otherwise meet in its files, such as a browser's profile. `layout` says where
//! the folders that last are, and `temporary` keeps those that do not. `environment` points a child at them, while
//! the `downloads` of the programs that fetch and run it stay shared.

mod deletion;
mod downloads;
mod environment;
mod layout;
mod temporary;
#[cfg(test)]
#[cfg(unix)]
mod tests;

use std::{
    io,
    path::{Path, PathBuf},
};

use portico_config::{CallerValues, Command, CommandTemplate, Confinement, Template, create_private_folder};

pub use self::{deletion::delete, layout::of_caller};
use self::{environment::Environment, layout::OwnFolder, temporary::TempFolder};

/// The folders below which every child's own are. Either may not exist.
pub fn roots(state_dir: &Path) -> [PathBuf; 2] {
    [layout::root(state_dir), temporary::spare_root()]
}

/// Whose state a child keeps.
#[derive(Clone, Debug)]
pub(crate) enum Owner {
    /// The caller of this name, for whom it was started.
    Caller(String),
    /// Nobody's, since it only reads the lists. Nothing that it writes lasts.
    Nobody,
    /// That of all who call it.
    Shared {
        /// The only caller that the config admits, if the child is to use that caller's folders.
        sole_caller: Option<String>,
    },
}

/// What decides where an instance's folders are.
#[derive(Clone, Debug)]
pub(crate) struct FolderKey {
    pub state_dir: PathBuf,
    pub upstream: String,
    pub owner: Owner,
}

/// The command of one process, and the folders that it needs.
pub(crate) struct InstanceCommand {
    pub command: Command,
    /// What it must be able to write, even inside `state_dir`. Each exists, and no child can replace one with a link.
    pub own_folders: Vec<PathBuf>,
    /// The installed toolchains and browsers that it must be able to read, if it has a sandbox.
    pub runtime_folders: Vec<PathBuf>,
    temporary: Option<TempFolder>,
}

#[derive(Debug, thiserror::Error)]
#[error("could not make its folder {}: {source}", path.display())]
pub(crate) struct FolderError {
    path: PathBuf,
    source: io::Error,
}

impl FolderError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self { path: path.to_owned(), source }
    }
}

impl InstanceCommand {
    /// Fills in the command, and makes its folders.
    pub async fn prepare(template: &CommandTemplate, key: &FolderKey) -> Result<Self, FolderError> {
        let making = tokio::task::spawn_blocking({
            let template = template.clone();
            let key = key.clone();
            move || Self::with_folders(&template, &key)
        });
        let made = making.await.map_err(|error| FolderError::at(&key.state_dir)(error.into()))??;
        tracing::debug!(upstream = %key.upstream, own = ?made.own_folders, runtime = ?made.runtime_folders, "a child has its folders");
        Ok(made)
    }

    fn without_folders(command: Command) -> Self {
        Self { command, own_folders: Vec::new(), runtime_folders: Vec::new(), temporary: None }
    }

    fn with_folders(template: &CommandTemplate, key: &FolderKey) -> Result<Self, FolderError> {
        if !has_own_environment(template, key) {
            temporary::prepare_root(&key.state_dir);
            if !template.varies() {
                return Ok(Self::without_folders(template.fill(CallerValues::as_written())));
            }
            let own = OwnFolder::lasting(key)?;
            return Ok(Self {
                own_folders: vec![own.root.clone()],
                ..Self::without_folders(fill(template, &own)?)
            });
        }
        let temporary = TempFolder::create(&key.state_dir)?;
        let own = own_folder(template, key, &temporary)?;
        let mut made = Self::without_folders(fill(template, &own)?);
        made.add_own_folder(&own.root);
        made.add_own_folder(temporary.path());
        if template.confinement.sandbox().is_some() {
            made.fit_into_sandbox(template, &layout::packages(key).unwrap_or_else(|_| own.cache()));
        } else {
            downloads::keep_shared(&mut Environment::new(template, &mut made.command.env));
        }
        Environment::new(template, &mut made.command.env).point_at(&own, temporary.path());
        Ok(Self { temporary: Some(temporary), ..made })
    }

    fn add_own_folder(&mut self, folder: &Path) {
        if !is_in(folder, &self.own_folders) {
            self.own_folders.push(folder.to_owned());
        }
    }

    /// Has the child download to `packages`, since what it downloads must not be run by one that is confined less.
    fn fit_into_sandbox(&mut self, template: &CommandTemplate, packages: &Path) {
        self.add_own_folder(packages);
        self.runtime_folders =
            downloads::confine(&mut Environment::new(template, &mut self.command.env), packages);
        let Confinement::Sandbox(sandbox) = &mut self.command.confinement else { return };
        // A child could replace a path inside a writable folder with a link, and so choose what its next start may
        // use. Such a path needs no rule of its own.
        sandbox.read.retain(|path| !is_in(path, &self.own_folders));
        sandbox.write.retain(|path| !is_in(path, &self.own_folders));
        self.runtime_folders.retain(|path| !is_in(path, &self.own_folders) && !is_in(path, &sandbox.write));
    }

    /// Removes the temporary folder, once the process has gone. Dropping this does so too, but blocks the thread.
    pub async fn clean_up(self) {
        if let Some(temporary) = self.temporary {
            drop(tokio::task::spawn_blocking(|| drop(temporary)).await);
        }
    }
}

fn is_in(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// A shared child uses the folders of the gateway's user, unless a sandbox forbids it those.
fn has_own_environment(template: &CommandTemplate, key: &FolderKey) -> bool {
    !matches!(key.owner, Owner::Shared { .. }) || template.confinement.sandbox().is_some()
}

fn own_folder(
    template: &CommandTemplate,
    key: &FolderKey,
    temporary: &TempFolder,
) -> Result<OwnFolder, FolderError> {
    if matches!(key.owner, Owner::Nobody) {
        return OwnFolder::create(temporary.path().to_owned());
    }
    match OwnFolder::lasting(key) {
        // Most servers keep nothing, so a read-only `state_dir` stops only one whose config counts on its folder.
        Err(error) if !template.varies() => {
            tracing::warn!(upstream = %key.upstream, "{error}; what it stores will not last");
            OwnFolder::create(temporary.path().to_owned())
        }
        lasting => lasting,
    }
}

fn fill(template: &CommandTemplate, own: &OwnFolder) -> Result<Command, FolderError> {
    let command = template.fill(CallerValues { dir: &own.caller_dir() });
    // Nobody else could have made it for a caller who is new.
    if let Some(cwd) = &command.cwd
        && template.cwd.as_ref().is_some_and(Template::varies)
    {
        create_private_folder(cwd).map_err(FolderError::at(cwd))?;
    }
    Ok(command)
}
