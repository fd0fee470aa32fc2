//! An upstream's `sandbox`, in each kind of file and through each way of editing one.

use portico_config::{
    Confinement, Sandbox,
    edit::{Edit, FormKind},
    import::Importer,
    widenings,
};

use crate::{Machine, command, names};

const RULES: &str = r#"{"read": ["docs"], "write": ["~/out"], "network": ["*.example.org:443"]}"#;

fn yaml(sandbox: &str) -> Machine {
    Machine::yaml(&format!("upstreams:\n  - name: a\n    command: x\n    cwd: /\n    {sandbox}\n"))
}

fn json(sandbox: &str) -> String {
    format!(r#"{{"mcpServers": {{"a": {{"command": "x", "sandbox": {sandbox}}}}}}}"#)
}

fn confinement(machine: &Machine) -> Confinement {
    command(&machine.load().config.upstreams[0]).confinement.clone()
}

/// What [`RULES`] mean, if `docs` is read from this folder.
#[track_caller]
fn assert_has_rules(machine: &Machine, folder: &str) {
    let confinement = confinement(machine);
    let Sandbox { read, write, network } = confinement.sandbox().unwrap();
    assert_eq!(read, &[machine.path(folder).join("docs")]);
    assert_eq!(write, &[machine.path("home/out")]);
    assert_eq!(network, &Some(vec!["*.example.org:443".parse().unwrap()]));
}

#[test]
fn each_form_of_the_key_is_read() {
    let no_network = Sandbox { network: Some(Vec::new()), ..Sandbox::default() };
    for (written, expected) in [
        ("", Confinement::Standard),
        ("sandbox: ${UNSET:-}", Confinement::Standard),
        ("sandbox: off", Confinement::Off),
        ("sandbox: false", Confinement::Off),
        ("sandbox: {}", Confinement::Sandbox(Sandbox::default())),
        ("sandbox: {network: []}", Confinement::Sandbox(no_network)),
    ] {
        assert_eq!(confinement(&yaml(written)), expected, "{written}");
    }
    assert_has_rules(&yaml(&format!("sandbox: {RULES}")), "etc");
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (written, error) in [
        ("sandbox:", ":5: `sandbox` must be `off`, or hold"),
        ("sandbox: true", ":5: `sandbox` must be `off`, or hold"),
        ("sandbox: [/srv]", ":5: `sandbox` must be `off`, or hold"),
        ("sandbox: {net: []}", ":5: unknown key `net`; the nearest valid key is `network`"),
        ("sandbox: {network: }", ":5: `network` is empty"),
        ("sandbox: {network: example.com}", ":5: `network` must be a list"),
        ("relay_port: 80\n    sandbox: {network: []}", ":5: `relay_port` cannot go with `network`"),
        ("sandbox: {write: ['']}", ":5: `write` must be a list of paths"),
        (
            "sandbox:\n      network:\n        - example.com\n        - https://example.org",
            ":8: `network` must be a list of hosts and not of URLs",
        ),
    ] {
        yaml(written).fails_with(error);
    }
    Machine::yaml("upstreams: [{name: a, url: 'http://a.test', sandbox: {}}]")
        .fails_with("`sandbox` is only for an upstream with a `command`");
}

#[test]
fn an_unset_variable_stops_only_that_upstream() {
    yaml("sandbox: {write: ['${DATA}/']}")
        .warns_of(&["`write` needs the variable DATA, which is not set, so the upstream will not start"]);
}

#[test]
fn a_change_restarts_the_upstream_and_a_wider_one_is_reported() {
    let config = |sandbox: &str| yaml(sandbox).load().config;
    for (narrower, wider, phrase) in [
        ("", "sandbox: off", "may read the gateway's files"),
        ("sandbox: {}", "", "has no sandbox"),
        ("sandbox: {read: [/srv/a]}", "sandbox: {read: [/srv]}", "may read more"),
        ("sandbox: {read: [/srv]}", "sandbox: {write: [/srv]}", "may write more"),
        ("sandbox: {network: []}", "sandbox: {}", "may reach more hosts"),
        ("sandbox: {network: ['a.test:1']}", "sandbox: {network: [a.test]}", "may reach more hosts"),
    ] {
        let [narrower, wider] = [narrower, wider].map(config);
        assert!(!wider.upstreams[0].launches_like(&narrower.upstreams[0]), "{phrase}");
        assert_eq!(widenings(&narrower, &wider), [format!("upstream `a` {phrase}")]);
        assert_eq!(widenings(&wider, &narrower), [""; 0], "{phrase}");
    }
}

#[test]
fn a_clients_file_has_the_key_and_other_programs_keys_of_that_name_keep_their_meaning() {
    assert_has_rules(&Machine::json(&json(RULES)), "");
    assert_eq!(confinement(&Machine::json(&json(r#""off""#))), Confinement::Off);
    assert_eq!(confinement(&Machine::json(&json("false"))), Confinement::Standard);
    for foreign in ["true", r#""docker""#, r#"{"filesystem": {}}"#, r#"{"network": {"allowedDomains": []}}"#]
    {
        let file = json(foreign).replace(r#""a":"#, r#""b": {"command": "x"}, "a":"#);
        assert_eq!(names(&Machine::json(&file).load().config), ["b"], "{foreign}");
    }
    Machine::json(&json(r#"{}, "sandbox": "off""#)).fails_with("could widen access");
}

#[test]
fn an_import_keeps_the_rules_and_where_their_paths_lead() {
    let import = |sandbox: &str| {
        let machine = Machine::new().file("mcp.json", json(sandbox));
        let destination = machine.path("etc");
        let mut importer = Importer::new(&machine.sources.process, &destination);
        importer.read(&machine.path("mcp.json"), None).unwrap();
        let imported = importer.finish().yaml;
        machine.file("etc/portico.yaml", imported).config("etc/portico.yaml")
    };
    assert_has_rules(&import(RULES), "");
    for sandbox in ["{}", r#"{"network": []}"#, r#""off""#] {
        assert_eq!(confinement(&import(sandbox)), confinement(&Machine::json(&json(sandbox))), "{sandbox}");
    }
}

#[test]
fn the_editor_keeps_the_rules_of_a_changed_or_pasted_server() {
    for machine in [yaml(""), Machine::json(&json("null"))] {
        for (name, sandbox) in [("b", "{}"), ("c", r#"{"network": []}"#), ("d", RULES)] {
            machine.save(&Edit::Paste(json(sandbox).replace(r#""a":"#, &format!(r#""{name}":"#))));
            let last = || command(machine.load().config.upstreams.last().unwrap()).confinement.clone();
            let pasted = last();
            assert_eq!(pasted.sandbox().unwrap().network.is_some(), sandbox.contains("network"));
            machine.save(&machine.change(name, |form| form.args.push("more".into())));
            assert_eq!(last(), pasted);
        }
        // A remote server cannot have one, so the operator must take it out on purpose.
        let remote = machine.change("d", |form| {
            form.kind = FormKind::Http;
            form.url = "http://a.test".into();
        });
        machine.refuses(&remote, "`sandbox` is only for an upstream with a `command`");
    }
}
