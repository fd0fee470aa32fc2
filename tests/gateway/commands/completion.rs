use std::process::Command;

use insta::assert_snapshot;

use super::printed::Printed;
use crate::harness::{Launch, assert_mentions, assert_omits};

#[tokio::test]
async fn each_shell_is_offered_the_commands_that_users_run() {
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = Printed::by(&Launch::command(&["completion", shell])).await;
        assert_mentions(script.success(), "hash-password");
        assert_omits(&script, "demo-upstream");
    }
}

#[tokio::test]
async fn bash_completes_the_value_of_a_flag() {
    let script = Printed::by(&Launch::command(&["completion", "bash"])).await.stdout;
    let launch = Launch::command(&[]).file("portico.bash", script);
    let typed = "source \"$0\"; COMP_WORDS=(portico client-config --client cur); COMP_CWORD=3; \
                 _portico portico cur --client; echo ${COMPREPLY[*]}";
    let output = Command::new("bash").args(["-c", typed]).arg(launch.path("portico.bash")).output().unwrap();
    assert_eq!(output.stdout, b"cursor\n", "{output:?}");
}

#[tokio::test]
async fn a_script_begins_as_its_shell_expects_and_a_wrong_shell_gets_the_choices() {
    let script = Printed::by(&Launch::command(&["completion", "zsh"])).await;
    let head: Vec<_> = script.success().lines().take(5).collect();
    let refusal = Printed::by(&Launch::command(&["completion", "csh"])).await;
    assert_snapshot!("output", format!("{}\n\n{refusal}", head.join("\n")));
}
