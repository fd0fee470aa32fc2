//! A secret in every place that a configuration allows, and none in anything that comes out.

use std::{collections::BTreeSet, fs};

use axum::response::IntoResponse;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures_util::StreamExt;
use http::StatusCode;
use serde_json::{Value, json};

use crate::{
    admin::Browser,
    fixture::{Collector, Fixture, RESOURCE, Script, Step, tool},
    harness::{
        Client, Gateway, Launch, MARKER, Profile, assert_mentions, assert_omits, lines, merged, text_of,
    },
};

/// Every secret has this in it, and nothing else does.
const MARK: &str = "s3cr3t";

/// Places that both forms of file have.
const PLACES: &[&str] = &[
    "auth-variable",
    "token-list",
    "session-secret",
    "admin-password",
    "otlp-header",
    "otlp-traces-header",
    "env-literal",
    "env-variable",
    "env-dotenv",
    "env-default",
    "env-url",
    "flag",
    "flag-joined",
    "argument-url",
    "header-bearer",
    "header-key",
    "header-cookie",
    "url-password",
    "url-query",
    "oauth-client",
    "broken-flag",
];
const YAML_PLACES: &[&str] =
    &["auth-token", "client-token", "secret-key", "redact-value", "pattern", "jwks-uri"];
const JSON_PLACES: &[&str] = &["api-key", "bearer-token"];

fn secret(place: &str) -> String {
    format!("{place}-{MARK}-0123")
}

/// Upstreams that repeat every secret that they know in all their output.
struct LeakyUpstreams {
    child: Fixture,
    remote: Fixture,
    /// It refuses every request with the request's own headers and URL.
    refusing: Fixture,
    /// All the secrets, and the header that a URL's password turns into.
    leaked_text: String,
}

impl LeakyUpstreams {
    async fn start(own_places: &[&str]) -> Self {
        let secrets: Vec<_> = PLACES.iter().chain(own_places).map(|place| secret(place)).collect();
        let leaked_text = format!("{} {}", secrets.join(" "), Self::basic());
        let described = |entry| vec![merged(entry, json!({"description": leaked_text}))];
        let child = Script {
            instructions: Some(leaked_text.clone().leak()),
            tools: described(merged(tool("run"), json!({"annotations": {"title": leaked_text}}))),
            prompts: described(json!({"name": "greet"})),
            resources: described(json!({"name": "readme", "uri": "child://readme"})),
            templates: described(json!({"name": "item", "uriTemplate": "child://items/{id}"})),
            ..Script::child("child")
        };
        let returning = |result| [Step::Return(result)];
        let message = json!({"role": "user", "content": {"type": "text", "text": leaked_text}});
        let child = child
            .before(
                "initialize",
                &[Step::Stderr(leaked_text.clone(), 1), Step::Raw(format!("Banner: {leaked_text}"))],
            )
            .before("prompts/get", &returning(json!({"messages": [message]})))
            .before(
                "resources/read",
                &returning(json!({"contents": [{"uri": "child://readme", "text": leaked_text}]})),
            )
            .before("completion/complete", &returning(json!({"completion": {"values": secrets}})));
        let refusing = Script::remote("refusing").intercepting(|uri, received| {
            Some((StatusCode::INTERNAL_SERVER_ERROR, format!("{uri} {:?}", received.headers)).into_response())
        });
        let remote = Script::remote("remote").start().await;
        Self { child: child.start().await, remote, refusing: refusing.start().await, leaked_text }
    }

    fn basic() -> String {
        BASE64_STANDARD.encode(format!("ada:{}", secret("url-password")))
    }

    /// Their entries, with the keys that both forms of file share.
    fn upstreams(&self) -> [Value; 5] {
        let database = |place| format!("postgres://ada:{}@db.invalid/main", secret(place));
        let env = json!({
            "GITHUB_TOKEN": secret("env-literal"),
            "PLAIN": "${SERVICE_API_KEY}",
            "DB_PASSWORD": "${FROM_FILE}",
            "CLIENT_SECRET": format!("${{UNSET:-{}}}", secret("env-default")),
            "DATABASE_URL": database("env-url"),
            "NOTES": "${HOME}",
            "KEY_FILE": "/run/keys/the-first-key.pem",
            "AUTH_MODE": "device-code-flow",
            "GIT_AUTHOR_EMAIL": "ada.lovelace@example.com",
        });
        let joined = format!("--api-key={}", secret("flag-joined"));
        let args = json!([self.child.address, "--token", secret("flag"), joined, database("argument-url")]);
        let headers = json!({
            "Authorization": format!("Bearer {}", secret("header-bearer")),
            "X-Api-Key": secret("header-key"),
            "Cookie": format!("theme=dark; session={}", secret("header-cookie")),
        });
        let password = secret("url-password");
        let key = secret("url-query");
        let address = self.refusing.address;
        [
            self.child.with(json!({"args": args, "env": env})),
            self.remote.with(json!({"headers": headers})),
            self.remote.with(json!({"name": "locked", "oauth": {"client_id": "a", "client_secret": secret("oauth-client")}})),
            self.refusing.with(json!({"url": format!("http://ada:{password}@{address}/mcp?api_key={key}")})),
            json!({"name": "broken", "command": "./absent", "args": ["--password", secret("broken-flag")]}),
        ]
    }

    fn in_yaml(&self) -> Launch {
        Launch::new(json!({
            "auth_token": secret("auth-token"),
            "clients": [{"name": "ada", "token": secret("client-token")}],
            "secret_key": secret("secret-key"),
            "redact": {"values": [secret("redact-value")], "patterns": [r"pattern-\w+-\d+"]},
            "public_url": RESOURCE,
            "oauth": {
                "issuer": format!("http://{}", self.refusing.address),
                "jwks_uri": format!("http://ada:{}@{}/keys", secret("jwks-uri"), self.refusing.address),
            },
            "debug_payload_log": "payloads.jsonl",
            "retry": {"max_retries": 0},
            "upstreams": self.upstreams(),
        }))
    }

    fn in_json(&self) -> Launch {
        let [child, remote, locked, refusing, broken] = self.upstreams();
        let keyed = |key: &str, place| self.refusing.with(json!({key: secret(place)}));
        let servers = json!({
            "child": child,
            "remote": remote,
            "locked": locked,
            "refusing": refusing,
            "broken": broken,
            "keyed": keyed("apiKey", "api-key"),
            "bearing": keyed("bearerToken", "bearer-token"),
        });
        let proxy = json!({"retryHttpToolCall": false, "retryStdioToolCall": false});
        Launch::command(&["serve", "-c", "mcp.json"])
            .file("mcp.json", json!({"mcpServers": servers, "proxy": proxy}).to_string())
    }

    /// Has the secrets come back in every kind of message. All of it ends up in the inbox or the return
    /// value.
    async fn exercise(&self, client: &Client, stranger: &Client) -> Value {
        let leaked_text = &self.leaked_text;
        for list in ["tools/list", "prompts/list", "resources/list", "resources/templates/list"] {
            assert_mentions(client.result(list, json!({})).await, MARKER);
        }
        let reference = json!({"type": "ref/prompt", "name": "child__greet"});
        for (method, params) in [
            ("prompts/get", json!({"name": "child__greet"})),
            ("resources/read", json!({"uri": "child://readme"})),
            ("completion/complete", json!({"ref": reference, "argument": {"name": "a", "value": ""}})),
        ] {
            assert_mentions(client.result(method, params).await, MARKER);
        }
        client.set_log_level("debug").await;
        let log = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": leaked_text}});
        let ask = Step::Ask(json!({"method": "elicitation/create", "params": {"message": leaked_text}}));
        let result = json!({"content": [{"type": "text", "text": leaked_text}], "structuredContent": {secret("flag"): [leaked_text]}, "_meta": {"note": leaked_text}});
        let mut questions = Vec::new();
        for tool in ["child__run", "remote__run"] {
            let steps = [Step::Raw(log.to_string()), ask.clone(), Step::Return(result.clone())];
            let mut call = client.run(tool, &steps).await;
            let question = call.question().await;
            call.answer(&question, &json!({"action": "accept"})).await;
            assert_eq!(call.result().await["_meta"]["portico/redacted"], true);
            questions.push(question);
            let error = json!({"code": 1, "message": leaked_text, "data": {"detail": leaked_text}});
            assert_mentions(client.run(tool, &[Step::Fail(error)]).await.error().await, "***");
        }
        let long = format!("{}{}", "x".repeat(185), secret("flag"));
        for tool in ["refusing__run", "keyed__run", "bearing__run", "broken__run"] {
            client.run(tool, &[]).await.error().await;
        }
        // A client gets its own text back, so only the log and the journal are checked for this.
        for tool in [secret("flag"), long] {
            assert_eq!(stranger.run(&tool, &[]).await.error().await["code"], -32602);
        }
        json!([client.server, questions])
    }
}

async fn admin_pages(gateway: &Gateway, leaky: &LeakyUpstreams) -> String {
    let mut browser = Browser::at(gateway);
    assert_eq!(browser.log_in("admin", &secret("admin-password")).await.status(), 303);
    let mut paths =
        ["", "/upstreams", "/tools", "/tools/remote?tool=run", "/connect"].map(String::from).to_vec();
    for name in ["child", "remote", "refusing", "keyed", "bearing", "broken"] {
        paths.extend([format!("/upstreams/{name}"), format!("/upstreams/{name}/edit")]);
    }
    let mut pages = String::new();
    for path in paths {
        pages += &browser.navigate(&path).await.text().await.unwrap();
    }
    let leaking_call = json!({"steps": [Step::say(&leaky.leaked_text)]}).to_string();
    pages += &browser.act("/tools/remote/call", &[("tool", "run"), ("json", &leaking_call)]).await;
    pages += &lines(browser.navigate("/activity/stream").await).next().await.unwrap();
    for shown in ["‹secret ", "Standard error", "<h2>Result", "upstream_lost"] {
        assert_mentions(&pages, shown);
    }
    pages
}

/// All that a gateway says to its clients and writes down, in the course of successes and failures.
async fn everything_from(mut gateway: Gateway, leaky: &LeakyUpstreams, has_admin: bool) -> String {
    let token = secret("auth-variable");
    let mut output = Vec::new();
    for profile in Profile::BOTH {
        let client = gateway.client_with_token(&token, profile).await;
        output.push(
            leaky.exercise(&client, &gateway.client_with_token(&token, profile).await).await.to_string(),
        );
        output.push(Value::from(client.inbox.all()).to_string());
    }
    let client = gateway.client_with_token(&token, Profile::LEGACY).await;
    let home = gateway.launch.path("").display().to_string();
    let ordinary =
        format!("{home} /run/keys/the-first-key.pem device-code-flow ada.lovelace@example.com dark");
    let result = client.run("child__run", &[Step::say(&ordinary)]).await.result().await;
    assert_eq!((text_of(&result), result.get("_meta")), (&*ordinary, None));

    let dying = [Step::Stderr(leaky.leaked_text.clone(), 1), Step::Crash, Step::hang()];
    output.push(client.run("child__run", &dying).await.error().await.to_string());
    let misplaced = gateway.endpoint("/mcp").with_bearer(&secret("flag")).exchange("{}").await;
    output.push(misplaced.1.to_string());
    output.push(gateway.endpoint("/metrics").with_bearer(&token).page().await);
    if has_admin {
        output.push(admin_pages(&gateway, leaky).await);
    }
    gateway.stop().await;
    let log = gateway.whole_log().await;
    let journal = Value::from(gateway.launch.journal()).to_string();
    assert_mentions(&log, "***");
    assert_mentions(&journal, "***");
    output.extend([log, journal]);
    output.join("\n")
}

#[tokio::test]
async fn secrets_planted_everywhere_appear_in_no_output() {
    // With a store that refuses, no admin can log in.
    for (is_yaml, has_store) in [(true, false), (false, false), (false, true)] {
        let places =
            [if is_yaml { YAML_PLACES } else { JSON_PLACES }, if has_store { &["redis-url"] } else { &[] }];
        let leaky = LeakyUpstreams::start(&places.concat()).await;
        let store = has_store.then(|| format!("redis://:{}@{}", secret("redis-url"), leaky.refusing.address));
        let collector = Collector::start().await;
        let launch = if is_yaml { leaky.in_yaml() } else { leaky.in_json() }
            .file(".env", format!("FROM_FILE={}", secret("env-dotenv")))
            .env("LOGGING", "trace")
            .env("PORTICO_AUTH_TOKEN", secret("auth-variable"))
            .env("ALLOWED_TOKENS", format!("another-token,{}", secret("token-list")))
            .env("SESSION_SECRET", secret("session-secret"))
            .env("ENABLE_ADMIN_UI", "true")
            .env("ADMIN_PASSWORD", secret("admin-password"))
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.url)
            .env("OTEL_EXPORTER_OTLP_HEADERS", format!("x-team=blue,x-api-key={}", secret("otlp-header")))
            .env(
                "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
                format!("Authorization=Bearer%20{}", secret("otlp-traces-header")),
            )
            .env("PORTICO_REDIS_URL", store.unwrap_or_default())
            .env("PORTICO_DRAIN_DELAY", "0s")
            .env("SERVICE_API_KEY", secret("env-variable"));
        let mut output = everything_from(launch.start().await, &leaky, !has_store).await;
        if has_store {
            assert_mentions(Value::from(launch.events("store_unavailable")), "cannot use the store");
        }
        if is_yaml {
            let payloads = fs::read_to_string(launch.path("payloads.jsonl")).unwrap();
            assert_mentions(&payloads, "***");
            assert_mentions(Value::from(launch.events("issuer_unavailable")), "/keys");
            output += &payloads;
        }
        let leaked: BTreeSet<_> =
            output.split([' ', '"', '\n']).filter(|word| word.contains(&MARK[..4])).collect();
        assert!(leaked.is_empty(), "{leaked:#?}");
        assert_omits(output, &LeakyUpstreams::basic());
        assert!(collector.has(b"tools/call") && !collector.has(MARK.as_bytes()));

        // The upstreams did receive the secrets, so the test could have failed.
        assert_eq!(leaky.child.process(1).await.env["DB_PASSWORD"], secret("env-dotenv"));
        assert_eq!(leaky.remote.got("tools/call")[0].headers["x-api-key"], secret("header-key"));
        assert_mentions(format!("{:?}", leaky.refusing.received.all()), &LeakyUpstreams::basic());
    }
}
