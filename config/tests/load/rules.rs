use portico_config::{Action, PinMode, widenings};
use portico_protocol::Caller;

use crate::Machine;

const CLIENTS: &str = "clients: [{name: ci, token: t}, {name: ops, token: u}]\n";

fn with_rules(rules: &str) -> Machine {
    Machine::yaml(&format!("{CLIENTS}rules:\n{rules}"))
}

#[test]
fn a_mistake_in_a_rule_is_an_error_with_its_line() {
    for (line, expected) in [
        ("when: args.a >", ":5: `when` is not valid CEL, at its character 9"),
        ("when: tool.readonly", ":5: `when` reads `tool.readonly`"),
        ("when:", ":5: `when` is empty"),
        ("when: ${ABSENT:-}", ":5: `when` is empty"),
        ("when: !within(args.path, '/srv')", ":5: "),
        ("when: !tool.read_only", ":5: YAML tags are not supported"),
        ("when: ! tool.read_only", ":5: YAML tags are not supported"),
        ("tools: []", ":5: `tools` is empty"),
        ("tools:", ":5: `tools` is empty"),
        ("tools: ['a b']", ":5: `tools` must be a list of `upstream` or `upstream/tool` patterns"),
        ("clients: [cj]", ":5: `clients` has `cj`, and no entry of `clients` has that name"),
        ("approvers: [ops]", ":5: `approvers` does not go with `action: deny`"),
        ("url: https://a.test", ":5: `url` does not go with `action: deny`"),
        ("tool: [a]", ":5: unknown key `tool`; the nearest valid key is `tools`"),
    ] {
        with_rules(&format!("  - name: a\n    action: deny\n    {line}\n")).fails_with(expected);
    }
    for (rules, expected) in [
        ("- {name: a}", "needs an `action`"),
        ("- {action: deny}", "needs a `name`"),
        ("- {name: a, action: deny}\n- {name: a, action: allow}", ":4: there is already a rule named `a`"),
        ("- {name: a, action: webhook, url: 'https://a.test'}", "needs a `url` and a `secret`"),
        (
            "- {name: a, action: webhook, url: 'https://a.test', secret: '${ABSENT:-}'}",
            "`secret` must be a value",
        ),
        ("- {name: a, action: webhook, url: 'https://a.test', secret: 'whsec_%'}", "must be base64"),
    ] {
        with_rules(rules).fails_with(expected);
    }
    Machine::yaml("notify: {url: 'https://a.test', events: [tool_change]}")
        .fails_with("the journal's events");
    Machine::yaml("notify: {events: [tool_changed]}").fails_with("`notify` needs a `url`");
}

#[test]
fn rules_for_entries_load_over_stdio_and_a_command_needs_no_webhooks_variables() {
    let rules = "- {name: a, clients: [ci], action: webhook, url: '${HOOK}', secret: '${KEY}'}\nnotify: {url: '${SLACK}'}";
    let mut machine = with_rules(rules);
    machine.fails_with("needs the variable HOOK");
    machine.sources.serves = false;
    assert_eq!(machine.load().config.rules[0].webhook, None);

    let mut machine =
        with_rules(rules).var("HOOK", "http://a.test/").var("KEY", "k3y").var("SLACK", "https://b.test/x");
    machine.sources.stdio = true;
    machine.warns_of(&["would carry calls' arguments over plain HTTP", "no upstream"]);
    let secrets = machine.load().config.secrets.values;
    assert!(["k3y", "https://b.test/x"].iter().all(|secret| secrets.contains(&secret.to_string())));
}

#[test]
fn an_entry_that_matches_but_grants_nothing_can_restrict_and_cannot_allow_or_approve() {
    let rules = "- {name: a, clients: [ops], action: allow}\n- {name: b, clients: [ops], action: approve, approvers: [ops]}";
    let config = with_rules(rules).load().config;
    let [allow, approve] = &config.rules[..] else { panic!("not two rules") };
    assert_eq!((allow.action, approve.action), (Action::Allow, Action::Approve));
    for (entry, expected) in
        [(Some("ci+ops"), [true; 3]), (Some("ci!ops"), [false, true, false]), (None, [false; 3])]
    {
        let caller = Caller::with_entry("ada", entry);
        assert_eq!(
            [allow.covers_caller(&caller), approve.covers_caller(&caller), approve.has_approver(&caller)],
            expected
        );
    }
}

#[test]
fn a_reload_widens_access_unless_the_old_rules_still_stop_all_that_they_did() {
    let config = |rules: &[&str]| {
        let rules: Vec<_> = rules
            .iter()
            .map(|action| format!("{{name: {action}, when: args.{action}, action: {action}}}"))
            .collect();
        Machine::yaml(&format!("rules: [{}]", rules.join(", "))).load().config
    };
    for (old, new, is_wider) in [
        (&["confirm"][..], &["deny", "confirm", "allow"][..], false),
        (&["deny", "allow"], &["deny"], false),
        (&[], &["allow"], false),
        (&["confirm"], &["allow", "confirm"], true),
        (&["deny"], &["confirm", "deny"], true),
        (&["deny", "confirm"], &["confirm", "deny"], true),
        (&["deny"], &[], true),
    ] {
        assert_eq!(!widenings(&config(old), &config(new)).is_empty(), is_wider, "{old:?} to {new:?}");
    }
}

#[test]
fn a_lock_file_as_people_save_it_loads_or_names_what_is_wrong() {
    let config = "pins: enforce\nupstreams: [{name: a, command: x}, {name: b, command: x, pins: off}]";
    let with_lock = |text: &str| Machine::yaml(config).file("etc/portico.lock", text);
    let machine = with_lock(
        "\u{feff}{\r\n\"version\": 1, \"upstreams\": {\"a\": {\"tools\": [{\"name\": \"t\"}]}}}\r\n",
    );
    machine.warns_of(&[]);
    let config = machine.load().config;
    assert_eq!((config.upstreams[1].pins, config.lock.upstreams["a"].definitions.len()), (PinMode::Off, 1));
    assert!(config.files.plain.contains(&machine.path("etc/portico.lock")));

    with_lock(r#"{"version": 1}"#).warns_of(&["portico.lock has nothing of it"]);
    with_lock("[]").fails_with("the lock file has no `version`");
    with_lock("").fails_with("portico.lock:1: the lock file is not valid JSON");
    with_lock("{\n\"upstreams\": {\"a\": {\"tools\": [{}]}}}")
        .fails_with(":2: the lock file is not in the form");
    with_lock(r#"{"version": 2, "upstreams": []}"#).fails_with("a later Portico wrote the lock file");
}
