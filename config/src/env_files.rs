//! Which `.env` files go with a config file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::{
    ConfigError, Process, Result, Sources, Warning,
    document::{self, Input, input},
    dotenv,
    locate::{self, real_path},
    settings::environment,
    variables::Variables,
};

const NAME: &str = ".env";

/// A config file with its variables.
pub struct Located<'a> {
    pub config: PathBuf,
    /// Its `.env` files, from the weakest to the strongest, with their contents just before they were read.
    pub inputs: Vec<Input>,
    pub variables: Variables<'a>,
}

/// Finds the config file and reads the `.env` files that go with it.
pub fn locate<'a>(sources: &'a Sources, warnings: &mut Vec<Warning>) -> Result<Located<'a>> {
    let process = &sources.process;
    let named = sources.config.as_ref().map(|path| locate::named(process.resolve(path))).transpose()?;
    let (config, files) = if sources.env_file.is_empty() {
        let config = named.map_or_else(|| search(process), Ok)?;
        let files = files_of(&config, sources);
        (Some(config), files)
    } else {
        (named, without_config(sources)?)
    };
    let inputs = files.iter().cloned().map(input).collect();
    let variables = read(process, &files, warnings)?;
    Ok(Located { config: config.map_or_else(|| locate::search(&variables), Ok)?, inputs, variables })
}

/// The `.env` files of a config file. They depend on where it is, and not on whether it was found or named.
pub fn files_of(config: &Path, sources: &Sources) -> Vec<PathBuf> {
    let process = &sources.process;
    let folder = config.parent().unwrap_or(config);
    // A client that starts the gateway does so in any project, whose `.env` is not meant for the gateway.
    let would_be_found =
        || !sources.stdio && search(process).is_ok_and(|found| real_path(&found) == real_path(config));
    let is_local = sources.config.is_none()
        || real_path(folder).starts_with(real_path(&process.working_dir))
        || would_be_found();

    let candidates = [is_local.then_some(&*process.working_dir), locate::root_of(config), Some(folder)];
    let mut folders = Vec::<&Path>::new();
    for candidate in candidates.into_iter().flatten() {
        folders.retain(|earlier| real_path(earlier) != real_path(candidate));
        folders.push(candidate);
    }
    folders.into_iter().map(|folder| folder.join(NAME)).collect()
}

/// Searches for the config file, whose path the working directory's `.env` may give.
fn search(process: &Process) -> Result<PathBuf> {
    locate::search(&read(process, &[process.working_dir.join(NAME)], &mut Vec::new())?)
}

/// The files that count where there is no config file.
pub fn without_config(sources: &Sources) -> Result<Vec<PathBuf>> {
    if sources.env_file.is_empty() {
        return Ok(vec![sources.process.working_dir.join(NAME)]);
    }
    let existing = |path: PathBuf| match path.metadata() {
        Ok(found) if !found.is_dir() => Ok(path),
        Ok(_) => Err(document::unreadable(&path, std::io::Error::other("it is a folder"))),
        Err(error) => Err(document::unreadable(&path, error)),
    };
    sources.env_file.iter().map(|path| existing(sources.process.resolve(path))).collect()
}

/// The variables of those files that exist. A later file wins.
pub fn read<'a>(
    process: &'a Process,
    files: &[PathBuf],
    warnings: &mut Vec<Warning>,
) -> Result<Variables<'a>> {
    let mut variables = BTreeMap::new();
    // A folder called `.env` is a Python virtual environment. A broken link counts, so that reading it fails.
    for path in files.iter().filter(|path| path.symlink_metadata().is_ok() && !path.is_dir()) {
        for (name, value) in dotenv::parse(path, &document::read(path)?, warnings)? {
            if variables.get(&name).is_some_and(|weaker| *weaker != value) {
                let problem = format!("two .env files set {name}; the one in {} counts", path.display());
                warnings.push(Warning::new(problem));
            }
            variables.insert(name, value);
        }
    }
    Ok(Variables { process, dotenv: variables })
}

/// Refuses to serve without authentication if the working directory's `.env` turns it on, but is not among `inputs`.
pub fn refuse_unread_authentication(process: &Process, inputs: &[Input]) -> Result<()> {
    let path = process.working_dir.join(NAME);
    if !path.is_file() || inputs.iter().any(|(file, _)| real_path(file) == real_path(&path)) {
        return Ok(());
    }
    // A file that cannot be read is some other program's.
    let Ok(Variables { dotenv, .. }) = read(process, std::slice::from_ref(&path), &mut Vec::new()) else {
        return Ok(());
    };
    let is_set = |name: &&str| dotenv.get(*name).is_some_and(|value| !value.trim().is_empty());
    let Some(name) = environment::authentication().find(is_set) else { return Ok(()) };
    Err(ConfigError::new(format_args!(
        "there would be no authentication: {} sets {name}, but does not go with a config file outside its folder; \
         name it with --env-file, or start from another folder if it is not meant for the gateway",
        path.display()
    )))
}

/// Adds the variables of an `--env-file` to those of a process, which win unless they are blank.
pub fn read_env_file(process: &mut Process, path: &Path) -> Result<Vec<Warning>> {
    let path = process.resolve(path);
    let mut warnings = Vec::new();
    for (name, value) in dotenv::parse(&path, &document::read(&path)?, &mut warnings)? {
        let current = process.variables.entry(name.into()).or_default();
        if current.to_string_lossy().trim().is_empty() {
            *current = value.into();
        }
    }
    Ok(warnings)
}
