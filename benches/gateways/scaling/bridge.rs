//! A call through the bridge to an upstream that has many tools.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{SAME, Table, upstream};
use crate::{
    client::{Client, Era},
    figures::{Samples, millis},
    gateway::{GatewayKind, Running},
    process::Process,
};

const SIZES: [usize; 3] = [10, 1000, 10_000];
const CALLS: usize = 101;

pub async fn run(table: &mut Table<'_>) -> Result<()> {
    let mut times = Vec::new();
    for tools in SIZES {
        let time = cpu_per_call(tools, true).await?;
        table.row(format!("a bridge call by route, {tools} tools: CPU ms"), time[0], None);
        table.row(format!("a bridge call of an exposed tool, {tools} tools: CPU ms"), time[1], None);
        times.push(time);
    }
    let [few, _, many] = SIZES;
    for (way, name) in ["by route", "of an exposed tool"].into_iter().enumerate() {
        let measure = format!("a bridge call {name}: CPU with {many} tools over that with {few}");
        table.row(measure, times[2][way] / times[0][way], Some(SAME));
    }
    // Any call may change the tools of such a server, so the gateway reads its list again before it answers for one.
    let [by_route, _] = cpu_per_call(many, false).await?;
    table.row(
        format!("a bridge call by route, {many} tools whose changes are not announced: CPU ms"),
        by_route,
        None,
    );
    Ok(())
}

/// The CPU time of the bridge and the gateway together, for a call by route and for a direct one.
async fn cpu_per_call(tools: usize, announces_changes: bool) -> Result<[f64; 2]> {
    let mut many = upstream::settings("many", tools, announces_changes)?;
    many["expose"] = true.into();
    let gateway = Running::portico(json!({"upstreams": [many]}))?;
    Client::when_ready(&gateway, Era::Legacy, "echo").await?;
    let mut bridge = Bridge::start(&gateway)?;
    let tool = upstream::tool_name(tools - 1);
    let arguments = json!({"text": "hello"});
    let by_route = json!({"name": "call_tool", "arguments": {"route": "/many", "tool_name": tool, "arguments": arguments}});
    let direct = json!({"name": format!("many__{tool}"), "arguments": arguments});
    let mut time = |params: &Value| {
        // The first call has the catalogs built, and the median leaves out what is left to do of the start.
        bridge.echo(params)?;
        let mut times = Samples::default();
        for _ in 0..CALLS {
            let before = [gateway.process.cpu_times()?, bridge.process.cpu_times()?];
            bridge.echo(params)?;
            let in_gateway = gateway.process.cpu_times()?.since(&before[0]);
            times.add(millis(in_gateway + bridge.process.cpu_times()?.since(&before[1])));
        }
        anyhow::Ok(times.median())
    };
    Ok([time(&by_route)?, time(&direct)?])
}

struct Bridge {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Bridge {
    fn start(gateway: &Running) -> Result<Self> {
        let mut command = Command::new(GatewayKind::Portico.program());
        command
            .arg("bridge")
            .env("GATEWAY_URL", format!("http://{}", gateway.address))
            .current_dir(gateway.folder());
        let mut process =
            Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
        let output = BufReader::new(process.0.stdout.take().context("no standard output")?);
        Ok(Self { process, output })
    }

    fn echo(&mut self, params: &Value) -> Result<()> {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
        self.process
            .0
            .stdin
            .as_mut()
            .context("no standard input")?
            .write_all(format!("{request}\n").as_bytes())?;
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        let response: Value = serde_json::from_str(&line)?;
        ensure!(response["result"]["content"][0]["text"] == "hello", "wrong response: {line:.300}");
        Ok(())
    }
}
