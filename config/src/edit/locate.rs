//! What can be known of a configuration whose file does not exist yet, or is in the middle of being mended.

use std::path::{Path, PathBuf};

use crate::{
    Loaded, Result, Sources,
    document::{self, Drafts},
    env_files, load, locate,
};

const NEW_FILE: &str = "portico.yaml";

/// The config file that `sources` lead to, or the path at which they would find a new one.
pub fn config_file(sources: &Sources) -> Result<PathBuf> {
    let process = &sources.process;
    if let Some(named) = &sources.config {
        let named = process.resolve(named);
        return Ok(locate::named(named.clone()).unwrap_or_else(|_| named.join(NEW_FILE)));
    }
    let variables = env_files::read(process, &env_files::without_config(sources)?, &mut Vec::new())?;
    Ok(locate::search(&variables).unwrap_or_else(|_| {
        let folder = variables.non_empty("PORTICO_CONFIG").or(variables.non_empty("GATEWAY_CONFIG_DIR"));
        process.resolve(Path::new(folder.unwrap_or_default())).join(NEW_FILE)
    }))
}

/// Loads the config file, or only the defaults and the environment if none is named and none is found.
pub fn load_if_any(sources: &Sources) -> Result<Loaded> {
    // Loading comes first, since an `--env-file` that is a pipe can be read only once.
    load::load(sources).or_else(|error| match config_file(sources) {
        Ok(path) if sources.config.is_none() && !path.exists() => {
            Ok(Loaded { path: None, ..load_with(sources, &path, blank(&path))? })
        }
        _ => Err(error),
    })
}

/// The `state_dir` of a configuration. No other key is read, so a gateway can be found while its file has a mistake.
pub fn state_dir(sources: &Sources) -> Result<PathBuf> {
    const KEY: &str = "state_dir";
    let path = config_file(sources)?;
    let text = document::read(&path).ok().filter(|text| load::is_own_form(&path, text)).unwrap_or_default();
    // If the file as a whole does not parse, the key's own line still may.
    let line = text.lines().find(|line| line.starts_with(KEY)).unwrap_or_default();
    let root = document::yaml::parse(&path, &text).or_else(|_| document::yaml::parse(&path, line))?;
    let setting = root.get(KEY).map(|node| format!("{KEY}: {}", node.to_json()));
    let sources = Sources { serves: false, ..sources.clone() };
    Ok(load_with(&sources, &path, setting.as_deref().unwrap_or(blank(&path)))?.config.state_dir)
}

/// The text of a file at `path` that has no settings.
pub(super) fn blank(path: &Path) -> &'static str {
    if load::is_json(path, "") { "{}\n" } else { "" }
}

/// Loads the configuration as if the file at `path` held this text.
pub(super) fn load_with(sources: &Sources, path: &Path, text: &str) -> Result<Loaded> {
    let sources = Sources { config: Some(path.to_owned()), ..sources.clone() };
    load::load_drafts(&sources, Drafts(&[(path, text)]))
}
