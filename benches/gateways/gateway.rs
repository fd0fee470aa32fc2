//! The gateways under test: installing, configuring and starting them.

use std::{
    env, fs,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    slice,
    sync::Arc,
    time::Instant,
};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    client::Era,
    echo,
    http_upstream::{HttpUpstream, MANY_TOOLS_PATH, PORTS, SESSIONS_PATH},
    issuer,
    process::Process,
};

pub const TOKEN: &str = "portico_0123456789abcdefghijklmnopqrstuv";
pub const SECOND_TOKEN: &str = "portico_vutsrqponmlkjihgfedcba9876543210";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upstream {
    Stdio,
    /// Streamable HTTP that answers in JSON.
    Http,
    /// Streamable HTTP that answers with an event stream, as the official SDKs do by default.
    Sse,
    /// Streamable HTTP that answers in JSON over TLS.
    Tls,
}

impl Upstream {
    pub const ALL: [Self; 4] = [Self::Stdio, Self::Http, Self::Sse, Self::Tls];

    pub fn name(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http => "HTTP",
            Self::Sse => "HTTP with SSE",
            Self::Tls => "HTTPS",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GatewayKind {
    /// Portico with its defaults and a static token.
    Portico,
    PorticoWithJwt,
    /// Portico with two static tokens, so that each caller has its own child or its own session.
    PorticoTwoCallers,
    /// `PorticoTwoCallers` at a profile, with an upstream that gets each caller's own key and identity.
    PorticoOwnAccounts,
    /// Portico with a rule whose condition reads each call's argument, its caller and its tool.
    PorticoWithRule,
    /// `PorticoWithJwt` in front of an upstream that keeps sessions.
    PorticoManyCallers,
    /// Portico with 100 HTTP upstreams of 100 tools each, on one port. Each call goes to one at random.
    PorticoManyTools,
    /// Portico with those 100 upstreams on 100 ports, so that each needs connections of its own.
    PorticoManyPorts,
    /// `PorticoManyTools` in `lazy` mode, to measure its search.
    PorticoSearching,
    Nginx,
    /// nginx in front of the same 100 ports, to show what those cost any proxy.
    NginxManyPorts,
    McpProxy,
    Mcpstead,
}

pub fn target(folder: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name(folder)
}

impl GatewayKind {
    pub const PEERS: [Self; 3] = [Self::Nginx, Self::McpProxy, Self::Mcpstead];

    pub fn name(self) -> &'static str {
        match self {
            Self::Portico => "Portico",
            Self::PorticoWithJwt => "Portico, JWT",
            Self::PorticoManyTools | Self::PorticoSearching => "Portico, 10,000 tools",
            Self::PorticoTwoCallers => "Portico, two callers",
            Self::PorticoOwnAccounts => "Portico, own accounts",
            Self::PorticoWithRule => "Portico, a rule",
            Self::PorticoManyCallers => "Portico, many callers",
            Self::PorticoManyPorts => "Portico, 100 ports",
            Self::Nginx => "nginx",
            Self::NginxManyPorts => "nginx, 100 ports",
            Self::McpProxy => "mcp-proxy@0.6.0",
            Self::Mcpstead => "mcpstead@0.1.13",
        }
    }

    pub fn is_portico(self) -> bool {
        !Self::PEERS.contains(&self) && self != Self::NginxManyPorts
    }

    pub fn has_two_callers(self) -> bool {
        matches!(self, Self::PorticoTwoCallers | Self::PorticoOwnAccounts)
    }

    /// The client eras to measure. nginx cannot translate, and mcpstead has only the legacy era.
    /// SSE and TLS change only the upstream's side, so one era is enough for them.
    pub fn eras(self, upstream: Upstream) -> &'static [Era] {
        match (self, upstream) {
            (
                Self::Portico | Self::PorticoTwoCallers | Self::PorticoOwnAccounts | Self::McpProxy,
                Upstream::Stdio,
            ) => &Era::BOTH,
            (Self::Nginx | Self::NginxManyPorts | Self::Mcpstead, Upstream::Http) => &[Era::Legacy],
            (_, Upstream::Http) => &Era::BOTH,
            (
                Self::Portico | Self::Nginx | Self::McpProxy | Self::Mcpstead,
                Upstream::Sse | Upstream::Tls,
            ) => &[Era::Legacy],
            _ => &[],
        }
    }

    pub fn install(self) -> Result<()> {
        let mut install = Command::new(env!("CARGO"));
        install.args(["install", "--quiet", "--locked", self.name(), "--root"]).arg(target("bench-peers"));
        match self {
            Self::McpProxy => {
                _ = install.args(["--no-default-features", "--features", "protocol-2026-07-28"])
            }
            Self::Nginx => {
                install = Command::new("bash");
                install.args(["-euc", "source tests/interop/provision.sh; fetch() { from_debian nginx; }; provision nginx fetch"]).current_dir(env!("CARGO_MANIFEST_DIR"));
            }
            _ => {}
        }
        ensure!(install.status()?.success(), "cannot install {}", self.name());
        Ok(())
    }

    pub fn program(self) -> PathBuf {
        match self {
            Self::Nginx | Self::NginxManyPorts => target("interop/nginx/usr/sbin/nginx"),
            Self::McpProxy => target("bench-peers/bin/mcp-proxy"),
            Self::Mcpstead => target("bench-peers/bin/mcpstead"),
            _ => env::var_os("PORTICO_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_portico").into()).into(),
        }
    }

    pub fn start(self, upstream: Upstream, http_upstream: &HttpUpstream) -> Result<Running> {
        self.start_with(upstream, http_upstream, Command::new)
    }

    /// Starts the gateway with the command that `launch` makes from the path of its program.
    pub fn start_with(
        self,
        upstream: Upstream,
        http_upstream: &HttpUpstream,
        launch: impl FnOnce(PathBuf) -> Command,
    ) -> Result<Running> {
        // Not every gateway can report a port that it picked itself.
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let folder = TempDir::new()?;
        let port = address.port();
        let echo = json!(env::current_exe()?);
        let (scheme, origin) = http_upstream.origin(upstream);
        let url = format!("{scheme}://{origin}/mcp");
        let (arguments, config): (&[_], _) = match self {
            Self::Nginx | Self::NginxManyPorts => (
                &["-p", ".", "-e", "stderr", "-c", "nginx.conf"],
                nginx(
                    address,
                    scheme,
                    if self == Self::Nginx { slice::from_ref(&origin) } else { &http_upstream.addresses },
                ),
            ),
            Self::McpProxy => {
                let backend = match upstream {
                    Upstream::Stdio => {
                        format!("transport = \"stdio\"\ncommand = {echo}\nargs = [\"{}\"]", echo::STDIO)
                    }
                    _ => format!("transport = \"http\"\nurl = \"{url}\""),
                };
                let config = format!(
                    "[proxy]\nname = \"bench\"\n[proxy.listen]\nhost = \"127.0.0.1\"\nport = {port}\n[[backends]]\nname = \"bench\"\n{backend}\n"
                );
                (&["--config", "config.toml"], config)
            }
            Self::Mcpstead => {
                let server = json!({"name": "bench", "url": url, "protocol": "streamable", "auth": "none"});
                (
                    &["--config", "config.yaml"],
                    format!("host: 127.0.0.1\nport: {port}\nservers: [{server}]\n"),
                )
            }
            _ => (
                &["serve", "--config", "portico.yaml"],
                self.portico(address, upstream, http_upstream, &echo, &url).to_string(),
            ),
        };
        fs::write(folder.path().join(arguments[arguments.len() - 1]), config)?;
        let token = match self {
            Self::PorticoWithJwt | Self::PorticoManyCallers => {
                Some(issuer::token(&http_upstream.url(""), "bench")?)
            }
            _ => self.is_portico().then(|| TOKEN.to_owned()),
        };
        let path = match self {
            Self::McpProxy => "/",
            Self::PorticoOwnAccounts => "/mcp/team",
            _ => "/mcp",
        };
        let started = Instant::now();
        let process = launch(self.program())
            .args(arguments)
            .envs((upstream == Upstream::Tls).then(|| ("SSL_CERT_FILE", http_upstream.certificate())))
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Running {
            kind: self,
            address,
            path,
            token,
            started,
            process: Process(process),
            folder: Arc::new(folder),
        })
    }

    fn portico(
        self,
        address: SocketAddr,
        upstream: Upstream,
        http_upstream: &HttpUpstream,
        echo: &Value,
        url: &str,
    ) -> Value {
        let upstreams = match (self, upstream) {
            (Self::PorticoManyTools | Self::PorticoSearching, _) => {
                many_tools_upstreams(&[http_upstream.addresses[0]; PORTS])
            }
            (Self::PorticoManyPorts, _) => many_tools_upstreams(&http_upstream.addresses),
            (_, Upstream::Stdio) => json!([{"name": "bench", "command": echo, "args": [echo::STDIO]}]),
            (Self::PorticoTwoCallers | Self::PorticoOwnAccounts | Self::PorticoManyCallers, _) => {
                json!([{"name": "bench", "url": http_upstream.url(SESSIONS_PATH)}])
            }
            _ => json!([{"name": "bench", "url": url, "relay_url": http_upstream.url("/")}]),
        };
        let mut config = json!({"listen_addr": address, "state_dir": "state", "upstreams": upstreams});
        if self == Self::PorticoTwoCallers {
            config["clients"] = json!([{"name": "second", "token": SECOND_TOKEN}]);
        }
        if self == Self::PorticoOwnAccounts {
            add_own_accounts(&mut config, upstream);
        } else {
            config["auth_token"] = TOKEN.into();
        }
        if matches!(self, Self::PorticoWithJwt | Self::PorticoManyCallers) {
            config["public_url"] = issuer::RESOURCE.into();
            config["oauth"] =
                json!({"issuer": http_upstream.url(""), "jwks_uri": http_upstream.url("/keys")});
        }
        if self == Self::PorticoWithRule {
            let when = r#"tool.name == "echo" && caller.name != "root" && args.text.contains("password")"#;
            config["rules"] = json!([{"name": "passwords", "when": when, "action": "deny"}]);
        }
        if self == Self::PorticoSearching {
            config["catalog_mode"] = "lazy".into();
        }
        config
    }
}

fn add_own_accounts(config: &mut Value, upstream: Upstream) {
    let client = |name: &str, token: &str| json!({"name": name, "token": token, "secrets": {"key": format!("{name}-key-4f9c2e7a1b8d6035")}});
    config["public_url"] = issuer::RESOURCE.into();
    config["clients"] = json!([client("first", TOKEN), client("second", SECOND_TOKEN)]);
    config["profiles"] = json!([{"name": "team", "allow": ["bench"]}]);
    let settings = &mut config["upstreams"][0];
    settings["caller_secrets"] = json!({"key": "Your key"});
    if upstream == Upstream::Stdio {
        settings["env"] = json!({"API_KEY": "${caller.secrets.key}", "CALLER": "${caller.name}"});
    } else {
        settings["headers"] = json!({"X-Api-Key": "${caller.secrets.key}", "X-Identity": "${caller.jwt}"});
    }
}

fn many_tools_upstreams(addresses: &[SocketAddr]) -> Value {
    let upstream = |(number, address)| json!({"name": format!("bench{number}"), "url": format!("http://{address}{MANY_TOOLS_PATH}")});
    addresses.iter().enumerate().map(upstream).collect()
}

/// nginx at its cheapest: one process, no log, and connections that are never retired.
fn nginx(address: SocketAddr, scheme: &str, upstreams: &[SocketAddr]) -> String {
    let servers: String = upstreams.iter().map(|upstream| format!("server {upstream};")).collect();
    let choice = if upstreams.len() > 1 { "random;" } else { "" };
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    format!(
        "daemon off; master_process off; pid nginx.pid; events {{ worker_connections 1024; }}
         http {{
             access_log off; keepalive_requests 100000000; keepalive_timeout 600; {folders}
             upstream site {{ {choice} {servers} keepalive 512; keepalive_requests 100000000; }}
             server {{
                 listen {address};
                 location / {{
                     proxy_pass {scheme}://site; proxy_http_version 1.1; proxy_set_header Connection '';
                     proxy_buffering off; proxy_buffer_size 64k; proxy_buffers 4 64k; proxy_ssl_protocols TLSv1.3;
                 }}
             }}
         }}"
    )
}

pub struct Running {
    pub kind: GatewayKind,
    pub address: SocketAddr,
    pub path: &'static str,
    pub token: Option<String>,
    pub started: Instant,
    pub process: Process,
    pub folder: Arc<TempDir>,
}

impl Running {
    /// Starts Portico in an empty folder, with these settings. It shows only its warnings and errors.
    pub fn portico(config: Value) -> Result<Self> {
        let folder = TempDir::new()?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let token = config["auth_token"].as_str().map(str::to_owned);
        write_config(folder.path(), address, config)?;
        let kind = GatewayKind::Portico;
        let started = Instant::now();
        let process = Process(Command::new(kind.program()).arg("serve").current_dir(&folder).spawn()?);
        Ok(Self { kind, address, path: "/mcp", token, started, process, folder: Arc::new(folder) })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Replaces the settings that were given to [`Self::portico`], for the next reload.
    pub fn write_config(&self, config: Value) -> Result<()> {
        write_config(self.folder(), self.address, config)
    }

    /// Has Portico read its settings again, and waits until they apply.
    pub async fn reload(&self) -> Result<()> {
        let mut command = tokio::process::Command::new(self.kind.program());
        let output = command.arg("reload").current_dir(self.folder()).output().await?;
        ensure!(output.status.success(), "the reload failed: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    }
}

fn write_config(folder: &Path, address: SocketAddr, mut config: Value) -> Result<()> {
    config["listen_addr"] = json!(address);
    config["state_dir"] = "state".into();
    if config["log_level"].is_null() {
        config["log_level"] = "warn".into();
    }
    Ok(fs::write(folder.join("portico.yaml"), config.to_string())?)
}
