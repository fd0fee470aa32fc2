//! What `doctor`, `call` and `catalog` have in common.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::printed::Printed;
use crate::{
    fixture::{Script, Step},
    harness::{Launch, assert_mentions, assert_omits, is_running, within},
};

const COMMANDS: [&[&str]; 3] = [&["doctor"], &["call", "up__run"], &["catalog"]];

pub fn configured(arguments: &[&str], config: Value) -> Launch {
    Launch::command(arguments).file("portico.yaml", config.to_string())
}

#[tokio::test]
async fn they_write_no_file_and_leave_no_child_and_call_declares_no_capabilities() {
    for command in COMMANDS {
        let up = Script::child("up").start().await;
        let upstream =
            up.with(json!({"instance": "per_caller", "client_capabilities": ["roots", "sampling"]}));
        let launch = configured(command, json!({"debug_payload_log": "state/p", "upstreams": [upstream]}));
        let printed = Printed::by(&launch).await;
        assert_eq!((printed.code, &*printed.stderr), (0, ""));
        let offer = up.got("initialize")[0].message["params"]["capabilities"].clone();
        assert_eq!(offer == json!({}), command[0] == "call", "{offer}");
        assert!(!launch.path("state").exists());
        assert_eq!(up.processes.all().len(), 1);
        assert!(!is_running(up.process(1).await.pid));
    }
}

#[tokio::test]
async fn a_child_that_fails_is_started_once_and_its_stderr_is_redacted_and_escaped() {
    for command in COMMANDS {
        let final_stderr = Step::Stderr("\x1b[2Jbad key hunter2-hunter2".into(), 1);
        let up = Script::child("up").before("initialize", &[final_stderr, Step::Crash]).start().await;
        let upstream = up.with(json!({"env": {"API_KEY": "hunter2-hunter2"}}));
        let config = json!({"restart": {"initial_backoff": "1ms"}, "upstreams": [upstream]});
        let printed = Printed::by(&configured(command, config)).await;
        assert_eq!((printed.code, up.processes.all().len()), (1, 1));
        assert_mentions(&printed, r"\u{1b}[2Jbad key ***");
        assert_omits(&printed, "hunter2");
    }
}

#[tokio::test]
async fn ctrl_c_leaves_no_child_even_one_that_ignores_the_end_of_its_input() {
    let interrupt = async |command| {
        let script = Script { ignores_end_of_input: true, ..Script::child("up") };
        let up = script.before("initialize", &[Step::hang()]).start().await;
        let launch = configured(command, json!({"upstreams": [up.upstream()]}));
        let process = launch.process();
        up.wait_for(1, "initialize").await;
        kill_process(Pid::from_raw(process.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
        let output = within("the command to end", process.wait_with_output()).await.unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(1), &b"error: interrupted\n"[..]));
        assert!(!is_running(up.process(1).await.pid));
    };
    futures_util::future::join_all(COMMANDS.map(interrupt)).await;
}

#[tokio::test]
async fn what_only_serving_needs_may_be_unusable_and_the_doctor_says_so() {
    let up = Script::child("up").start().await;
    let config = json!({
        "auth_token": "${UNSET}", "secret_key": "${UNSET}", "public_url": "${UNSET}",
        "clients": [{"name": "ci", "token": "${UNSET}"}],
        "upstreams": [up.upstream()],
    });
    for command in COMMANDS {
        let printed =
            Printed::by(&configured(command, config.clone()).env("PORTICO_LISTEN_ADDR", "nonsense")).await;
        let is_doctor = command == ["doctor"];
        assert_eq!(printed.code, i32::from(is_doctor), "{printed}");
        assert_eq!(printed.stdout.contains("FAIL `portico serve` would not start"), is_doctor);
    }
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure_and_hides_none() {
    let up = Script::child("up").start().await;
    for (upstream, code) in [(up.upstream(), 0), (json!({"name": "up", "command": "./absent"}), 1)] {
        for command in COMMANDS {
            let launch = configured(command, json!({"upstreams": [upstream]}));
            let mut process = launch.process();
            drop(process.stdout.take());
            let output = within("the command to end", process.wait_with_output()).await.unwrap();
            assert_eq!((output.status.code(), output.stderr.is_empty()), (Some(code), code == 0));
        }
    }
}

#[tokio::test]
async fn they_say_when_a_server_of_the_file_was_skipped() {
    for command in COMMANDS {
        let servers = json!({"mcpServers": {"up": {"command": "x", "env": {"NAME": "a\0"}}}});
        let launch = Launch::command(command).args(&["-c", "mcp.json"]).file("mcp.json", servers.to_string());
        assert_mentions(Printed::by(&launch).await, "upstream `up`: skipped");
    }
}
