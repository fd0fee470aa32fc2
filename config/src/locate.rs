//! Finding the config file.

use std::path::{Path, PathBuf};

use crate::{ConfigError, Result, variables::Variables};

const IN_WORKING_DIR: [&str; 3] = ["portico.yaml", "config/mcp-servers.json", "config/mcp_server.json"];
const ALSO_IN_NAMED_FOLDER: [&str; 3] = ["mcp-servers.json", "mcp_server.json", "config.yaml"];

/// The file that the user named, or the one in the folder that they named.
pub fn named(path: PathBuf) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path);
    }
    first_file(IN_WORKING_DIR.iter().chain(&ALSO_IN_NAMED_FOLDER).map(|name| path.join(name)).collect())
}

/// The file to use when no flag names one.
pub fn search(variables: &Variables<'_>) -> Result<PathBuf> {
    let process = variables.process;
    for variable in ["PORTICO_CONFIG", "GATEWAY_CONFIG_DIR"] {
        if let Some(path) = variables.non_empty(variable) {
            return named(process.resolve(Path::new(path)));
        }
    }
    let mut candidates = IN_WORKING_DIR.map(|name| process.working_dir.join(name)).to_vec();
    if let Some(folder) = &process.config_dir {
        candidates.extend([folder.join("portico").join("portico.yaml"), folder.join("portico.yaml")]);
    }
    candidates.extend(process.binary_dir.as_ref().map(|folder| folder.join("config.yaml")));
    first_file(candidates)
}

/// The folder in which this file would be found, if it is one of those that are looked for under `config/`.
pub fn root_of(config: &Path) -> Option<&Path> {
    let name = IN_WORKING_DIR.into_iter().find(|name| config.ends_with(name))?;
    config.ancestors().nth(name.split('/').count())
}

fn first_file(candidates: Vec<PathBuf>) -> Result<PathBuf> {
    candidates.iter().find(|path| path.is_file()).cloned().ok_or_else(|| {
        let tried: Vec<_> = candidates.iter().map(|path| path.display().to_string()).collect();
        ConfigError::new(format_args!(
            "no config file found; name one with --config. Looked for {}",
            tried.join(", ")
        ))
    })
}

/// The path with its links resolved, if it exists.
pub fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}
