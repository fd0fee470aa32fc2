use std::fs;

use crate::Machine;

/// A link to the manual's page, which `cargo package` replaces with a copy.
const MANUAL: &str = include_str!("configuration.md");

fn blocks(language: &str) -> Vec<&'static str> {
    MANUAL.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)).collect()
}

#[test]
fn every_example_loads_without_a_warning() {
    let examples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap();
    let paths: Vec<_> = examples.map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let machine = Machine::new().config(path.to_str().unwrap());
        let tokens = ["GITHUB_TOKEN", "CI_TOKEN", "SCRAPE_TOKEN", "SUPPORT_TOKEN", "LEADS_TOKEN"];
        let machine = tokens.iter().fold(machine, |machine, name| machine.var(name, &format!("a-{name}")));
        machine.var("SLACK_WEBHOOK_URL", "https://hooks.example.com/a").warns_of(&[]);
    }
}

#[test]
fn the_json_and_dotenv_blocks_of_the_manual_load_together() {
    let [servers, tools] = blocks("json")[..] else { panic!("a JSON block is not covered") };
    let machine =
        Machine::json(servers).file("etc/tool_config.json", tools).file("etc/.env", blocks("sh")[0]);
    let machine = machine.var("DOCS_TOKEN", "t");
    machine.warns_of(&[]);
    assert_eq!(machine.load().config.upstreams[0].tools.rename["get_current_time"], "now");
}

/// The names of the keys that a JSON Schema describes, at any depth.
fn keys_in(schema: &serde_json::Value) -> Vec<&str> {
    let own = schema["properties"].as_object().into_iter().flatten();
    let nested = own.flat_map(|(key, member)| [key.as_str()].into_iter().chain(keys_in(member)));
    nested.chain(schema.get("items").into_iter().flat_map(keys_in)).collect()
}

#[test]
fn every_key_is_in_the_manual() {
    let schema = portico_config::json_schema();
    let keys = keys_in(&schema);
    assert!(keys.contains(&"max_description"));
    let is_named = |key: &str| [format!("`{key}`"), format!(" {key}: ")].iter().any(|it| MANUAL.contains(it));
    assert_eq!(keys.into_iter().filter(|key| !is_named(key)).collect::<Vec<_>>(), [""; 0]);
}
