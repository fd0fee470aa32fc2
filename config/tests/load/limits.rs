use std::time::Duration;

use portico_config::{Limits, Rate};

use crate::Machine;

#[test]
fn an_upstream_inherits_each_limit_replaces_it_or_turns_it_off() {
    let text = "
rate_limit: {rps: 2.5}
max_concurrent: 4
queue_timeout: 3s
max_result_bytes: 1KiB
upstreams:
  - {name: a, command: a}
  - {name: b, command: b, rate_limit: {rps: 0.1, burst: 7}, queue_timeout: 0s}
  - {name: c, command: c, rate_limit: {rps: 0}, max_concurrent: 0, max_result_bytes: 0}";
    let limits = |millis, burst| Limits {
        rate: Some(Rate { interval: Duration::from_millis(millis), burst }),
        max_concurrent: Some(4),
    };
    let upstreams = Machine::yaml(text).load().config.upstreams;
    let found: Vec<_> = upstreams
        .iter()
        .map(|up| (up.calls.limits, up.calls.queue_timeout.as_secs(), up.calls.max_result_bytes))
        .collect();
    assert_eq!(
        found,
        [(limits(400, 3), 3, Some(1024)), (limits(10_000, 7), 0, Some(1024)), (Limits::default(), 3, None)]
    );
}

#[test]
fn a_limit_that_cannot_work_is_an_error() {
    for (text, expected) in [
        ("rate_limit: {burst: 2}", "needs `rps`"),
        ("rate_limit: {rps: -1}", "rps"),
        ("rate_limit: {rps: NaN}", "rps"),
        ("rate_limit: {rps: 0.00001, burst: 1000000}", "decades"),
        ("max_concurrent: -1", "max_concurrent"),
        ("max_result_bytes: 100", "512"),
        ("retry: {max_retries: 21}", "0 to 20"),
        ("retry: {retries: 1}", "retries"),
    ] {
        Machine::yaml(text).fails_with(expected);
    }
}

#[test]
fn the_proxy_block_sets_retries_by_kind_and_variables_beat_it() {
    let machine = Machine::json(
        r#"{
        "mcpServers": {
            "stdio": {"command": "a"},
            "http": {"type": "http", "url": "http://localhost"},
            "sse": {"type": "sse", "url": "http://localhost"}
        },
        "proxy": {"retryStdioToolCall": false, "httpToolCallMaxRetries": 5, "sseToolCallRetryDelayBaseMs": 50}
    }"#,
    );
    let retries = |machine: &Machine| -> Vec<_> {
        let upstreams = machine.load().config.upstreams;
        upstreams
            .iter()
            .map(|up| (up.calls.retry.max_retries, up.calls.retry.base_delay.as_millis()))
            .collect()
    };
    assert_eq!(retries(&machine), [(0, 300), (5, 300), (2, 50)]);
    let machine = machine
        .var("RETRY_STDIO_TOOL_CALL", "true")
        .var("HTTP_TOOL_CALL_MAX_RETRIES", "1")
        .var("HTTP_TOOL_CALL_RETRY_DELAY_BASE_MS", "10")
        .var("RETRY_SSE_TOOL_CALL_ON_DISCONNECT", "false");
    assert_eq!(retries(&machine), [(2, 300), (1, 10), (0, 50)]);
    Machine::yaml("upstreams: [{name: a, command: a}]")
        .var("STDIO_TOOL_CALL_MAX_RETRIES", "many")
        .fails_with("STDIO_TOOL_CALL_MAX_RETRIES");
}
