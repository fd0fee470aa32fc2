//! Skills, from one upstream and from several that chose the same URIs.

use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script, ServerTransport, Step},
    harness::{Client, Era, Gateway, Launch, Profile, assert_mentions, assert_omits, column, entry, merged},
};

const EXTENSION: &str = "io.modelcontextprotocol/skills";
const SECRET: &str = "a-secret-of-the-config-0123";
const MAIN: &str = "skill://pdf/SKILL.md";
const DIGEST: &str = "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";

fn skill(root: &str, description: &str) -> Value {
    let files = ["SKILL.md", "notes/a.md"]
        .map(|file| json!({"uri": format!("{root}/{file}"), "digest": DIGEST, "size": 1}));
    let name = root.rsplit('/').next();
    json!({"uri": files[0]["uri"], "frontmatter": {"name": name, "description": description}, "resources": files})
}

/// A server that lists one skill on each page, except for the last. It lists none of their files, each of which holds `text`.
async fn server(name: &str, skills: Vec<Value>, text: &str) -> Fixture {
    let text = text.to_owned();
    let mut script = Script::new(name, ServerTransport::Json, &[Era::Legacy, Era::Modern]).intercepting(
        move |_, received| {
            let params = &received.message["params"];
            let uri = params["uri"].as_str().unwrap_or_default();
            let files = || skills.iter().flat_map(|skill| column(&skill["resources"], "uri"));
            let result = match received.message["method"].as_str()? {
                "skills/list" => {
                    let page: usize = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                    let next = (page + 2 < skills.len()).then(|| (page + 1).to_string());
                    Some(json!({"skills": [skills[page]], "nextCursor": next, "ttlMs": 1000 * skills.len()}))
                }
                "skills/get" => {
                    skills.iter().find(|skill| skill["uri"] == uri).map(|skill| json!({"skill": skill}))
                }
                "resources/read" => {
                    files().any(|file| file == uri).then(|| json!({"contents": [{"uri": uri, "text": text}]}))
                }
                "resources/directory/read" => files()
                    .find(|file| *file == format!("{uri}/a.md"))
                    .map(|file| json!({"resources": [{"uri": file, "name": "a.md"}]})),
                _ => return None,
            };
            let body = result.map_or(
                json!({"error": {"code": -32602, "message": "Unknown"}}),
                |result| json!({"result": result}),
            );
            Some(
                axum::Json(merged(json!({"jsonrpc": "2.0", "id": received.message["id"]}), body))
                    .into_response(),
            )
        },
    );
    script.capabilities["extensions"] = json!({EXTENSION: {"directoryRead": true}});
    script.start().await
}

/// A server with the skill `pdf`, one more that it lists, and one that it does not.
async fn usual(name: &str) -> Fixture {
    let roots = ["skill://pdf".into(), format!("{name}-repo://own"), format!("skill://unlisted-{name}")];
    server(name, roots.iter().map(|root| skill(root, name)).collect(), name).await
}

async fn all_skills(client: &Client) -> Vec<Value> {
    let mut skills = Vec::new();
    let mut params = json!({});
    loop {
        let page = client.result("skills/list", params).await;
        skills.extend(page["skills"].as_array().unwrap().clone());
        let Some(cursor) = page.get("nextCursor") else { return skills };
        params = json!({"cursor": cursor});
    }
}

/// Checks that a skill's entry, files and folder all come from the upstream that its description names.
async fn assert_usable(client: &Client, skill: &Value) {
    assert_eq!(client.result("skills/get", json!({"uri": skill["uri"]})).await["skill"], *skill);
    for uri in column(&skill["resources"], "uri") {
        let read = client.result("resources/read", json!({"uri": uri})).await;
        assert_eq!(read["contents"], json!([{"uri": uri, "text": skill["frontmatter"]["description"]}]));
    }
    let file = skill["resources"][1]["uri"].as_str().unwrap();
    let folder = client.result("resources/directory/read", json!({"uri": file.strip_suffix("/a.md")})).await;
    assert_eq!(column(&folder["resources"], "uri"), [file]);
}

#[tokio::test]
async fn the_skills_of_one_upstream_arrive_unchanged() {
    let up = usual("up").await;
    let gateway = Gateway::of(&[&up]).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        assert_eq!(client.server["capabilities"]["extensions"][EXTENSION], json!({"directoryRead": true}));
        let skills = all_skills(&client).await;
        assert_eq!(skills, [skill("skill://pdf", "up"), skill("up-repo://own", "up")]);
        for skill in skills.iter().chain([&skill("skill://unlisted-up", "up")]) {
            assert_usable(&client, skill).await;
        }
        for params in [json!({"uri": "skill://other/SKILL.md"}), json!({})] {
            assert_eq!(client.error("skills/get", params).await["code"], -32602);
        }
        assert_eq!(client.error("skills/list", json!({"cursor": "1"})).await["code"], -32602);
    }
}

#[tokio::test]
async fn every_listed_uri_leads_to_its_own_upstream_even_at_a_gateway_that_has_listed_nothing() {
    let upstreams = [Script::child("plain").start().await, usual("one").await, usual("two").await];
    let launch = Launch::new(json!({"upstreams": upstreams.each_ref().map(Fixture::upstream)}));
    let mut first = launch.start().await;
    let client = first.client(Profile::MODERN).await;
    let skills = all_skills(&client).await;
    let expected = [
        MAIN,
        "skill://two.portico/pdf/SKILL.md",
        "one-repo://one.portico/own/SKILL.md",
        "two-repo://two.portico/own/SKILL.md",
    ];
    assert_eq!(column(&json!(skills), "uri"), expected);
    let page = client.result("skills/list", json!({})).await;
    assert!(page["ttlMs"] == 3000 && page["cacheScope"] == "private", "{page}");
    first.stop().await;

    let second = launch.start().await;
    let client = second.client(Profile::MODERN).await;
    for skill in skills.iter().rev().chain([&skill("skill://unlisted-two", "two")]) {
        assert_usable(&client, skill).await;
    }
    assert!(upstreams[0].got("skills/list").is_empty());
    let at_two = Client::over_http(second.endpoint("/mcp/two"), Profile::MODERN).await;
    assert_eq!(all_skills(&at_two).await[0], skill("skill://pdf", "two"));
}

#[tokio::test]
async fn a_caller_has_the_skills_of_those_upstreams_whose_resources_it_may_use() {
    let upstreams = [usual("one").await, usual("two").await];
    let clients =
        [entry("ada", json!({"allow": ["one/run", "two"]})), entry("bob", json!({"allow": ["one/run"]}))];
    let gateway =
        Gateway::start(json!({"clients": clients, "upstreams": upstreams.each_ref().map(Fixture::upstream)}))
            .await;
    let (ada, bob) = gateway.ada_and_bob(Profile::MODERN).await;
    let skills = all_skills(&ada).await;
    assert_eq!(skills, [skill("skill://pdf", "two"), skill("two-repo://own", "two")]);
    assert_usable(&ada, &skills[0]).await;

    assert!(
        bob.server["capabilities"]["extensions"][EXTENSION].is_null() && all_skills(&bob).await.is_empty()
    );
    for client in [&ada, &bob] {
        for method in ["skills/get", "resources/read", "resources/directory/read"] {
            assert_eq!(
                client.error(method, json!({"uri": "skill://one.portico/pdf/SKILL.md"})).await["code"],
                -32602
            );
        }
    }
    assert!(
        upstreams[0]
            .received
            .matching(|it| it.text.contains("skill:/") || it.text.contains("skills/"))
            .is_empty()
    );
}

#[tokio::test]
async fn what_would_have_to_be_redacted_is_withheld_and_nothing_else_is_touched() {
    let skills =
        ["skill://pdf", "skill://leaky", "skill://unlisted"].into_iter().zip(["Fine", SECRET, "Fine"]);
    let leaky = server("leaky", skills.map(|(root, text)| skill(root, text)).collect(), SECRET).await;
    let long = "x".repeat(5000);
    let large = server("large", vec![skill("skill://pdf", &long); 2], &long).await;
    let redact = json!({"values": [SECRET], "patterns": ["[0-9a-f]{40}"]});
    let upstreams = [leaky.upstream(), large.with(json!({"max_result_bytes": 1024}))];
    let gateway = Gateway::start(json!({"redact": redact, "upstreams": upstreams})).await;
    let client = gateway.client(Profile::MODERN).await;
    let skills = all_skills(&client).await;
    assert_eq!(skills, [skill("skill://pdf", "Fine"), skill("skill://large.portico/pdf", &long)]);
    assert_usable(&client, &skills[1]).await;
    for (method, uri) in [
        ("resources/read", MAIN),
        ("resources/read", "skill://leaky.portico/pdf/notes/a.md"),
        ("skills/get", "skill://leaky/SKILL.md"),
    ] {
        let error = client.error(method, json!({"uri": uri})).await;
        assert_mentions(&error, "withheld");
        assert_omits(&error, SECRET);
    }
}

#[tokio::test]
async fn an_upstream_that_fails_leaves_the_others_listed_and_the_list_uncached() {
    let up = usual("up").await;
    let mut broken = Script::child("broken");
    broken.capabilities["extensions"] = json!({EXTENSION: {}});
    let broken = broken.start().await;
    let gateway = Gateway::of(&[&up, &broken]).await;
    let client = gateway.client(Profile::MODERN).await;
    assert_eq!(client.server["capabilities"]["extensions"][EXTENSION], json!({}));
    let page = client.result("skills/list", json!({})).await;
    assert!(page["skills"][0]["uri"] == MAIN && page["ttlMs"] == 0, "{page}");
    let alone = Client::over_http(gateway.endpoint("/mcp/broken"), Profile::MODERN).await;
    assert_mentions(alone.error("skills/list", json!({})).await, "Method not found");
}

#[tokio::test]
async fn a_link_to_a_skills_file_leads_to_its_sender_and_leaves_the_listed_uri_alone() {
    let upstreams = [usual("one").await, usual("two").await];
    let gateway = Gateway::of(&upstreams.each_ref()).await;
    let client = gateway.client(Profile::MODERN).await;
    let linking = [Step::Return(json!({"content": [{"type": "resource_link", "name": "pdf", "uri": MAIN}]}))];
    for name in ["one", "two"] {
        let link =
            client.run(&format!("{name}__run"), &linking).await.result().await["content"][0]["uri"].take();
        assert_eq!(client.result("resources/read", json!({"uri": link})).await["contents"][0]["text"], name);
    }
    assert_usable(&client, &skill("skill://pdf", "one")).await;
}
