//! `${caller.dir}`: where it may stand, and that it stays a variable on every way into a config.

use std::path::Path;

use portico_config::{CallerValues, Command, Config, Launch};
use serde_json::json;

use crate::{Machine, import::one};

const TWO_CALLERS: &str = "clients: [{ name: ada, token: one }, { name: bob, token: two }]";

/// The first upstream's command, for a caller whose folder is `/d`.
fn filled(config: &Config) -> Command {
    let Launch::Command(command) = &config.upstreams[0].launch else { panic!("it is no child") };
    command.fill(CallerValues { dir: Path::new("/d") })
}

fn server() -> serde_json::Value {
    json!({
        "command": "x",
        "args": ["--db=${caller.dir}/db"],
        "env": {"TOKEN_FILE": "${caller.dir}/token.json"},
        "cwd": "${caller.dir}",
        "sandbox": {"write": ["${caller.dir}/out"]},
    })
}

#[track_caller]
fn assert_is_server(config: &Config) {
    let command = filled(config);
    assert_eq!(command.args, ["--db=/d/db"]);
    assert_eq!(command.env[std::ffi::OsStr::new("TOKEN_FILE")], "/d/token.json");
    assert_eq!(command.cwd, Some("/d".into()));
    assert_eq!(command.confinement.sandbox().unwrap().write, [Path::new("/d/out")]);
}

#[test]
fn it_is_a_variable_in_every_clients_file_and_after_an_import() {
    for file in ["mcp.json", "claude_desktop_config.json", ".cursor/mcp.json", ".gemini/settings.json"] {
        let machine =
            Machine::new().file(file, json!({"mcpServers": {"a": server()}}).to_string()).config(file);
        machine.warns_of(&[]);
        assert_is_server(&machine.load().config);
        assert_is_server(&one(file, server()).config);
    }
}

#[test]
fn the_editor_shows_it_and_keeps_it() {
    let mut named = server();
    named["name"] = "a".into();
    let yaml = Machine::yaml(&format!("upstreams:\n  - {named}\n"));
    let json = Machine::json(&json!({"mcpServers": {"a": server()}}).to_string());
    for machine in [yaml, json] {
        assert_eq!(machine.files().upstream("a").unwrap().args, ["--db=${caller.dir}/db"]);
        machine.save(&machine.change("a", |form| form.env.push(("MORE".into(), "${caller.dir}/m".into()))));
        let config = machine.load().config;
        assert_is_server(&config);
        assert_eq!(filled(&config).env[std::ffi::OsStr::new("MORE")], "/d/m");
        machine.refuses(&machine.change("a", |form| form.cwd = "${caller.home}".into()), "unknown");
    }
}

#[test]
fn only_the_files_own_text_can_hold_it() {
    let args = "['${A}', '$${caller.dir}', '${B:-é${caller.dir}}:${caller.dir}', '${A:-${caller.dir}}', '${C}{caller.dir}']";
    let machine = Machine::yaml(&format!("upstreams: [{{ name: a, command: x, args: {args} }}]"));
    let text = "${caller.dir}";
    assert_eq!(
        filled(&machine.var("A", text).var("C", "$").load().config).args,
        [text, text, "é/d:/d", text, text]
    );
}

#[test]
fn what_cannot_work_is_refused_with_its_line() {
    for (setting, problem) in [
        ("description: ${caller.dir}", "`description` cannot hold"),
        ("install: { commands: ['make -C ${caller.dir}'] }", "`commands` cannot hold"),
        ("sandbox: { network: ['${caller.dir}'] }", "`network` cannot hold"),
        ("env: { A: '${caller.home}' }", "`A` has an unknown"),
        ("args: ['${Caller.Dir}']", "`args` has an unknown"),
        ("args: ['${ caller.dir }']", "`args` has an unknown"),
        ("args: ['${caller.dir:-/tmp}']", "`args` has an unknown"),
        ("cwd: /srv/${caller.dir}", "`cwd` must begin with"),
        ("cwd: ${caller.dir}-old", "`cwd` must begin with"),
        ("sandbox: { read: ['${caller.dir}/../..'] }", "`read` must begin with"),
    ] {
        let yaml = format!("upstreams:\n  - name: a\n    command: x\n    {setting}\n");
        Machine::yaml(&yaml).fails_with(&format!("portico.yaml:4: {problem}"));
    }
    Machine::yaml("upstreams: [{ name: a, command: '${caller.dir}/x' }]").fails_with("`command` cannot hold");
    Machine::yaml("upstreams: [{ name: a, url: 'http://h/', headers: { A: '${caller.dir}' } }]")
        .fails_with("`A` cannot hold");
}

#[test]
fn a_child_that_several_callers_share_cannot_have_it() {
    for (key, value) in
        [("instance", "shared"), ("relay_port", "8000"), ("relay_url", "http://localhost:8000")]
    {
        let upstreams =
            format!("upstreams:\n  - name: a\n    command: x\n    cwd: ${{caller.dir}}\n    {key}: {value}");
        let alone = Machine::yaml(&format!("{upstreams}\nauth_token: one")).load().config;
        assert_eq!(alone.upstreams[0].folder_owner.as_deref(), Some("default"));
        Machine::yaml(&format!("{upstreams}\n{TWO_CALLERS}"))
            .fails_with(&format!("portico.yaml:5: `{key}` gives all callers one child"));
    }
}

#[test]
fn an_install_does_not_get_the_variables_that_hold_it() {
    let upstream =
        "{ name: a, command: x, env: { A: a, B: '${caller.dir}' }, install: { commands: [make] } }";
    let config = Machine::yaml(&format!("upstreams: [{upstream}]")).load().config;
    let env = config.upstreams[0].install.clone().unwrap().env.unwrap();
    assert_eq!(Vec::from_iter(env.keys()), ["A"]);
}
