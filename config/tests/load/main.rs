//! Loading as the gateway does it, from files in a scratch folder and an invented process.

#![allow(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

mod access;
mod caller_dir;
mod children;
mod editing;
mod editing_at_random;
mod editing_dialects;
mod editing_secrets;
mod editing_tools;
mod environment;
mod examples;
mod files;
mod import;
mod install;
mod instancing;
mod json;
mod limits;
mod login;
mod output;
mod personal;
mod reloading;
mod remotes;
mod repeats;
mod routes;
mod rules;
mod sandbox;
mod saving;
mod search;
mod upstream_oauth;
mod yaml;

use std::{fs, path::PathBuf};

use portico_config::{Command, Config, Launch, Loaded, Process, Remote, Sources, UpstreamConfig};
use tempfile::TempDir;

/// A machine whose working directory is a scratch folder.
struct Machine {
    root: TempDir,
    sources: Sources,
}

impl Machine {
    fn new() -> Self {
        let root = TempDir::new().unwrap();
        let process = Process {
            working_dir: root.path().to_owned(),
            binary_dir: Some(root.path().join("bin")),
            home_dir: Some(root.path().join("home")),
            config_dir: Some(root.path().join("home/.config")),
            state_dir: Some(root.path().join("home/.state")),
            ..Process::default()
        };
        Self { root, sources: Sources::new(process) }
    }

    fn yaml(text: &str) -> Self {
        Self::new().file("etc/portico.yaml", text).config("etc/portico.yaml")
    }

    fn json(text: &str) -> Self {
        Self::new().file("etc/mcp.json", text).config("etc/mcp.json")
    }

    fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    fn config(mut self, path: &str) -> Self {
        self.sources.config = Some(path.into());
        self
    }

    fn var(mut self, name: &str, value: &str) -> Self {
        self.sources.process.variables.insert(name.into(), value.into());
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    #[track_caller]
    fn load(&self) -> Loaded {
        portico_config::load(&self.sources).unwrap()
    }

    #[track_caller]
    fn fails_with(&self, expected: &str) {
        let error = portico_config::load(&self.sources).unwrap_err().to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }

    #[track_caller]
    fn warns_of(&self, expected: &[&str]) {
        let warnings: Vec<_> = self.load().warnings.iter().map(ToString::to_string).collect();
        assert_eq!(warnings.len(), expected.len(), "{warnings:#?}");
        for (warning, expected) in warnings.iter().zip(expected) {
            assert!(warning.contains(expected), "{warning:?} lacks {expected:?}");
        }
    }
}

fn names(config: &Config) -> Vec<&str> {
    config.upstreams.iter().map(|upstream| upstream.name.as_str()).collect()
}

#[track_caller]
fn command(upstream: &UpstreamConfig) -> Command {
    let Launch::Command(command) = &upstream.launch else { panic!("{:?}", upstream.launch) };
    command.fill(portico_config::CallerValues::as_written())
}

#[track_caller]
fn remote(upstream: &UpstreamConfig) -> &Remote {
    let Launch::Remote(remote) = &upstream.launch else { panic!("{:?}", upstream.launch) };
    remote
}

fn child_env(upstream: &UpstreamConfig) -> Vec<String> {
    command(upstream)
        .env
        .iter()
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .collect()
}

fn headers(upstream: &UpstreamConfig) -> Vec<String> {
    remote(upstream)
        .headers
        .iter()
        .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()))
        .collect()
}
