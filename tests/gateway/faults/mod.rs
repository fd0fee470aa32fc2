//! The fault run: clients of every kind call upstreams of every kind, while all of them misbehave.
//!
//! `FAULT_SECONDS` says for how long, and `FAULT_SEED` chooses the calls and the faults. The same seed makes
//! the same choices, though not with the same timing.

mod call_log;
mod clients;
mod conversation;
mod credentials;
mod disconnects;
mod injector;
mod plan;
mod reloads;
mod subscriptions;
mod usage;

use std::{collections::HashSet, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::{
    call_log::CallLog,
    credentials::Credentials,
    disconnects::Disconnects,
    injector::FaultInjector,
    plan::Plan,
    subscriptions::{Topic, subscribe},
    usage::ResourceUsage,
};
use crate::{
    fixture::{Authority, Script, ServerTransport, tool},
    harness::{Era, Gateway, Launch, Profile, is_running, until},
    upstream_oauth::rig::Rig,
};

const CLIENTS: usize = 12;
const CALLERS: [&str; 3] = ["ada", "bob", "eve"];
/// Two faults in a row can expire a token and its successor, and the gateway then refuses the call. A modern client
/// with URL elicitation would wait for a person at that point, and nobody is here to connect again.
const MODERN: Profile = Profile {
    capabilities: r#"{"elicitation":{"form":{}},"sampling":{},"roots":{"listChanged":true}}"#,
    ..Profile::MODERN
};
/// The one upstream that callers share by its settings.
const SHARED_CHILD: &str = "shared-child";
/// The upstreams that have one key for all callers. The rest get each caller's own credentials.
const SHARED_KEY: [&str; 2] = [SHARED_CHILD, "shared-link"];
/// The upstream at whose issuer each caller signs in. It is the last of [`UPSTREAMS`].
const OAUTH: &str = "old-oauth";
/// Each upstream's name, transport and era, and the HTTP version that it offers if it has TLS.
const UPSTREAMS: [(&str, ServerTransport, Era, Option<&str>); 11] = [
    (SHARED_CHILD, ServerTransport::Stdio, Era::Legacy, None),
    ("shared-link", ServerTransport::Events, Era::Modern, None),
    ("old-child", ServerTransport::Stdio, Era::Legacy, None),
    ("new-child", ServerTransport::Stdio, Era::Modern, None),
    ("old-json", ServerTransport::Json, Era::Legacy, None),
    ("old-events", ServerTransport::Events, Era::Legacy, None),
    ("new-events", ServerTransport::Events, Era::Modern, None),
    ("old-sse", ServerTransport::Sse, Era::Legacy, None),
    ("old-h2", ServerTransport::Events, Era::Legacy, Some("h2")),
    ("new-tls", ServerTransport::Json, Era::Modern, Some("http/1.1")),
    (OAUTH, ServerTransport::Events, Era::Legacy, None),
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a setting is a whole number"))
}

#[tokio::test]
#[ignore = "it takes over a minute, so .ci/run has a step for it"]
async fn every_call_ends_once_and_nothing_is_left_behind() {
    let seconds = setting("FAULT_SECONDS", 60);
    let seed = setting("FAULT_SEED", 1);
    println!("FAULT_SECONDS={seconds} FAULT_SEED={seed}");
    let mut read = tool("read");
    read["annotations"] = json!({"readOnlyHint": true});
    let authority = Authority::new();
    let [scripts @ .., oauth_script] = UPSTREAMS.map(|(name, server_transport, era, protocol)| Script {
        tls: protocol.map(|protocol| authority.acceptor("127.0.0.1", protocol)),
        tools: vec![tool("write"), read.clone()],
        ..Script::new(name, server_transport, &[era])
    });
    let mut fixtures = join_all(scripts.map(Script::start)).await;
    let rig = Rig::with(oauth_script, json!({})).await;
    fixtures.push(rig.upstream);
    let mut injector = FaultInjector::new(fixtures, Credentials::new(rig.issuer));
    // The allocator would keep freed pages for a while, and the resident set would vary with how many there are.
    let launch = Launch::new(injector.base_config()).env("MIMALLOC_PURGE_DELAY", "0");
    let mut gateway = launch.trusting(&authority).start_logging_to("log").await;
    credentials::connect_accounts(&gateway).await;
    let mut rng = Rng::with_seed(seed);
    let disconnects = Disconnects::default();
    let call_log = CallLog::default();

    // The baseline is taken after a first phase, since pools and buffers are only allocated on use.
    let whole = Duration::from_secs(seconds);
    run_phase(&gateway, &mut injector, &disconnects, &call_log, &mut rng, whole / 5).await;
    let baseline = ResourceUsage::at_rest(&gateway, disconnects.lasting_subscriptions.get()).await;
    run_phase(&gateway, &mut injector, &disconnects, &call_log, &mut rng, whole - whole / 5).await;
    let last = ResourceUsage::at_rest(&gateway, disconnects.lasting_subscriptions.get()).await;
    println!(
        "{:?}\ncredentials checked {:?}\n{:?}\nbaseline {baseline:?}\nat last  {last:?}",
        injector.injected,
        injector.credentials.checked,
        disconnects.left.borrow()
    );

    let children = usage::children(&gateway);
    let journal = gateway.final_calls().await;
    injector.collect_runs(&call_log);
    injector.reloads.close(&gateway, &call_log);
    let mut violations = call_log.violations(&journal);
    violations.extend(last.excess_over(&baseline));
    violations.extend(injector.missing_cases().chain(disconnects.missing_cases()));
    violations.extend(injector.credentials.missing_cases());
    violations.extend(
        children
            .into_iter()
            .filter(|pid| is_running(*pid))
            .map(|pid| format!("child {pid} outlived the gateway")),
    );
    let log = std::fs::read_to_string(gateway.launch.path("log")).unwrap();
    violations.extend(log.lines().filter(|line| line.contains("panicked")).map(String::from));
    let count = violations.len();
    let mut kinds = HashSet::new();
    violations.retain(|violation| kinds.insert(violation.split(' ').skip(1).take(3).collect::<String>()));
    assert!(count == 0, "{count} breaches, of these kinds:\n{}", violations.join("\n"));
}

/// Runs calls and faults for `length`, then stops the faults and waits until every upstream serves again.
async fn run_phase(
    gateway: &Gateway,
    injector: &mut FaultInjector,
    disconnects: &Disconnects,
    call_log: &CallLog,
    rng: &mut Rng,
    length: Duration,
) {
    let end = Instant::now() + length;
    let clients = join_all(
        (0..CLIENTS)
            .map(|index| clients::run_clients(gateway, index, disconnects, call_log, rng.fork(), end)),
    );
    let faults = async {
        while Instant::now() < end {
            sleep(Duration::from_millis(rng.u64(..400))).await;
            injector.inject_fault(gateway, call_log, rng).await;
            injector.collect_runs(call_log);
        }
        injector.stop_faults(gateway, call_log).await;
    };
    tokio::join!(clients, faults);
    disconnects.finish_parked_calls(gateway, call_log).await;
    join_all(CALLERS.map(|caller| use_every_upstream(gateway, caller, disconnects, call_log))).await;
}

/// Leaves each of a caller's instances up, and in the same state after every phase.
async fn use_every_upstream(
    gateway: &Gateway,
    caller: &'static str,
    disconnects: &Disconnects,
    call_log: &CallLog,
) {
    let client = gateway.caller(caller, MODERN).await;
    let session = gateway.caller(caller, Profile::LEGACY).await;
    for (name, ..) in UPSTREAMS {
        until(&format!("{name} to serve again"), async || {
            clients::is_served(&client, caller, call_log, name).await
        })
        .await;
        // An abandoned session keeps its subscriptions for 30 minutes, and an instance has one for each URI.
        // Subscribing to all of those URIs makes the gateway hold the same amount after each phase.
        until(&format!("{name} to take a subscription"), async || {
            let plan = Plan::of(caller, name, |_| Vec::new());
            subscribe(&session, &plan, Topic::Common, call_log).await.is_granted
        })
        .await;
        disconnects.lasting_subscriptions.update(|count| count + 1);
    }
}
