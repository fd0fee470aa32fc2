//! What the pages show.

use futures_util::StreamExt;
use serde_json::{Value, json};

use super::{Browser, between, with_admin};
use crate::{
    fixture::{Script, Step, closed_port},
    harness::{
        Gateway, Profile, assert_has, assert_mentions, assert_omits, entry, merged, messages, token, within,
    },
    sign_in::flow::{self, App},
};

fn steps(steps: &[Step]) -> String {
    json!({"steps": steps}).to_string()
}

#[tokio::test]
async fn a_crash_shows_with_its_restart_and_what_the_child_wrote_before() {
    let up = Script::child("up").start().await;
    let settings = json!({"restart": {"initial_backoff": "10ms"}, "upstreams": [up.upstream()]});
    let gateway = Gateway::start(with_admin(settings)).await;
    let browser = Browser::logged_in(&gateway).await;
    let client = gateway.client(Profile::LEGACY).await;
    client.call("up__run").await;
    client
        .run("up__run", &[Step::Stderr("last words".into(), 1), Step::Crash, Step::hang()])
        .await
        .error()
        .await;
    let page = browser.sees("/upstreams/up", "<dt>Last error").await;
    assert_mentions(&page, "<dt>Restarts</dt><dd>1</dd>");
    assert_mentions(between(&page, "<pre", "</pre>"), "last words");
    let overview = browser.page("").await;
    for shown in ["1 of 1 upstream up, with 1 tool", "2025-11-25", "exit status: 3", "1 of 2 calls"] {
        assert_mentions(&overview, shown);
    }
}

#[tokio::test]
async fn a_tried_tool_passes_through_the_stack_and_ends_with_the_login() {
    let up = Script::child("up").tools(&["run", "off"]).start().await;
    let limited = up.with(json!({"rate_limit": {"rps": 0.0001, "burst": 2}, "tools": {"deny": ["off"]}}));
    let gateway = Gateway::start(with_admin(json!({"queue_timeout": "0s", "upstreams": [limited]}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let run = async |tool, json: &str| browser.act("/tools/up/call", &[("tool", tool), ("json", json)]).await;
    let content = json!({"content": [
        {"type": "text", "text": r#"{"n":12345678901234567890123}"#},
        {"type": "image", "mimeType": "image/png", "data": "AAAA"},
        {"type": "image", "mimeType": "text/html", "data": "AAAA"},
    ]});
    let shown = run("run", &steps(&[Step::Return(content)])).await;
    assert_mentions(&shown, ": 12345678901234567890123\n}");
    assert_eq!(
        (between(&shown, "src=\"", "\""), shown.matches("src=").count()),
        ("data:image/png;base64,AAAA", 1)
    );
    assert_has(&gateway.journaled(1).await, json!({"via": "admin", "caller": "admin:admin", "tool": "run"}));
    assert_mentions(run("off", "{}").await, "Unknown tool");

    let hanging = steps(&[Step::hang()]);
    let fields = [("tool", "run"), ("json", &hanging)];
    let leaving = async {
        up.wait_for(2, "tools/call").await;
        assert_mentions(run("run", "{}").await, "rate");
        browser.post("/logout", &[]).await;
    };
    assert_eq!(tokio::join!(browser.post("/tools/up/call", &fields), leaving).0.status(), 401);
    up.wait_for_cancellation("tools/call").await;
}

#[tokio::test]
async fn activity_is_filtered_and_live_with_or_without_a_file_and_ends_with_the_login() {
    for journal in [json!({}), json!({"log_file": "-"})] {
        let up = Script::child("up").tools(&["earlier", "later", "other"]).start().await;
        let gateway =
            Gateway::start(with_admin(merged(journal, json!({"upstreams": [up.upstream()]})))).await;
        let browser = Browser::logged_in(&gateway).await;
        let client = gateway.client(Profile::LEGACY).await;
        client.call("up__earlier").await;
        let mut stream = messages(browser.navigate("/activity/stream?tool=*er&status=ok&caller=anon*").await);
        let mut rows = String::new();
        let mut until_it_has = async |tool: &str| {
            while !rows.contains(tool) {
                rows += within("a line", stream.next()).await.unwrap()["rows"].as_str().unwrap();
            }
        };
        until_it_has("earlier").await;
        client.run("up__other", &[Step::Fail(json!({"code": 1, "message": "no"}))]).await.error().await;
        client.call("up__later").await;
        until_it_has("later").await;
        assert_eq!(rows.matches("<tr>").count(), 2, "{rows}");

        let mistaken: Vec<_> =
            messages(browser.navigate("/activity/stream?since=soon").await).collect().await;
        assert_mentions(&mistaken[0]["problem"], "expected a duration");
        browser.post("/logout", &[]).await;
        assert_eq!(within("the stream to end", stream.next()).await, None::<Value>);
    }
}

#[tokio::test]
async fn connect_counts_each_clients_tools_and_shows_no_token() {
    let up = Script::child("up").tools(&["one", "two", "three"]).start().await;
    let clients = [entry("ci", json!({"allow": ["up/t*"], "deny": ["up/two"]}))];
    let gateway = Gateway::start(with_admin(json!({"clients": clients, "upstreams": [up.upstream()]}))).await;
    let page = Browser::logged_in(&gateway).await.page("/connect").await;
    assert_mentions(between(&page, "<b>ci</b>", "</tr>"), r#"<td class="number">1</td>"#);
    assert_mentions(between(&page, "id=\"text-1\"", "</pre>"), &gateway.url("/mcp"));
    assert_omits(page, &token("ci"));
}

#[tokio::test]
async fn a_grant_is_listed_and_revoked() {
    let gateway = flow::start(with_admin(json!({}))).await;
    let browser = Browser::logged_in(&gateway).await;
    let app = App::new(&gateway).await;
    let tokens = app.sign_in("ada").await;
    let page = browser.page("/connect").await;
    assert_mentions(&page, "user:ada");
    browser.act("/connect/revoke", &[("id", between(&page, "name=\"id\" value=\"", "\""))]).await;
    flow::assert_refused(app.refresh(&tokens.refresh, json!({})).await, "invalid_grant");
    assert_omits(browser.page("/connect").await, "user:ada");
    gateway.reported("admin_action", "revoked the grant").await;
}

#[tokio::test]
async fn a_value_that_a_form_hides_as_a_likely_secret_is_in_no_error_either() {
    let keys = [
        "Qq81KqPw7Lm2Vb9Nc4Rt6Yh3",
        "9999456789abcdef0123456789abcdef",
        &"ab12".repeat(8),
        &"cd34".repeat(8),
    ];
    let (closed, _held) = closed_port();
    let gateway = Gateway::start(with_admin(json!({"upstreams": [
        {"name": "up", "command": "sh", "args": ["-c", "echo \"bad $0 $SITE $(cat keys).\" >&2", keys[0]], "env": {"SITE": keys[1]}},
        {"name": "far", "url": format!("http://{closed}/{}/mcp", keys[2]), "headers": {"X-Team": keys[3]}},
    ]})))
    .await;
    std::fs::write(gateway.launch.path("keys"), keys[2..].join(" ")).unwrap();
    let browser = Browser::logged_in(&gateway).await;
    browser.act("/upstreams/up/restart", &[]).await;
    browser.sees("/upstreams/up", "bad *** *** *** ***.").await;
    for path in
        ["", "/upstreams", "/upstreams/up", "/upstreams/up/edit", "/upstreams/far", "/upstreams/far/edit"]
    {
        let page = browser.page(path).await;
        keys.iter().for_each(|key| assert_omits(&page, key));
    }
}
