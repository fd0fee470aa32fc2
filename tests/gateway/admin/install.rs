//! The Install page. What the commands do is tested through `portico install`.

use std::fs;

use futures_util::{StreamExt, stream::BoxStream};
use http::Method;
use serde_json::{Value, json};

use super::{Browser, with_admin};
use crate::{
    fixture::Script,
    harness::{Gateway, Launch, Profile, assert_mentions, assert_omits, is_running, lines, until, within},
};

async fn installing(upstream: Value) -> (Launch, Gateway, Browser) {
    let launch = Launch::new(with_admin(json!({"restart": {"enabled": false}, "upstreams": [upstream]})));
    let gateway = launch.start().await;
    let browser = Browser::logged_in(&gateway).await;
    (launch, gateway, browser)
}

fn missing(commands: &[&str]) -> Value {
    json!({"name": "up", "command": "tools/up/run", "install": {"commands": commands}})
}

/// The page's view of the one install.
struct Watcher {
    events: BoxStream<'static, String>,
    output: Vec<String>,
    label: String,
}

impl Watcher {
    async fn of(browser: &Browser) -> Self {
        let events = lines(browser.request(Method::GET, "/install/events").send().await.unwrap());
        Self { events, output: Vec::new(), label: String::new() }
    }

    async fn until(&mut self, label: &str, line: &str) {
        while self.label != label || !self.output.iter().any(|shown| shown.contains(line)) {
            let event = within(line, self.events.next()).await.unwrap();
            let Some(update) = event.strip_prefix("data: ") else { continue };
            let update: Value = serde_json::from_str(update).unwrap();
            if update["fresh"] == true {
                self.output.clear();
            }
            self.output.extend(
                update["lines"].as_array().unwrap().iter().map(|line| line[1].as_str().unwrap().to_owned()),
            );
            self.label = update["standing"]["label"].as_str().unwrap().to_owned();
        }
    }
}

#[tokio::test]
async fn an_upstream_comes_up_once_it_is_installed() {
    let up = Script::child("up").start().await;
    let mut upstream = up.upstream();
    let link = format!("ln -s '{}' up/run", upstream["command"].as_str().unwrap());
    (upstream["command"], upstream["install"]) =
        (json!("tools/up/run"), json!({"commands": ["mkdir up", link]}));
    let (_launch, gateway, browser) = installing(upstream).await;
    assert_mentions(browser.page("/install").await, "Not installed");

    assert_eq!(browser.post("/install/up/start", &[]).await.status(), 200);
    Watcher::of(&browser).await.until("Installed", "succeeded").await;
    let client = gateway.client(Profile::LEGACY).await;
    until("its tools", async || client.tools().await.contains(&"up__run".to_owned())).await;
    gateway.reported("admin_action", "the install succeeded").await;
}

#[tokio::test]
async fn output_is_live_and_a_cancelled_install_leaves_no_process_and_can_be_retried() {
    let command = "mkdir up; test -e pid || { sleep 600 & echo $! > pid; echo waiting; wait; }";
    let (launch, _gateway, browser) = installing(missing(&[command, "touch up/last"])).await;
    let mut watcher = Watcher::of(&browser).await;
    browser.post("/install/up/start", &[]).await;
    until("the command", async || {
        fs::read_to_string(launch.path("tools/pid")).is_ok_and(|pid| pid.ends_with('\n'))
    })
    .await;
    watcher.until("Installing", "waiting").await;
    assert_eq!(browser.post("/install/up/start", &[]).await.status(), 409);

    assert_eq!(browser.post("/install/up/cancel", &[]).await.status(), 200);
    watcher.until("Cancelled", "was cancelled").await;
    let sleeper = fs::read_to_string(launch.path("tools/pid")).unwrap().trim().parse().unwrap();
    until("the command's child to end", async || !is_running(sleeper)).await;
    assert!(!launch.path("tools/up/last").exists());

    browser.post("/install/up/start", &[]).await;
    watcher.until("Installed", "up.unfinished-1").await;
    assert!(launch.path("tools/up/last").exists());
}

#[tokio::test]
async fn a_flood_is_bounded_and_neither_secrets_nor_markup_get_through() {
    let (_launch, _gateway, browser) =
        installing(missing(&["seq 50000; echo '<b>' --token=hush-hush-hush; exit 3"])).await;
    browser.post("/install/up/start", &[]).await;
    Watcher::of(&browser).await.until("Failed", "exit status: 3").await;
    let mut latecomer = Watcher::of(&browser).await;
    latecomer.until("Failed", "<b> --token=***").await;
    assert_eq!(latecomer.output.len(), 2000);
    let page = browser.page("/install").await;
    ["hush", "<b>"].into_iter().for_each(|text| assert_omits(&page, text));
    assert_eq!(browser.post("/install/other/start", &[]).await.status(), 404);
}
