use portico_config::Launch;

use crate::{Machine, child_env, command, headers, remote};

fn with_parent_variables(text: &str) -> Machine {
    let variables = ["PATH", "https_proxy", "AWS_SECRET", "UV_PUBLISH_TOKEN", "ADMIN_PASSWORD"];
    variables.into_iter().fold(Machine::yaml(text), |machine, name| machine.var(name, "1"))
}

#[test]
fn a_strict_child_gets_the_base_and_its_own_variables() {
    let machine = with_parent_variables("upstreams: [{ name: a, command: x, env: { PATH: '${PATH}:2' } }]");
    assert_eq!(child_env(&machine.load().config.upstreams[0]), ["PATH=1:2", "https_proxy=1"]);
}

#[test]
fn an_inheriting_child_gets_all_but_the_credentials() {
    let text = "secret_key: ${KEY:-${OLD}}\nupstreams: [{ name: a, command: x, env_isolation: inherit }]";
    let machine =
        with_parent_variables(text).var("KEY", "k").var("OLD", "k").var("SESSION_SECRET", &"s".repeat(16));
    let env = child_env(&machine.file("etc/.env", "FILED=1").load().config.upstreams[0]);
    assert_eq!(env, ["AWS_SECRET=1", "PATH=1", "UV_PUBLISH_TOKEN=1", "https_proxy=1"]);
}

#[test]
fn an_unset_variable_blocks_only_the_upstream_that_needs_it() {
    for keys in ["command: '${V}'", "command: x, args: ['${V}']", "command: x, cwd: '${V}'", "url: '${V}'"] {
        let loaded =
            Machine::yaml(&format!("upstreams: [{{ name: a, {keys} }}, {{ name: b, command: x }}]")).load();
        let [a, b] = &loaded.config.upstreams[..] else { panic!("{loaded:?}") };
        assert!(matches!(&a.launch, Launch::Blocked(reason) if reason.contains("variable V")));
        assert!(matches!(b.launch, Launch::Command(_)));
        assert_eq!(loaded.warnings[0].variable.as_deref(), Some("V"));
    }
}

#[test]
fn an_unset_variable_in_env_is_empty_and_reported() {
    let loaded = Machine::yaml("upstreams: [{ name: a, command: x, env: { T: '${V}' } }]").load();
    assert_eq!(child_env(&loaded.config.upstreams[0]), ["T="]);
    let [warning] = &loaded.warnings[..] else { panic!("{loaded:?}") };
    assert_eq!((warning.upstream.as_deref(), warning.variable.as_deref()), (Some("a"), Some("V")));
}

#[test]
fn a_header_without_its_value_is_not_sent() {
    let machine = Machine::yaml(
        "upstreams:
  - name: a
    url: http://h
    headers: { A: 'Bearer ${V}', B: '${V:-}', C: 'Token ${V:-}', D: 'Bearer ', E: , F: kept }",
    );
    assert_eq!(headers(&machine.load().config.upstreams[0]), ["f: kept"]);
    machine.warns_of(&["variable V"]);
}

#[test]
fn a_password_in_a_url_moves_to_a_sensitive_header() {
    let a = &Machine::yaml("upstreams: [{ name: a, url: 'http://u:p%40@h/mcp' }]").load().config.upstreams[0];
    assert_eq!(remote(a).url.as_str(), "http://h/mcp");
    assert_eq!(headers(a), ["authorization: Basic dTpwQA=="]);
    assert!(remote(a).headers["authorization"].is_sensitive());
}

#[test]
fn relative_paths_start_at_the_folder_of_the_file() {
    let machine =
        Machine::yaml("upstreams: [{ name: a, command: ./bin/x, cwd: data }, { name: b, command: x }]");
    let config = machine.load().config;
    let a = command(&config.upstreams[0]);
    let b = command(&config.upstreams[1]);
    assert_eq!((&a.program, &a.cwd), (&machine.path("etc/bin/x"), &Some(machine.path("etc/data"))));
    assert_eq!((b.program.to_str(), &b.cwd), (Some("x"), &Some(machine.path("etc"))));
}

#[test]
fn a_lone_tilde_is_the_home_folder() {
    let machine = Machine::yaml("upstreams: [{ name: a, command: x, cwd: ~ }]");
    assert_eq!(command(&machine.load().config.upstreams[0]).cwd, Some(machine.path("home")));
}

#[test]
fn a_single_upstream_reads_no_file_and_keeps_its_arguments() {
    let machine = Machine::yaml("broken: [").var("PORT", "9").var("PATH", "1");
    let loaded =
        portico_config::load_single(&machine.sources, "demo", "x".into(), vec!["${A}".into()]).unwrap();
    let demo = &loaded.config.upstreams[0];
    assert_eq!((loaded.path, loaded.config.listen_addr.port(), &*demo.prefix), (None, 9, "demo"));
    assert_eq!(command(demo).args, ["${A}"]);
    assert_eq!(child_env(demo), ["PATH=1"]);
}
