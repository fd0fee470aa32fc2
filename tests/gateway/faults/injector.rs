//! Injects faults into the upstreams and the configuration.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    CALLERS, SHARED_CHILD, UPSTREAMS,
    call_log::CallLog,
    credentials::{self, Credentials},
    reloads::Reloads,
    usage::children,
};
use crate::{
    fixture::{Fixture, ServerTransport},
    harness::{Gateway, merged},
    sign_in::flow::BASE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    KillChild,
    StopChild,
    DropConnections,
    Reload,
    BrokenReload,
    ExpireTokens,
}

const FAULTS: [FaultKind; 6] = [
    FaultKind::KillChild,
    FaultKind::StopChild,
    FaultKind::DropConnections,
    FaultKind::Reload,
    FaultKind::BrokenReload,
    FaultKind::ExpireTokens,
];

pub struct FaultInjector {
    fixtures: Vec<Fixture>,
    /// The children that were sent SIGSTOP, each with the time when it is to be resumed.
    stopped: Vec<(i32, Instant)>,
    pub reloads: Reloads,
    pub credentials: Credentials,
    pub injected: BTreeMap<FaultKind, u32>,
}

/// Signals a process only while it is the gateway's child, since its id may have been reused.
fn signal(gateway: &Gateway, pid: i32, signal: Signal) {
    if children(gateway).contains(&pid) {
        _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
    }
}

fn base_config(fixtures: &[Fixture]) -> Value {
    let upstream = |fixture: &Fixture| {
        let is_shared = fixture.script.lock().name == SHARED_CHILD;
        credentials::added_to(fixture.with(json!({"instance": if is_shared { "shared" } else { "auto" }})))
    };
    json!({
        "public_url": BASE,
        "clients": CALLERS.map(|name| credentials::client(name, 0)),
        "call_timeout": "1500ms",
        "startup_timeout": "5s",
        "restart": {"initial_backoff": "20ms", "max_backoff": "200ms", "max_attempts": 0},
        "retry": {"base_delay": "20ms"},
        "log_max_bytes": "1GiB",
        "upstreams": fixtures.iter().map(upstream).collect::<Vec<_>>(),
    })
}

impl FaultInjector {
    pub fn new(fixtures: Vec<Fixture>, credentials: Credentials) -> Self {
        let reloads = Reloads::new(base_config(&fixtures));
        Self { fixtures, stopped: Vec::new(), reloads, credentials, injected: BTreeMap::new() }
    }

    pub fn base_config(&self) -> Value {
        base_config(&self.fixtures)
    }

    /// Relaunches one upstream, limits another, adds one that nobody calls, and may change a caller's key.
    fn altered_config(&self, rng: &mut Rng) -> Value {
        let mut config = self.base_config();
        if rng.u32(..4) == 0 {
            let caller = rng.usize(..CALLERS.len());
            config["clients"][caller] = credentials::client(CALLERS[caller], rng.u16(..));
        }
        let upstreams = config["upstreams"].as_array_mut().unwrap();
        let relaunched = rng.choice(upstreams.iter_mut()).unwrap();
        let key = if relaunched["url"].is_null() { "env" } else { "headers" };
        relaunched[key]["GENERATION"] = rng.u16(..).to_string().into();
        rng.choice(upstreams.iter_mut()).unwrap()["max_concurrent"] = rng.u32(1..8).into();
        let spare = merged(rng.choice(&self.fixtures).unwrap().upstream(), json!({"name": "spare"}));
        upstreams.extend(rng.bool().then_some(spare));
        config
    }

    pub async fn inject_fault(&mut self, gateway: &Gateway, call_log: &CallLog, rng: &mut Rng) {
        for (pid, _) in self.stopped.extract_if(.., |(_, until)| *until < Instant::now()) {
            signal(gateway, pid, Signal::CONT);
        }
        let fault = rng.choice(FAULTS).unwrap();
        let child = rng.usize(..);
        let pause = rng.u64(..2000);
        let running = children(gateway);
        match (fault, child.checked_rem(running.len()).map(|index| running[index])) {
            (FaultKind::KillChild, Some(pid)) => signal(gateway, pid, Signal::KILL),
            (FaultKind::StopChild, Some(pid)) => {
                signal(gateway, pid, Signal::STOP);
                self.stopped.push((pid, Instant::now() + Duration::from_millis(pause)));
            }
            (FaultKind::KillChild | FaultKind::StopChild, None) => return,
            (FaultKind::DropConnections, _) => {
                let remotes = UPSTREAMS
                    .iter()
                    .zip(&mut self.fixtures)
                    .filter(|((_, server_transport, ..), _)| *server_transport != ServerTransport::Stdio);
                rng.choice(remotes.collect::<Vec<_>>()).unwrap().1.restart().await;
            }
            (FaultKind::Reload, _) => self.reloads.apply(gateway, self.altered_config(rng), call_log).await,
            (FaultKind::BrokenReload, _) => self.reloads.apply_broken(gateway, call_log).await,
            (FaultKind::ExpireTokens, _) => self.credentials.expire_tokens(rng.choice(CALLERS).unwrap()),
        }
        *self.injected.entry(fault).or_default() += 1;
    }

    /// Resumes the stopped children and restores the base configuration.
    pub async fn stop_faults(&mut self, gateway: &Gateway, call_log: &CallLog) {
        self.stopped.drain(..).for_each(|(pid, _)| signal(gateway, pid, Signal::CONT));
        self.reloads.apply(gateway, self.base_config(), call_log).await;
    }

    /// Records the calls that the upstreams have run, and checks their credentials. It clears the fixtures' records
    /// to bound their memory.
    pub fn collect_runs(&mut self, call_log: &CallLog) {
        for ((name, ..), fixture) in UPSTREAMS.iter().zip(&self.fixtures) {
            fixture.notes.drain().into_iter().for_each(|note| call_log.record_run(note));
            self.credentials.check(name, &fixture.received.drain(), call_log);
            drop((fixture.abandoned.drain(), fixture.processes.drain()));
        }
    }

    pub fn missing_cases(&self) -> impl Iterator<Item = String> {
        let omitted = FAULTS.into_iter().filter(|fault| !self.injected.contains_key(fault));
        omitted.map(|fault| format!("the run was too short for {fault:?}"))
    }
}
