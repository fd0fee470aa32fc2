//! The files that a configuration came from, which children must not read or change.

use std::path::PathBuf;

use crate::{Secrets, document::Input};

/// The files that a configuration was read from, and its TLS key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Files {
    /// The env files, the TLS key, and any other file in which a secret is written out.
    pub secret: Vec<PathBuf>,
    /// The others.
    pub plain: Vec<PathBuf>,
}

impl Files {
    /// Adds the env files that exist. A folder called `.env` is a Python virtual environment.
    pub(crate) fn add_env_files<'a>(&mut self, paths: impl IntoIterator<Item = &'a PathBuf>) {
        self.secret.extend(paths.into_iter().filter(|path| path.exists() && !path.is_dir()).cloned());
    }

    /// Adds files of settings, each according to what it holds.
    pub(crate) fn add_settings(&mut self, inputs: &[Input], secrets: &Secrets) {
        let values = secrets.values.iter().map(String::as_str);
        let values: Vec<_> = values.chain(secrets.by_name().map(|(_, value)| value)).collect();
        for (path, contents) in inputs {
            let Some(contents) = contents else { continue };
            let (text, ..) = encoding_rs::UTF_8.decode(contents);
            let holds_secret = values.iter().any(|value| is_written_in(&text, value));
            if holds_secret { &mut self.secret } else { &mut self.plain }.push(path.clone());
        }
    }
}

/// Whether a file has a value as it is, with a quoted string's escapes, or as an indented block.
fn is_written_in(text: &str, value: &str) -> bool {
    let quoted = serde_json::Value::from(value).to_string();
    let mut lines = value.lines().map(str::trim);
    lines.all(|line| text.contains(line))
        || text.contains(&quoted[1..quoted.len() - 1])
        || text.contains(&value.replace('\'', "''"))
}
