use std::{fs, path::Path};

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::printed::Printed;
use crate::harness::Launch;

async fn schema() -> Value {
    Printed::by(&Launch::command(&["schema"])).await.json()
}

async fn validator() -> impl Fn(&str) -> Result<(), String> {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler.add_resource("urn:portico", schema().await).unwrap();
    let index = compiler.compile("urn:portico", &mut schemas).unwrap();
    move |yaml| {
        let config: Value = serde_saphyr::from_str(yaml).unwrap();
        schemas.validate(&config, index).map_err(|error| format!("{error:#} in\n{yaml}"))
    }
}

fn texts(folder: &str, extension: &str) -> Vec<String> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let paths = entries
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some(extension.as_ref()));
    let texts: Vec<_> = paths.map(|path| fs::read_to_string(path).unwrap()).collect();
    assert!(!texts.is_empty(), "{folder} has no .{extension}");
    texts
}

#[tokio::test]
async fn every_example_and_every_yaml_block_of_the_manual_is_accepted() {
    let validate = validator().await;
    let pages = [texts("docs", "md"), texts(".", "md")].concat();
    let blocks = pages.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    let blocks: Vec<_> = blocks.filter_map(|block| block.strip_prefix("yaml\n")).map(String::from).collect();
    assert!(!blocks.is_empty());
    for yaml in [blocks, texts("config/examples", "yaml")].concat() {
        validate(&yaml).unwrap();
    }
}

#[tokio::test]
async fn a_variable_may_stand_for_any_single_value() {
    let yaml =
        "{transport: '${T}', page_size: '${N:-0}', rate_limit: {rps: '${R}'}, x-mine: [1], sessions: null,
                 upstreams: [{enabled: '${ON}', args: [1, true], client_capabilities: ['${C}']}]}";
    validator().await(yaml).unwrap();
}

#[tokio::test]
async fn an_unknown_key_or_a_wrong_kind_of_value_is_rejected() {
    let validate = validator().await;
    for yaml in [
        "listen: x",
        "upstreams: [{comand: x}]",
        "upstreams: [{tools: {hide: []}}]",
        "upstreams: [{args: x}]",
        "transport: pigeon",
        "page_size: many",
        "allow_unauthenticated: 7",
    ] {
        assert!(validate(yaml).is_err(), "{yaml}");
    }
}

/// A config for each table in the schema, which has all of that table's keys and then one that is unknown.
fn configs_with_unknown_key(schema: &Value) -> Vec<Value> {
    if let Some(item) = schema.get("items") {
        return configs_with_unknown_key(item).into_iter().map(|config| json!([config])).collect();
    }
    let Some(keys) = schema["properties"].as_object() else { return Vec::new() };
    let whole = keys.keys().map(String::as_str).chain(["unheard_of"]).map(|key| (key, Value::Null)).collect();
    let nested = keys.iter().flat_map(|(key, member)| {
        configs_with_unknown_key(member).into_iter().map(move |config| json!({key: config}))
    });
    nested.chain([whole]).collect()
}

#[tokio::test]
async fn the_loader_knows_each_key_of_each_table_where_the_schema_has_it() {
    let configs = configs_with_unknown_key(&schema().await);
    assert!(configs.len() > 10);
    for mut config in configs {
        // A name and a credential come before the tables inside an entry.
        for (list, key, value) in [("upstreams", "command", "x"), ("clients", "token", "t")] {
            if let Some(entry) = config.pointer_mut(&format!("/{list}/0")) {
                (entry["name"], entry[key]) = (json!("a"), json!(value));
            }
        }
        let launch = Launch::command(&["client-config"]).file("portico.yaml", config.to_string());
        Printed::by(&launch).await.assert_fails(1, "unknown key `unheard_of`");
    }
}

#[tokio::test]
async fn the_schema_names_its_draft_and_its_subject() {
    let mut head = schema().await;
    head.as_object_mut().unwrap().retain(|_, member| !member.is_object());
    assert_snapshot!("head", format!("{head:#}"));
}
