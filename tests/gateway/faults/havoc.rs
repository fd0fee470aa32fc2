//! What is done to the upstreams and the configuration.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{CALLERS, UPSTREAMS, ledger::Ledger, reloads::Reloads, vitals::children};
use crate::{
    fixture::{Fixture, Wire},
    harness::{Gateway, entry, merged},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillChild,
    StopChild,
    DropConnections,
    Reload,
    BrokenReload,
}

const FAULTS: [Fault; 5] =
    [Fault::KillChild, Fault::StopChild, Fault::DropConnections, Fault::Reload, Fault::BrokenReload];

pub struct Havoc {
    fixtures: Vec<Fixture>,
    /// Children that have been stopped, and when each is to go on.
    stopped: Vec<(i32, Instant)>,
    pub reloads: Reloads,
    pub done: BTreeMap<Fault, u32>,
}

/// Signals a process only while it is the gateway's child, since its id may have been reused.
fn signal(gateway: &Gateway, pid: i32, signal: Signal) {
    if children(gateway).contains(&pid) {
        _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
    }
}

fn calm_config(fixtures: &[Fixture]) -> Value {
    json!({
        "clients": CALLERS.map(|name| entry(name, json!({}))),
        "call_timeout": "1500ms",
        "startup_timeout": "5s",
        "restart": {"initial_backoff": "20ms", "max_backoff": "200ms", "max_attempts": 0},
        "retry": {"base_delay": "20ms"},
        "log_max_bytes": "1GiB",
        "upstreams": fixtures.iter().map(Fixture::upstream).collect::<Vec<_>>(),
    })
}

impl Havoc {
    pub fn new(fixtures: Vec<Fixture>) -> Self {
        let reloads = Reloads::new(calm_config(&fixtures));
        Self { fixtures, stopped: Vec::new(), reloads, done: BTreeMap::new() }
    }

    pub fn calm_config(&self) -> Value {
        calm_config(&self.fixtures)
    }

    /// Relaunches one upstream, limits another, and adds one that nobody calls.
    fn altered_config(&self, rng: &mut Rng) -> Value {
        let mut config = self.calm_config();
        let upstreams = config["upstreams"].as_array_mut().unwrap();
        let relaunched = rng.choice(upstreams.iter_mut()).unwrap();
        let key = if relaunched["url"].is_null() { "env" } else { "headers" };
        relaunched[key] = json!({"GENERATION": rng.u16(..).to_string()});
        rng.choice(upstreams.iter_mut()).unwrap()["max_concurrent"] = rng.u32(1..8).into();
        let spare = merged(rng.choice(&self.fixtures).unwrap().upstream(), json!({"name": "spare"}));
        upstreams.extend(rng.bool().then_some(spare));
        config
    }

    pub async fn strike(&mut self, gateway: &Gateway, ledger: &Ledger, rng: &mut Rng) {
        for (pid, _) in self.stopped.extract_if(.., |(_, until)| *until < Instant::now()) {
            signal(gateway, pid, Signal::CONT);
        }
        let (fault, child, pause) = (rng.choice(FAULTS).unwrap(), rng.usize(..), rng.u64(..2000));
        let running = children(gateway);
        match (fault, child.checked_rem(running.len()).map(|index| running[index])) {
            (Fault::KillChild, Some(pid)) => signal(gateway, pid, Signal::KILL),
            (Fault::StopChild, Some(pid)) => {
                signal(gateway, pid, Signal::STOP);
                self.stopped.push((pid, Instant::now() + Duration::from_millis(pause)));
            }
            (Fault::KillChild | Fault::StopChild, None) => return,
            (Fault::DropConnections, _) => {
                let remotes = UPSTREAMS
                    .iter()
                    .zip(&mut self.fixtures)
                    .filter(|((_, wire, ..), _)| *wire != Wire::Stdio);
                rng.choice(remotes.collect::<Vec<_>>()).unwrap().1.restart().await;
            }
            (Fault::Reload, _) => self.reloads.apply(gateway, self.altered_config(rng), ledger).await,
            (Fault::BrokenReload, _) => self.reloads.offer_broken(gateway, ledger).await,
        }
        *self.done.entry(fault).or_default() += 1;
    }

    /// Undoes all that lasts.
    pub async fn relent(&mut self, gateway: &Gateway, ledger: &Ledger) {
        self.stopped.drain(..).for_each(|(pid, _)| signal(gateway, pid, Signal::CONT));
        self.reloads.apply(gateway, self.calm_config(), ledger).await;
    }

    /// Takes what the upstreams have run into the ledger, and has them forget the rest.
    pub fn collect_runs(&self, ledger: &Ledger) {
        for fixture in &self.fixtures {
            fixture.notes.drain().into_iter().for_each(|note| ledger.ran(note));
            drop((fixture.received.drain(), fixture.abandoned.drain(), fixture.processes.drain()));
        }
    }

    pub fn omissions(&self) -> impl Iterator<Item = String> {
        let omitted = FAULTS.into_iter().filter(|fault| !self.done.contains_key(fault));
        omitted.map(|fault| format!("the run was too short for {fault:?}"))
    }
}
