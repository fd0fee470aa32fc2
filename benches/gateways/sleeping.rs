//! How quickly a gateway whose servers are all asleep has its whole list.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    path::Path,
    process::{Command, Stdio},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Bench,
    client::{Client, Era},
    echo,
    figures::{Samples, heading, millis},
    gateway::{GatewayKind, Running},
    process::Process,
};

const SERVERS: usize = 8;
const ROUNDS: usize = 11;
/// The first start is given this long to save its lists.
const SAVE_DELAY: Duration = Duration::from_secs(1);

/// A gateway that has listed its tools.
struct Listed {
    took: Duration,
    tools: usize,
    process: Process,
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    let tools = SERVERS * echo::MANY_TOOLS;
    heading(&["Sleeping servers", "Tools", "Client", "Start to the whole list, ms"]);
    for transport in ["stdio", "HTTP"] {
        let folder = Arc::new(TempDir::new()?);
        write_config(folder.path())?;
        let list = async || if transport == "stdio" { over_stdio(&folder) } else { over_http(&folder).await };
        let first = list().await?;
        tokio::time::sleep(SAVE_DELAY).await;
        drop(first);

        let mut start = Samples::default();
        for _ in 0..ROUNDS {
            let listed = list().await?;
            ensure!(listed.tools == tools, "only {} of {tools} tools are listed", listed.tools);
            ensure!(!listed.process.has_children()?, "a sleeping server has been started");
            start.add(millis(listed.took));
        }
        println!("| {SERVERS} | {tools} | {transport} | {start} |");
        let measure = format!("{transport}: start to the list of {SERVERS} sleeping servers, ms");
        bench.targets.at_most(measure, start.median(), 50.0);
    }
    Ok(())
}

fn write_config(folder: &Path) -> Result<()> {
    let program = env::current_exe()?;
    let arguments = [echo::STDIO, echo::WITH_MANY_TOOLS];
    let upstream = |number| json!({"name": format!("bench{number}"), "command": program, "args": arguments, "idle_timeout": "15m"});
    let config = json!({"state_dir": "state", "upstreams": (0..SERVERS).map(upstream).collect::<Value>()});
    Ok(fs::write(folder.join("portico.yaml"), config.to_string())?)
}

fn serve(folder: &TempDir, arguments: &[&str]) -> Result<Process> {
    let mut command = Command::new(GatewayKind::Portico.program());
    command.args(["serve", "--config", "portico.yaml"]).args(arguments).current_dir(folder);
    Ok(Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?))
}

fn over_stdio(folder: &TempDir) -> Result<Listed> {
    let started = Instant::now();
    let mut process = serve(folder, &["--stdio"])?;
    let input = process.0.stdin.as_mut().context("no standard input")?;
    let mut output = BufReader::new(process.0.stdout.as_mut().context("no standard output")?).lines();
    let mut result = || loop {
        let mut message: Value = serde_json::from_str(&output.next().context("the gateway has ended")??)?;
        if message["id"].is_number() {
            return anyhow::Ok(message["result"].take());
        }
    };
    let info = json!({"name": "bench", "version": "1"});
    let params = json!({"protocolVersion": Era::Legacy.revision(), "capabilities": {}, "clientInfo": info});
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}))?;
    result()?;
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "method": "notifications/initialized"}))?;
    writeln!(input, "{}", json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}))?;
    let tools = result()?["tools"].as_array().map_or(0, Vec::len);
    Ok(Listed { took: started.elapsed(), tools, process })
}

async fn over_http(folder: &Arc<TempDir>) -> Result<Listed> {
    let address: SocketAddr = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let started = Instant::now();
    let process = serve(folder, &["--listen", &address.to_string()])?;
    let kind = GatewayKind::Portico;
    let gateway =
        Running { kind, address, path: "/mcp", token: None, started, process, folder: Arc::clone(folder) };
    let (_, tools) = Client::when_ready(&gateway, Era::Legacy, "").await?;
    Ok(Listed { took: started.elapsed(), tools: tools.len(), process: gateway.process })
}
