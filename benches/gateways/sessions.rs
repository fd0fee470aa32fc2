//! What each caller's own session at a remote upstream costs.

use std::time::Duration;

use anyhow::Result;

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis, percentile},
    gateway::{GatewayKind, Upstream},
    issuer,
};

const CALLERS: usize = 10_000;
const ROUNDS: usize = 3;
/// Long enough for the last sessions to fall idle.
const IDLE_DELAY: Duration = Duration::from_secs(1);

pub async fn run(bench: &mut Bench) -> Result<()> {
    heading(&["Callers", "Upstream", "KB each", "p50 of a caller's first call, µs"]);
    for (kind, upstream) in
        [(GatewayKind::PorticoWithJwt, "no sessions"), (GatewayKind::PorticoManyCallers, "a session each")]
    {
        let mut memory = Samples::default();
        let mut first_call = Samples::default();
        for _ in 0..ROUNDS {
            let gateway = kind.start(Upstream::Http, &bench.http_upstream)?;
            // A modern client has no session at the gateway, which would be counted too.
            let (mut client, tools) = Client::when_ready(&gateway, Era::Modern, "echo").await?;
            let before = gateway.process.memory()?;
            let mut latencies = Vec::new();
            for caller in 0..CALLERS {
                client.sign_in(&issuer::token(&bench.http_upstream.url(""), &caller.to_string())?)?;
                latencies.push(client.echo(&tools[0], None).await?);
            }
            tokio::time::sleep(IDLE_DELAY).await;
            memory.add((gateway.process.memory()? - before) / 1e3 / CALLERS as f64);
            first_call.add(1e3 * millis(percentile(&mut latencies, 50)));
        }
        println!("| {CALLERS} | {upstream} | {memory} | {first_call:.0} |");
        bench.targets.at_most(format!("a caller, {upstream}, KB"), memory.median(), 30.0);
    }
    Ok(())
}
