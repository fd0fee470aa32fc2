//! How quickly a gateway starts, and how much memory it holds while nothing happens.

use std::{fs::File, path::Path, time::Duration};

use anyhow::Result;
use rustix::fs::{Advice, fadvise};

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis},
    gateway::{GatewayKind::*, Upstream},
    sleeping,
};

const ROUNDS: usize = 11;
const IDLE_DELAY: Duration = Duration::from_secs(1);
const STREAMS: usize = 10_000;
const STREAM_ROUNDS: usize = 3;

pub async fn run(bench: &mut Bench) -> Result<()> {
    start(bench).await?;
    sleeping::run(bench).await?;
    streams(bench).await
}

/// Linux may cache a file that has just been written in larger pieces than one that it has read, and then counts more
/// of a program as resident. Without this, the figure would depend on how lately the program was built.
fn drop_from_page_cache(program: &Path) -> Result<()> {
    let file = File::open(program)?;
    file.sync_all()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}

async fn start(bench: &mut Bench) -> Result<()> {
    let mut rows = Vec::new();
    for kind in bench.selected(&[Portico, Nginx, McpProxy, Mcpstead]) {
        drop_from_page_cache(&kind.program())?;
        let eras = kind.eras(Upstream::Http).iter();
        rows.extend(eras.map(|&era| (kind, era, Samples::default(), Samples::default())));
    }
    for _ in 0..ROUNDS {
        let mut resting = Vec::new();
        for (kind, era, start, memory) in &mut rows {
            let gateway = kind.start(Upstream::Http, &bench.http_upstream)?;
            let (mut client, tools) = Client::when_ready(&gateway, *era, "echo").await?;
            client.echo(&tools[0], None).await?;
            start.add(millis(gateway.started.elapsed()));
            resting.push((gateway, memory));
        }
        tokio::time::sleep(IDLE_DELAY).await;
        for (gateway, memory) in resting {
            memory.add(gateway.process.memory()? / 1e6);
        }
    }
    heading(&["Gateway", "Client", "Start to the first call's answer, ms", "Memory a second later, MB"]);
    for (kind, era, start, memory) in &rows {
        let era = era.revision();
        println!("| {} | {era} | {start} | {memory} |", kind.name());
        if kind.is_portico() {
            bench.targets.at_most(
                format!("{era}: start to the first call's answer, ms"),
                start.median(),
                20.0,
            );
            bench.targets.at_most(format!("{era}: idle memory, MB"), memory.median(), 20.0);
        }
    }
    Ok(())
}

async fn streams(bench: &mut Bench) -> Result<()> {
    heading(&["Idle streams, each with a connection", "Client", "KB each"]);
    for era in Era::BOTH {
        let mut each = Samples::default();
        for _ in 0..STREAM_ROUNDS {
            let gateway = Portico.start(Upstream::Http, &bench.http_upstream)?;
            Client::when_ready(&gateway, era, "echo").await?;
            let before = gateway.process.memory()?;
            let mut streams = Vec::new();
            for _ in 0..STREAMS {
                streams.push(Client::connect(&gateway, era).await?.listen().await?);
            }
            each.add((gateway.process.memory()? - before) / 1e3 / streams.len() as f64);
        }
        println!("| {STREAMS} | {} | {each} |", era.revision());
        bench.targets.at_most(format!("{}: an idle stream, KB", era.revision()), each.median(), 30.0);
    }
    Ok(())
}
