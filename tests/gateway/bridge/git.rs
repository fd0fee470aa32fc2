//! The whole way: a tool has the bridge clone its repository through the relay.

use std::{path::PathBuf, process::Stdio};

use axum::{Router, body::Body, extract::State, response::Response};
use bytes::Bytes;
use http::request::Parts;
use serde_json::json;
use tokio::{io::AsyncWriteExt, process::Command};

use super::{
    commands::asking,
    rig::{Machine, Rig, TOKEN, mock, saying, text, upstream},
};
use crate::{
    fixture::tool,
    harness::{assert_mentions, assert_omits},
};

/// `git http-backend` behind as much of CGI as a small clone needs.
async fn backend(State(root): State<PathBuf>, head: Parts, body: Bytes) -> Response {
    assert!(!format!("{head:?}").contains(TOKEN), "the gateway's token reached the upstream");
    let header = |name| head.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut git = Command::new("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("GIT_PROTOCOL", header("git-protocol")),
    ]);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&body).await.unwrap();
    let mut output = git.wait_with_output().await.unwrap().stdout;
    let body = output.split_off(output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let headers = str::from_utf8(&output).unwrap().lines().filter_map(|line| line.split_once(": "));
    headers
        .fold(Response::builder(), |response, (name, value)| response.header(name, value))
        .body(Body::from(body))
        .unwrap()
}

#[tokio::test]
async fn a_tool_has_its_repository_cloned_through_the_relay_with_both_placeholders() {
    let server = Machine::new("").file("project/README", "from afar");
    let commit =
        "cd project && git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm first";
    assert!(server.run("sh", &["-c", commit]).exited().await.success());
    let (url, _backend) = mock(Router::new().fallback(backend).with_state(server.path(""))).await;

    let script = upstream(tool("run"), |given| {
        let clone = json!({
            "command": "git",
            "args": ["--config-env=http.extraHeader=HEADER", "clone", "{{GATEWAY_URL}}/up/http/project/.git", "copy"],
            "env": {"HEADER": "Authorization: Bearer {{GATEWAY_TOKEN}}"},
        });
        Some(match &given["_gateway_exec"]["continuation"]["results"][0] {
            result if result.is_null() => asking(json!({"id": "clone", "steps": [clone]})),
            result => saying(&format!("git exited with {}: {}", result["code"], result["stderr"])),
        })
    });
    let rig = Rig::start(script, json!({"relay_url": url})).await;
    let agent = rig.machine().env("GATEWAY_EXEC_ROUTES", "/up");
    let bridge = agent.bridge().await;
    assert_mentions(text(&bridge.call(json!({})).await), "git exited with 0");
    assert_eq!(agent.read("copy/README"), "from afar");
    assert_omits(agent.read("copy/.git/config"), TOKEN);
    assert_mentions(bridge.process.logged("running").await, "Bearer {{GATEWAY_TOKEN}}");
}
