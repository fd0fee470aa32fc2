use std::env::consts::{ARCH, OS};

use insta::assert_snapshot;
use serde_json::json;

use super::printed::Printed;
use crate::harness::{Launch, assert_has};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[tokio::test]
async fn the_version_comes_with_the_platform_and_the_revisions() {
    let text = Printed::by(&Launch::command(&["version"])).await.to_string();
    assert_snapshot!("text", text.replace(&format!("{VERSION} ({OS} {ARCH})"), "[version] ([platform])"));
    let report = Printed::by(&Launch::command(&["version", "--json"])).await.json();
    assert_has(&report, json!({"version": VERSION, "os": OS, "arch": ARCH}));
    assert_eq!(report["revisions"].as_array().unwrap().len(), 5);
}

#[tokio::test]
async fn the_version_flag_prints_the_version() {
    let output = Launch::command(&["--version"]).output().await;
    assert!(output.status.success());
    assert_eq!(output.stdout, concat!("portico ", env!("CARGO_PKG_VERSION"), "\n").as_bytes());
}
