//! The gateways under test: installing, starting and metering them.

use std::{
    env, fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::TempDir;

use crate::{echo, load::Era};

pub enum Upstream {
    Stdio,
    Http(String),
}

impl Upstream {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http(_) => "HTTP",
        }
    }
}

#[derive(Clone, Copy)]
pub enum Contestant {
    Portico,
    McpProxy,
    Mcpstead,
}

fn peers() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("bench-peers")
}

impl Contestant {
    pub const ALL: [Self; 3] = [Self::Portico, Self::McpProxy, Self::Mcpstead];

    fn name(self) -> &'static str {
        match self {
            Self::Portico => "Portico",
            Self::McpProxy => "mcp-proxy@0.6.0",
            Self::Mcpstead => "mcpstead@0.1.13",
        }
    }

    /// The clients that it can serve with this upstream.
    pub fn eras(self, upstream: &Upstream) -> &'static [Era] {
        match (self, upstream) {
            (Self::Mcpstead, Upstream::Stdio) => &[],
            (Self::Mcpstead, _) => &[Era::Legacy],
            _ => &[Era::Legacy, Era::Modern],
        }
    }

    pub fn install(self) -> Result<()> {
        let features: &[_] = match self {
            Self::Portico => return Ok(()),
            Self::McpProxy => &["--no-default-features", "--features", "protocol-2026-07-28"],
            Self::Mcpstead => &[],
        };
        let mut install = Command::new(env!("CARGO"));
        install
            .args(["install", "--quiet", "--locked", self.name()])
            .args(features)
            .arg("--root")
            .arg(peers());
        ensure!(install.status()?.success(), "cannot install {}", self.name());
        Ok(())
    }

    pub fn start(self, upstream: &Upstream) -> Result<Running> {
        // Not every contestant can report a port that it picked itself.
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let (folder, port, echo) = (TempDir::new()?, address.port(), json!(env::current_exe()?));
        let (program, path, config) = match (self, upstream) {
            (Self::Portico, upstream) => {
                let upstream = match upstream {
                    Upstream::Stdio => json!({"name": "bench", "command": echo, "args": [echo::STDIO]}),
                    Upstream::Http(url) => json!({"name": "bench", "url": url}),
                };
                let config = format!("listen_addr: {address}\nstate_dir: state\nupstreams: [{upstream}]\n");
                (env!("CARGO_BIN_EXE_portico").into(), "/mcp", config)
            }
            (Self::McpProxy, upstream) => {
                let backend = match upstream {
                    Upstream::Stdio => {
                        format!("transport = \"stdio\"\ncommand = {echo}\nargs = [\"{}\"]", echo::STDIO)
                    }
                    Upstream::Http(url) => format!("transport = \"http\"\nurl = \"{url}\""),
                };
                let config = format!(
                    "[proxy]\nname = \"bench\"\n[proxy.listen]\nhost = \"127.0.0.1\"\nport = {port}\n\
                     [[backends]]\nname = \"bench\"\n{backend}\n"
                );
                (peers().join("bin/mcp-proxy"), "/", config)
            }
            (Self::Mcpstead, Upstream::Http(url)) => {
                let server = json!({"name": "bench", "url": url, "protocol": "streamable", "auth": "none"});
                (
                    peers().join("bin/mcpstead"),
                    "/mcp",
                    format!("host: 127.0.0.1\nport: {port}\nservers: [{server}]\n"),
                )
            }
            (Self::Mcpstead, Upstream::Stdio) => anyhow::bail!("mcpstead starts no children"),
        };
        let file =
            folder.path().join(if matches!(self, Self::McpProxy) { "config.toml" } else { "config.yaml" });
        fs::write(&file, config)?;
        let mut command = Command::new(program);
        command.args(matches!(self, Self::Portico).then_some("serve")).arg("--config").arg(file);
        let process = Process(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        Ok(Running { name: self.name(), address, path, process, _folder: folder })
    }
}

pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

pub struct Running {
    pub name: &'static str,
    pub address: SocketAddr,
    pub path: &'static str,
    process: Process,
    _folder: TempDir,
}

impl Running {
    /// User and kernel time of all its threads, and none of its children's.
    pub fn cpu_time(&self) -> Result<Duration> {
        let mut nanoseconds = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.0.id()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += figures.split(' ').next().context("empty schedstat")?.parse::<u64>()?;
        }
        Ok(Duration::from_nanos(nanoseconds))
    }
}
