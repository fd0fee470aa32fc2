//! What a reload does about each key.

use crate::Machine;

#[test]
fn a_key_that_needs_a_restart_keeps_its_running_value_and_is_named() {
    let running = Machine::yaml("state_dir: /state").load().config;
    let text = "state_dir: /state\nmax_calls: 7\nsecret_key: 0123456789abcdef\nlog_max_bytes: 1MiB\n\
                metrics: {listen_addr: '127.0.0.1:0'}\npage_size: 3";
    let mut next = Machine::yaml(text).load();
    assert_eq!(next.replace(&running).unwrap(), ["max_calls", "secret_key", "log_max_bytes", "metrics"]);
    assert_eq!((next.config.max_calls, next.config.page_size), (running.max_calls, 3));
    assert!(next.config.secret_key.is_none() && next.config.metrics.listen_addr.is_none());
}

#[test]
fn only_a_key_that_a_new_process_must_take_on_restarts_an_upstream() {
    let upstream = |keys: &str| {
        let machine = Machine::yaml(&format!("upstreams: [{{name: a, command: x, cwd: /, {keys}}}]"));
        machine.var("OTHER", "1").load().config.upstreams.remove(0)
    };
    for keys in
        ["args: [a]", "env: {A: b}", "env_isolation: inherit", "protocol: legacy", "client_capabilities: []"]
    {
        assert!(!upstream(keys).launches_like(&upstream("")), "{keys}");
    }
    for keys in ["prefix: b", "call_timeout: 1s", "tools: {deny: [t]}", "relay_port: 1"] {
        assert!(upstream(keys).launches_like(&upstream("")), "{keys}");
    }
}
