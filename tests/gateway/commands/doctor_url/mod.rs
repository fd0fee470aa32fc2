//! `doctor --url`, against a real gateway behind an ingress into which faults are injected.

mod ingress;
mod sign_in;
mod tokens;

use serde_json::{Value, json};

use super::printed::Printed;
use crate::harness::{Launch, assert_has, assert_mentions};

fn doctor(url: &str) -> Launch {
    Launch::command(&["doctor", "--url", url])
}

/// The `--json` report. On loopback the address is always at fault, so the status is always 1.
struct Report(Value);

impl Report {
    async fn of(launch: Launch) -> Self {
        let printed = Printed::by(&launch.args(&["--json"])).await;
        assert_eq!(printed.code, 1, "{printed}");
        Self(serde_json::from_str(&printed.stdout).unwrap())
    }

    fn steps(&self) -> impl Iterator<Item = &Value> {
        self.0["steps"].as_array().unwrap().iter()
    }

    #[track_caller]
    fn step(&self, check: &str) -> &Value {
        self.steps()
            .find(|step| step["check"] == check)
            .unwrap_or_else(|| panic!("no {check} in {:#}", self.0))
    }

    /// The steps that fail, apart from the check of the gateway's address.
    fn failed_checks(&self) -> Vec<&str> {
        let failed = self.steps().filter(|step| step["status"] == "fail");
        failed.map(|step| step["check"].as_str().unwrap()).filter(|check| *check != "address").collect()
    }

    #[track_caller]
    fn assert_passes(&self, check: &str, detail: &str) {
        let step = self.step(check);
        assert_has(step, json!({"status": "ok", "fix": null}));
        assert_mentions(step["detail"].as_str().unwrap(), detail);
    }

    #[track_caller]
    fn assert_says(&self, status: &str, check: &str, detail: &str, fix: &str) {
        let step = self.step(check);
        assert_eq!(step["status"], status, "{:#}", self.0);
        assert_mentions(step["detail"].as_str().unwrap(), detail);
        assert_mentions(step["fix"].as_str().unwrap(), fix);
    }

    #[track_caller]
    fn assert_blames_only(&self, check: &str, detail: &str, fix: &str) {
        assert_eq!(self.failed_checks(), [check], "{:#}", self.0);
        self.assert_says("fail", check, detail, fix);
    }
}
