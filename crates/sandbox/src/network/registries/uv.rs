//! The package indexes that uv uses: a default one, and any number that it tries before that.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use super::settings::{Registry, Settings, resolve};

const PYPI: &str = "https://pypi.org/simple";
const PYPI_FILES: &str = "https://files.pythonhosted.org";
const DEFAULT_INDEX: &str = "UV_DEFAULT_INDEX";
const FURTHER_INDEXES: &str = "UV_INDEX";
/// Each option and variable that names an index, with the kind of index.
const SETTINGS: [(&str, &str); 9] = [
    ("--default-index", DEFAULT_INDEX),
    ("--index-url", DEFAULT_INDEX),
    ("-i", DEFAULT_INDEX),
    ("--index", FURTHER_INDEXES),
    ("--extra-index-url", FURTHER_INDEXES),
    ("UV_DEFAULT_INDEX", DEFAULT_INDEX),
    ("UV_INDEX_URL", DEFAULT_INDEX),
    ("UV_INDEX", FURTHER_INDEXES),
    ("UV_EXTRA_INDEX_URL", FURTHER_INDEXES),
];

/// The part of `uv.toml` that is about indexes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct UvToml {
    index: Vec<Index>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Index {
    url: String,
    default: bool,
    /// Such an index is used only for the packages that a project assigns to it.
    explicit: bool,
}

pub fn registries(settings: &Settings<'_>) -> Vec<Registry> {
    let given = settings.options.iter().copied().chain(settings.variables()).flat_map(named_by);
    let files = files(settings).into_iter().flat_map(|path| settings.in_file(&path, parse_uv_toml));
    let default = Registry::new(DEFAULT_INDEX, PYPI, None);
    resolve(given.chain(files).chain(default), |variable| variable == FURTHER_INDEXES)
}

/// The other host on which an index keeps its files, if it is known to have one.
pub fn file_host(index: &Url) -> Option<Url> {
    Url::parse(PYPI_FILES).ok().filter(|_| index.host_str() == Some("pypi.org"))
}

fn named_by((name, value): (&str, &str)) -> Vec<Registry> {
    let Some((_, variable)) = SETTINGS.iter().find(|(known, _)| *known == name) else { return Vec::new() };
    let index = |word: &str| {
        // An index may have a name, as in `internal=https://...`.
        let url = word.split_once('=').filter(|(name, _)| !name.contains(':')).map_or(word, |(_, url)| url);
        Registry::new(variable, url, None)
    };
    value.split_whitespace().filter_map(index).collect()
}

/// The user's file and the system's. To run a tool, uv reads none of a project's.
fn files(settings: &Settings<'_>) -> Vec<PathBuf> {
    if let Some(file) = settings.path("UV_CONFIG_FILE") {
        return vec![file];
    }
    let user = settings.path("XDG_CONFIG_HOME").or_else(|| Some(settings.path("HOME")?.join(".config")));
    let system = std::env::split_paths(settings.variable("XDG_CONFIG_DIRS").unwrap_or("/etc/xdg"));
    user.into_iter().chain(system).chain(["/etc".into()]).map(|folder| folder.join("uv/uv.toml")).collect()
}

fn parse_uv_toml(text: &str, file: &Path) -> Vec<Registry> {
    let UvToml { index, index_url, extra_index_url } = toml::from_str(text).unwrap_or_default();
    let kind = |index: &Index| if index.default { DEFAULT_INDEX } else { FURTHER_INDEXES };
    let tables = index.iter().filter(|index| !index.explicit).map(|index| (kind(index), &index.url));
    let older = index_url.iter().map(|url| (DEFAULT_INDEX, url));
    let all = tables.chain(older).chain(extra_index_url.iter().map(|url| (FURTHER_INDEXES, url)));
    all.filter_map(|(variable, url)| Registry::new(variable, url, Some(file))).collect()
}
