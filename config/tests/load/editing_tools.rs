//! Switching, renaming and describing an upstream's tools.

use portico_config::edit::Edit;

use crate::{
    Machine,
    editing::{JSON, YAML},
};

fn switch(tool: &str, on: bool) -> Edit {
    let offered = ["get", "delete_a", "delete_b", "delete_c", "get*"].map(String::from).into();
    Edit::SwitchTool { upstream: "a".into(), tool: tool.into(), on, offered }
}

fn present(tool: &str, name: &str, description: &str) -> Edit {
    Edit::PresentTool {
        upstream: "a".into(),
        tool: tool.into(),
        name: name.into(),
        description: description.into(),
    }
}

#[test]
fn switching_a_tool_off_and_on_leaves_no_trace_in_yaml() {
    let machine = Machine::yaml(YAML);
    let rules = "as text\n    tools:\n      deny:\n        - delete_a\n";
    assert_eq!(machine.save(&switch("delete_a", false)), YAML.replace("as text\n", rules));
    assert_eq!(machine.save(&switch("delete_a", true)), YAML);
    machine.refuses(&switch("get*", false), "No rule can name this tool");
}

#[test]
fn one_tool_is_switched_where_patterns_apply() {
    let yaml = Machine::yaml(
        "upstreams: [{name: a, command: x, tools: {allow: [delete_a, delete_c], deny: ['delete_*']}}]",
    );
    let json =
        Machine::json(JSON).file("etc/tool_config.json", r#"{"tools": {"a__delete_*": {"enabled": false}}}"#);
    for machine in [yaml, json] {
        let draft = machine.draft(&switch("delete_b", true)).unwrap();
        assert!(draft.notes[0].contains("`delete_*` was replaced"));
        draft.save().unwrap();
        let rules = machine.load().config.upstreams[0].tools.clone();
        assert_eq!(["delete_a", "delete_b", "delete_c"].map(|tool| rules.shows(tool)), [false, true, false]);
    }
    let machine = Machine::yaml("upstreams: [{name: a, command: x, tools: {allow: [get]}}]");
    machine.save(&switch("get", false));
    assert!(!machine.load().config.upstreams[0].tools.shows("delete_a"));
}

#[test]
fn a_tool_gets_a_name_and_a_description_that_stays_text() {
    for machine in [Machine::yaml(YAML), Machine::json(JSON)] {
        let machine = machine.var("HOME", "/home");
        let description = "Reads ${HOME}:\n# \"all\" of it";
        let before = machine.text();
        machine.save(&present("get", "fetch", description));
        let rules = machine.load().config.upstreams[0].tools.clone();
        assert_eq!((&*rules.rename["get"], &*rules.describe["get"]), ("fetch", description));
        machine.refuses(&present("get", "a b", ""), "A tool's name must be");
        machine.refuses(&present("delete_a", "fetch", ""), "already been given this name");
        assert_eq!(machine.save(&present("get", "", "")), before);
        assert_eq!(machine.load().config.upstreams[0].tools, Default::default());
    }
}
