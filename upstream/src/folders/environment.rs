//! The variables that tell a child where to keep its files.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

use portico_config::CommandTemplate;

use super::layout::OwnFolder;

pub const DATA_HOME: &str = "XDG_DATA_HOME";
pub const STATE_HOME: &str = "XDG_STATE_HOME";
pub const CACHE_HOME: &str = "XDG_CACHE_HOME";

/// A child's variables, of which those in the upstream's own `env` are never changed.
///
/// Names are compared without regard to case, as Windows and npm compare them.
pub struct Environment<'a> {
    template: &'a CommandTemplate,
    variables: &'a mut BTreeMap<OsString, OsString>,
}

impl<'a> Environment<'a> {
    pub fn new(template: &'a CommandTemplate, variables: &'a mut BTreeMap<OsString, OsString>) -> Self {
        Self { template, variables }
    }

    fn is_configured(&self, name: &str) -> bool {
        self.template.env.keys().any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn get(&self, name: &str) -> Option<PathBuf> {
        let (_, value) = self.variables.iter().find(|(other, _)| other.eq_ignore_ascii_case(name))?;
        (!value.is_empty()).then(|| value.into())
    }

    pub fn set(&mut self, name: &str, path: &Path) {
        if !self.is_configured(name) {
            self.variables.retain(|other, _| !other.eq_ignore_ascii_case(name));
            self.variables.insert(name.into(), path.into());
        }
    }

    /// Has the child use its own folders in place of the user's.
    pub fn point_at(&mut self, own: &OwnFolder, temporary: &Path) {
        // Programs differ in which of these they read first, so one in `env` stands for all three.
        let names = ["TMPDIR", "TMP", "TEMP"];
        let configured = names.iter().find(|name| self.is_configured(name)).and_then(|name| self.get(name));
        for name in names {
            self.set(name, configured.as_deref().unwrap_or(temporary));
        }
        // Playwright's server writes its snapshots to the working directory. On macOS and Windows, and in its older
        // versions, it keeps its profile beside the browsers. The documented variable for that forbids `--isolated`.
        self.set("PLAYWRIGHT_MCP_OUTPUT_DIR", &own.cache().join("playwright-output"));
        self.set("PWMCP_PROFILES_DIR_FOR_TEST", &own.data().join("playwright-profiles"));
        // Windows has AppData instead, which also holds settings and programs, and so has to stay.
        if cfg!(windows) {
            return;
        }
        self.set(STATE_HOME, &own.state());
        self.set(CACHE_HOME, &own.cache());
        if !self.keeps_images_in_data_home() {
            self.set(DATA_HOME, &own.data());
        }
    }

    /// No variable names the place of these programs' images alone. The server itself has the container's folders.
    fn keeps_images_in_data_home(&self) -> bool {
        // `docker` is often a script that runs one of the others.
        let engines = ["podman", "nerdctl", "docker"];
        self.template.program.file_name().is_some_and(|name| engines.iter().any(|engine| name == *engine))
    }
}
