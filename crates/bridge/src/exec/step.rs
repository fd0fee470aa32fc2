//! One command, as a tool asks for it.

use std::{collections::BTreeMap, fmt, path::Path};

use serde::Deserialize;
use tokio::process::Command;

use super::broken;
use crate::{
    access::Access,
    error::{ToolError, failed},
};

const URL: &str = "{{GATEWAY_URL}}";
const TOKEN: &str = "{{GATEWAY_TOKEN}}";

/// A step keeps its placeholders, so it is safe to show.
#[derive(Deserialize)]
pub struct Step {
    command: String,
    args: Option<Vec<String>>,
    cwd: Option<String>,
    env: Option<BTreeMap<String, String>>,
}

impl Step {
    pub fn command(&self, launch_dir: &Path, access: &Access) -> Result<Command, ToolError> {
        let folder = launch_dir.join(self.cwd.as_deref().unwrap_or_default());
        // A tool may build on the `cwd` that it was offered. Any other absolute path is meant for another machine.
        if !folder.starts_with(launch_dir) {
            return Err(broken("a step's \"cwd\" must be relative to the launch folder".into()));
        }
        let mut command = Command::new(&self.command);
        // A step gets the token only through the placeholder.
        command.env_remove("GATEWAY_TOKEN").current_dir(folder);
        for argument in self.args.iter().flatten() {
            command.arg(substitute(argument, access)?);
        }
        for (name, value) in self.env.iter().flatten() {
            command.env(name, substitute(value, access)?);
        }
        Ok(command)
    }
}

fn substitute(template: &str, access: &Access) -> Result<String, ToolError> {
    // A parsed URL has no braces in its path, so it cannot bring a placeholder with it.
    let text = template.replace(URL, access.url());
    match access.token() {
        Some(token) => Ok(text.replace(TOKEN, token)),
        None if text.contains(TOKEN) => {
            Err(failed!("A command needs {TOKEN}, and GATEWAY_TOKEN is not set."))
        }
        None => Ok(text),
    }
}

/// Words that are not plain are quoted, so that it is clear where each ends.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |text: &str| {
            let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && c != '"');
            if is_plain { text.to_owned() } else { format!("{text:?}") }
        };
        for (name, value) in self.env.iter().flatten() {
            write!(f, "{}={} ", word(name), word(value))?;
        }
        f.write_str(&word(&self.command))?;
        for argument in self.args.iter().flatten() {
            write!(f, " {}", word(argument))?;
        }
        self.cwd.iter().try_for_each(|cwd| write!(f, " (in {})", word(cwd)))
    }
}
