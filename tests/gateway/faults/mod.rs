//! The fault run: clients of every kind call upstreams of every kind, while all of them misbehave.
//!
//! `FAULT_SECONDS` says for how long, and `FAULT_SEED` chooses the calls and the faults. The same seed makes
//! the same choices, though not with the same timing.

mod clients;
mod conversation;
mod departures;
mod havoc;
mod ledger;
mod plan;
mod reloads;
mod subscriptions;
mod vitals;

use std::{collections::HashSet, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{
    departures::Departures,
    havoc::Havoc,
    ledger::Ledger,
    plan::Plan,
    subscriptions::{Topic, subscribe},
    vitals::Vitals,
};
use crate::{
    fixture::{Authority, Script, Wire, tool},
    harness::{Era, Gateway, Launch, Profile, is_running, until},
};

const CLIENTS: usize = 12;
const CALLERS: [&str; 3] = ["ada", "bob", "eve"];
/// Last comes the version of HTTP that it offers over TLS, if it has TLS.
const UPSTREAMS: [(&str, Wire, Era, Option<&str>); 8] = [
    ("old-child", Wire::Stdio, Era::Legacy, None),
    ("new-child", Wire::Stdio, Era::Modern, None),
    ("old-json", Wire::Json, Era::Legacy, None),
    ("old-events", Wire::Events, Era::Legacy, None),
    ("new-events", Wire::Events, Era::Modern, None),
    ("old-sse", Wire::Sse, Era::Legacy, None),
    ("old-h2", Wire::Events, Era::Legacy, Some("h2")),
    ("new-tls", Wire::Json, Era::Modern, Some("http/1.1")),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a setting is a whole number"))
}

#[tokio::test]
#[ignore = "it takes over a minute, so .ci/run has a step for it"]
async fn every_call_ends_once_and_nothing_is_left_behind() {
    let (seconds, seed) = (setting("FAULT_SECONDS", 60), setting("FAULT_SEED", 1));
    println!("FAULT_SECONDS={seconds} FAULT_SEED={seed}");
    let mut read = tool("read");
    read["annotations"] = json!({"readOnlyHint": true});
    let authority = Authority::new();
    let scripts = UPSTREAMS.map(|(name, wire, era, protocol)| Script {
        tls: protocol.map(|protocol| authority.acceptor("127.0.0.1", protocol)),
        tools: vec![tool("write"), read.clone()],
        ..Script::new(name, wire, &[era])
    });
    let mut havoc = Havoc::new(join_all(scripts.map(Script::start)).await);
    let mut gateway = Launch::new(havoc.calm_config()).trusting(&authority).start_logging_to("log").await;
    let (mut rng, departures, ledger) = (Rng::with_seed(seed), Departures::default(), Ledger::default());

    // The baseline is taken after a first part, since pools and buffers only come into being with use.
    let whole = Duration::from_secs(seconds);
    storm(&gateway, &mut havoc, &departures, &ledger, &mut rng, whole / 5).await;
    let baseline = Vitals::at_rest(&gateway).await;
    storm(&gateway, &mut havoc, &departures, &ledger, &mut rng, whole - whole / 5).await;
    let last = Vitals::at_rest(&gateway).await;
    println!("{:?}\n{:?}\nbaseline {baseline:?}\nat last  {last:?}", havoc.done, departures.left.borrow());

    let children = vitals::children(&gateway);
    let journal = gateway.final_calls().await;
    havoc.collect_runs(&ledger);
    havoc.reloads.close(&gateway, &ledger);
    let mut breaches = ledger.breaches(&journal);
    breaches.extend(last.excess_over(&baseline));
    breaches.extend(havoc.omissions().chain(departures.omissions()));
    breaches.extend(
        children
            .into_iter()
            .filter(|pid| is_running(*pid))
            .map(|pid| format!("child {pid} outlived the gateway")),
    );
    let log = std::fs::read_to_string(gateway.launch.path("log")).unwrap();
    breaches.extend(log.lines().filter(|line| line.contains("panicked")).map(String::from));
    let (count, mut kinds) = (breaches.len(), HashSet::new());
    breaches.retain(|breach| kinds.insert(breach.split(' ').skip(1).take(3).collect::<String>()));
    assert!(count == 0, "{count} breaches, of these kinds:\n{}", breaches.join("\n"));
}

/// Calls and faults for so long, and then calm until every upstream serves again.
async fn storm(
    gateway: &Gateway,
    havoc: &mut Havoc,
    departures: &Departures,
    ledger: &Ledger,
    rng: &mut Rng,
    length: Duration,
) {
    let end = Instant::now() + length;
    let clients = join_all(
        (0..CLIENTS).map(|seat| clients::come_and_go(gateway, seat, departures, ledger, rng.fork(), end)),
    );
    let faults = async {
        while Instant::now() < end {
            sleep(Duration::from_millis(rng.u64(..400))).await;
            havoc.strike(gateway, ledger, rng).await;
            havoc.collect_runs(ledger);
        }
        havoc.relent(gateway, ledger).await;
    };
    tokio::join!(clients, faults);
    departures.clear_up(gateway, ledger).await;
    let client = gateway.caller(CALLERS[0], Profile::MODERN).await;
    let session = gateway.caller(CALLERS[0], Profile::LEGACY).await;
    for (name, ..) in UPSTREAMS {
        until(&format!("{name} to serve again"), async || clients::is_served(&client, ledger, name).await)
            .await;
        // An abandoned session keeps its subscriptions for 30 minutes, and an upstream has one for each URI.
        // With all of those taken, the gateway holds as much after one storm as after another.
        until(&format!("{name} to take a subscription"), async || {
            let plan = Plan::of(CALLERS[0], name, |_| Vec::new());
            subscribe(&session, &plan, Topic::Common, ledger).await.is_granted
        })
        .await;
    }
}
