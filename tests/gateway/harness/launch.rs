//! The real binary, in a folder and an environment of its own.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    path::{Path, PathBuf},
    process::{Output, Stdio},
    sync::Arc,
};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Client, Gateway, Profile, Running, Transport, until, within};
use crate::fixture::Authority;

/// The binary under test: `PORTICO_BIN`, or the one that was built with the tests.
pub fn binary() -> PathBuf {
    let named = std::env::var_os("PORTICO_BIN").map(|path| std::path::absolute(path).unwrap());
    named.unwrap_or_else(|| env!("CARGO_BIN_EXE_portico").into())
}

/// How to start the binary. Clones share the folder, so starting one again is a restart.
#[derive(Clone)]
pub struct Launch {
    folder: Arc<TempDir>,
    /// The command that stands for the binary, if it is not started directly.
    wrapper: Vec<String>,
    arguments: Vec<String>,
    variables: BTreeMap<String, OsString>,
}

impl Launch {
    /// `portico` with these arguments, in an empty folder.
    pub fn command(arguments: &[&str]) -> Self {
        // The path has its symbolic links resolved, so that the binary prints the same path.
        let folder = TempDir::new_in(std::env::temp_dir().canonicalize().unwrap()).unwrap().into();
        let launch = Self { folder, wrapper: Vec::new(), arguments: Vec::new(), variables: BTreeMap::new() };
        let home = launch.path("");
        let state = launch.path("state");
        launch
            .args(arguments)
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", home)
            .env("PORTICO_STATE_DIR", state)
            .env("PORTICO_LISTEN_ADDR", "127.0.0.1:0")
    }

    /// `portico serve` with this as its YAML file.
    pub fn new(config: Value) -> Self {
        Self::command(&["serve", "-c", "portico.yaml"]).file("portico.yaml", format!("{config:#}"))
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.arguments.extend(arguments.iter().map(ToString::to_string));
        self
    }

    /// Another command, with this one's folder and environment.
    pub fn instead(&self, arguments: &[&str]) -> Self {
        Self { arguments: Vec::new(), ..self.clone() }.args(arguments)
    }

    /// Starts the binary through this command, which gets its arguments.
    pub fn under(self, wrapper: &[&str]) -> Self {
        Self { wrapper: wrapper.iter().map(ToString::to_string).collect(), ..self }
    }

    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    pub fn unset(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn trusting(self, authority: &Authority) -> Self {
        let path = self.path("ca.pem");
        self.file("ca.pem", authority.pem()).env("SSL_CERT_FILE", path)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn prepare_binary(&self) -> Command {
        let Some((program, arguments)) = self.wrapper.split_first() else {
            return self.prepare(Command::new(binary()));
        };
        let mut command = Command::new(program);
        command.args(arguments);
        self.prepare(command)
    }

    fn prepare(&self, mut command: Command) -> Command {
        command.args(&self.arguments).current_dir(self.folder()).env_clear().envs(&self.variables);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// Starts the binary, and leaves all three standard streams to the caller.
    pub fn process(&self) -> Child {
        self.prepare_binary().spawn().unwrap()
    }

    /// Starts another program with this folder and environment.
    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &[&str]) -> Running {
        Running::new(self.prepare(Command::new(program)).args(arguments).spawn().unwrap(), self)
    }

    /// Starts the binary with more arguments.
    pub fn portico(&self, arguments: &[&str]) -> Running {
        Running::new(self.prepare_binary().args(arguments).spawn().unwrap(), self)
    }

    /// Runs a command that ends by itself.
    pub async fn output(&self) -> Output {
        within("the command to end", self.process().wait_with_output()).await.unwrap()
    }

    /// Runs a command that must fail, and returns what it said.
    pub async fn failure(&self) -> String {
        self.ending_with(1).await
    }

    /// Runs a command that must succeed, and returns what it said.
    pub async fn success(&self) -> String {
        self.ending_with(0).await
    }

    async fn ending_with(&self, code: i32) -> String {
        let output = self.output().await;
        assert_eq!(output.status.code(), Some(code), "{output:?}");
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    }

    /// Starts the gateway and returns once it listens, when its upstreams may still be starting.
    pub async fn listening(&self) -> Gateway {
        let process = self.portico(&[]);
        let address = process.logged("listening on").await.split('/').nth(2).unwrap().to_owned();
        Gateway { process, address, launch: self.clone() }
    }

    /// Starts the gateway and returns once every upstream has started or failed to start.
    pub async fn start(&self) -> Gateway {
        self.listening().await.ready().await
    }

    /// Like [`start`](Self::start), but standard error goes to this file instead of [`Running::log`].
    #[cfg(target_os = "linux")]
    pub async fn start_logging_to(&self, name: &str) -> Gateway {
        let child = self.prepare_binary().stderr(fs::File::create(self.path(name)).unwrap()).spawn().unwrap();
        let address = || {
            let log = self.read(name);
            assert!(!log.starts_with("error"), "{log}");
            Some(log.split_once("listening on http://")?.1.split_once('/')?.0.to_owned())
        };
        until("it to listen", async || address().is_some()).await;
        let process = Running::new(child, self);
        Gateway { process, address: address().unwrap(), launch: self.clone() }.ready().await
    }

    /// A gateway that serves its standard streams.
    pub fn stdio(&self) -> Gateway {
        Gateway { process: self.portico(&["--stdio"]), address: String::new(), launch: self.clone() }
    }

    /// Starts the gateway for a client's transport, and connects that client.
    pub async fn connect(&self, profile: Profile) -> (Gateway, Client) {
        if profile.transport == Transport::Stdio {
            let mut gateway = self.stdio();
            let client = Client::over_pipes(gateway.pipes(), profile).await;
            return (gateway, client);
        }
        let gateway = self.start().await;
        let client = gateway.client(profile).await;
        (gateway, client)
    }
}
