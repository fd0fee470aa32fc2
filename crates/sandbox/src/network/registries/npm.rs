//! The registries that npm uses: one for each scope that has its own, and one for all other packages.

use std::path::{Path, PathBuf};

use super::settings::{Registry, Settings, resolve};

const DEFAULT: &str = "https://registry.npmjs.org/";
const VARIABLE_PREFIX: &str = "npm_config_";
/// Where the global file is for the usual ways of installing Node.js.
const GLOBAL_FILES: [&str; 3] = ["/usr/local/etc/npmrc", "/usr/etc/npmrc", "/etc/npmrc"];

pub fn registries(settings: &Settings<'_>) -> Vec<Registry> {
    let options =
        settings.options.iter().filter_map(|(name, url)| registry(name.strip_prefix("--")?, url, None));
    let variables = settings.variables().filter_map(|(name, url)| {
        registry(name.to_ascii_lowercase().strip_prefix(VARIABLE_PREFIX)?, url, None)
    });
    let files = files(settings).into_iter().flat_map(|path| settings.in_file(&path, parse_npmrc));
    resolve(options.chain(variables).chain(files).chain(registry("registry", DEFAULT, None)), |_| false)
}

fn registry(key: &str, url: &str, file: Option<&Path>) -> Option<Registry> {
    let is_registry = key == "registry" || key.starts_with('@') && key.ends_with(":registry");
    Registry::new(&format!("{VARIABLE_PREFIX}{key}"), url, file).filter(|_| is_registry)
}

/// The project's file, the user's and the global one.
fn files(settings: &Settings<'_>) -> Vec<PathBuf> {
    let project = settings.command.cwd.clone().or_else(|| std::env::current_dir().ok());
    let in_home = || Some(settings.path("HOME")?.join(".npmrc"));
    let user = settings.path("npm_config_userconfig").or_else(in_home);
    let global = match settings.path("npm_config_globalconfig") {
        Some(file) => vec![file],
        None => GLOBAL_FILES.map(PathBuf::from).into(),
    };
    project.map(|folder| folder.join(".npmrc")).into_iter().chain(user).chain(global).collect()
}

fn parse_npmrc(text: &str, file: &Path) -> Vec<Registry> {
    let setting = |line: &str| {
        let (key, value) = line.split([';', '#']).next()?.split_once('=')?;
        registry(key.trim(), value.trim().trim_matches(['"', '\'']), Some(file))
    };
    // Within one file, the last line for a key counts.
    text.trim_start_matches('\u{feff}').lines().rev().filter_map(setting).collect()
}
