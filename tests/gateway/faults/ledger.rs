//! What became of each call, as its client, its upstream and the journal have it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
};

use serde_json::Value;

use super::plan::Plan;

/// What a client did about its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Awaited,
    /// It cancelled or hung up, perhaps before the gateway had read the request.
    Abandoned,
    /// It hung up in the middle of the request.
    Unsent,
}

#[derive(Debug, Default)]
struct Entry {
    fate: Option<Fate>,
    caller: &'static str,
    may_repeat: bool,
    /// `ok`, or what kind of error it was.
    outcome: Option<String>,
    is_retryable: bool,
    runs: u32,
    lines: u32,
    /// Whether the line of its last request says that it went well.
    is_journaled_ok: Option<bool>,
}

#[derive(Default)]
pub struct Ledger {
    entries: RefCell<HashMap<String, Entry>>,
    breaches: RefCell<Vec<String>>,
}

impl Ledger {
    pub fn breach(&self, what: String) {
        self.breaches.borrow_mut().push(format!("{what:.400}"));
    }

    /// Notes that an upstream has begun on a call.
    pub fn ran(&self, mark: String) {
        self.entries.borrow_mut().entry(mark).or_default().runs += 1;
    }

    /// Checks that a notification or a question is for the one who got it.
    pub fn overhear(&self, plan: &Plan, message: &Value) {
        let is_anothers = match message["method"].as_str() {
            Some("notifications/progress") => message["params"]["progressToken"] != plan.mark,
            Some("elicitation/create") => message["params"]["message"] != plan.caller,
            _ => false,
        };
        if is_anothers {
            self.breach(format!("{} got another's message: {message}", plan.mark));
        }
    }

    /// Notes all the responses that a call's client got.
    pub fn settle(&self, plan: &Plan, fate: Fate, id: u64, responses: &[Value]) {
        if responses.len() > 1 || responses.is_empty() && fate == Fate::Awaited {
            self.breach(format!("{} had {} outcomes", plan.mark, responses.len()));
        }
        let mut entries = self.entries.borrow_mut();
        let entry = entries.entry(plan.mark.clone()).or_default();
        (entry.fate, entry.caller, entry.may_repeat) = (Some(fate), plan.caller, plan.tool == "read");
        let Some(response) = responses.first() else { return };
        let error = &response["error"];
        let (outcome, words) = match (error["code"].as_i64(), error["data"]["reason"].as_str()) {
            (None, _) => ("ok", Some(&response["result"]["content"][0]["text"])),
            (Some(7), _) => ("the upstream's error", Some(&error["message"])),
            (_, Some(reason)) => (reason, None),
            _ => return self.breach(format!("{} got an error that no fault explains: {error}", plan.mark)),
        };
        let is_own =
            |words: &Value| words.as_str().and_then(|words| words.split(' ').next()) == Some(&plan.mark);
        if response["id"] != id || !words.is_none_or(is_own) {
            self.breach(format!("{} got another's reply: {response}", plan.mark));
        }
        (entry.outcome, entry.is_retryable) = (Some(outcome.into()), error["data"]["retryable"] == true);
    }

    /// All that went wrong, once the journal is complete.
    pub fn breaches(self, journal: &[Value]) -> Vec<String> {
        let (mut entries, mut breaches) = (self.entries.take(), self.breaches.take());
        for line in journal {
            let id = line["request_id"].as_str().unwrap();
            // A modern upstream takes the answer to its question as a call of its own.
            if let Some(mark) = id.strip_suffix(".again") {
                entries.entry(mark.to_owned()).or_default().is_journaled_ok = line["ok"].as_bool();
                continue;
            }
            let entry = entries.entry(id.to_owned()).or_default();
            entry.lines += 1;
            entry.is_journaled_ok = entry.is_journaled_ok.or(line["ok"].as_bool());
            if line["caller"] != entry.caller {
                breaches.push(format!("a journal line is of no call of its caller: {line}"));
            }
        }
        let mut outcomes = BTreeMap::<&str, usize>::new();
        for (mark, entry) in &entries {
            *outcomes.entry(entry.outcome.as_deref().unwrap_or("none")).or_default() += 1;
            breaches.extend(entry.flaw().map(|flaw| format!("{mark} {flaw}: {entry:?}")));
        }
        println!("{} calls: {outcomes:?}", entries.len());
        // A gateway that failed every call would break none of the rules.
        if outcomes.get("ok").is_none_or(|served| *served < entries.len() / 2) {
            breaches.push("fewer than half of the calls were served".into());
        }
        breaches
    }
}

impl Entry {
    fn flaw(&self) -> Option<&'static str> {
        let lines = match self.fate {
            Some(Fate::Abandoned) if self.runs == 0 && self.outcome.is_none() => 0..=1,
            Some(Fate::Unsent) => 0..=0,
            _ => 1..=1,
        };
        if !lines.contains(&self.lines) {
            Some("has the wrong number of journal lines")
        } else if self.outcome.as_ref().is_some_and(|outcome| Some(outcome == "ok") != self.is_journaled_ok) {
            Some("ended one way for its client and another in the journal")
        } else if self.runs > 1 && !self.may_repeat {
            Some("ran more than once")
        } else if self.runs > 0 && (self.is_retryable && !self.may_repeat || self.fate == Some(Fate::Unsent))
        {
            Some("ran, although its client has reason to think that it did not")
        } else if self.runs == 0 && self.outcome.as_deref() == Some("ok") {
            Some("has a result, but never ran")
        } else {
            None
        }
    }
}
