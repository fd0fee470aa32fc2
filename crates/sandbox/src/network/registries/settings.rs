//! The places where an installer's settings are: its options, its variables and its files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use portico_config::Command;
use url::Url;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// The usual options of npx and uvx that take no value. The word after any other is taken for its value.
const SWITCHES: [&str; 12] = [
    "-y",
    "--yes",
    "-q",
    "--quiet",
    "--silent",
    "--prefer-online",
    "--prefer-offline",
    "--isolated",
    "--no-cache",
    "--refresh",
    "--native-tls",
    "--system-certs",
];

/// One registry that a setting names.
pub struct Registry {
    /// The variable that has the same effect as the setting.
    pub variable: String,
    pub url: Url,
    /// The file that has the setting, if it is in one.
    pub file: Option<PathBuf>,
}

impl Registry {
    /// Gives `None` for anything but an HTTP URL, such as a folder.
    pub fn new(variable: &str, url: &str, file: Option<&Path>) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        Some(Self { variable: variable.into(), url, file: file.map(PathBuf::from) })
    }
}

/// Leaves one registry for each variable, but all for those that `is_list`. The first of several counts.
pub fn resolve(all: impl Iterator<Item = Registry>, is_list: impl Fn(&str) -> bool) -> Vec<Registry> {
    let mut kept = Vec::<Registry>::new();
    for registry in all {
        if is_list(&registry.variable) || kept.iter().all(|other| other.variable != registry.variable) {
            kept.push(registry);
        }
    }
    kept
}

pub struct Settings<'a> {
    pub command: &'a Command,
    /// The installer's own options, each with its value. They end where the server is named.
    pub options: Vec<(&'a str, &'a str)>,
    writable: &'a [PathBuf],
}

impl<'a> Settings<'a> {
    pub fn new(command: &'a Command, arguments: &[&'a str], writable: &'a [PathBuf]) -> Self {
        let is_option = |word: &&str| word.starts_with('-') && *word != "--";
        let mut words = arguments.iter().copied().peekable();
        let mut options = Vec::new();
        while let Some(option) = words.next_if(is_option) {
            let takes_next = |word: &&str| !SWITCHES.contains(&option) && !word.starts_with('-');
            options.extend(option.split_once('=').or_else(|| Some((option, words.next_if(takes_next)?))));
        }
        Self { command, options, writable }
    }

    /// Every variable that has a value.
    pub fn variables(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let texts = self.command.env.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
        texts.filter(|(_, value)| !value.is_empty())
    }

    /// npm ignores the case of its variables' names.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.variables().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The path in a variable.
    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.variable(name).map(PathBuf::from)
    }

    /// What `parse` finds in a file. It finds nothing in one that cannot be read, or that the child could write.
    pub fn in_file(&self, path: &Path, parse: impl Fn(&str, &Path) -> Vec<Registry>) -> Vec<Registry> {
        self.read(path).map(|text| parse(&text, path)).unwrap_or_default()
    }

    fn read(&self, path: &Path) -> Option<String> {
        // A child that can write a folder on the way can also put a link there.
        let steps = path.ancestors().filter_map(|step| step.canonicalize().ok());
        let writable: Vec<_> = self.writable.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let is_trusted =
            steps.into_iter().all(|step| !writable.iter().any(|folder| step.starts_with(folder)));
        let file = (is_trusted && path.is_file()).then(|| File::open(path).ok())??;
        std::io::read_to_string(file.take(MAX_FILE_BYTES)).ok()
    }
}
