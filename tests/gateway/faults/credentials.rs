//! Gives each caller credentials of their own, and checks those of every message that an upstream has received.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use reqwest::Url;
use serde_json::{Value, json};

use super::{CALLERS, OAUTH, SHARED_KEY, UPSTREAMS, call_log::CallLog};
use crate::{
    fixture::Received,
    harness::{Gateway, entry, merged},
    sign_in::flow::Page,
    upstream_oauth::rig::Issuer,
};

/// The owner of the key that is in the configuration.
const EVERYONE: &str = "everyone";

/// A caller's entry under `clients`. Each of its keys begins with its name.
pub fn client(caller: &str, generation: u16) -> Value {
    entry(caller, json!({"secrets": {"key": format!("{caller}-has-key-{generation}")}}))
}

/// Adds to an upstream's entry every kind of credential that it can take.
pub fn added_to(mut upstream: Value) -> Value {
    let name = upstream["name"].as_str().unwrap().to_owned();
    let is_child = upstream["url"].is_null();
    let place = if is_child { "env" } else { "headers" };
    if SHARED_KEY.contains(&&*name) {
        return merged(upstream, json!({place: {"KEY": format!("{EVERYONE}-has-key-0")}}));
    }
    upstream["caller_secrets"] = json!({"key": "A key"});
    upstream[place] = json!({"KEY": "${caller.secrets.key}", "CALLER": "${caller.name}"});
    if !is_child {
        upstream[place]["IDENTITY"] = "${caller.jwt}".into();
    }
    if name == OAUTH {
        upstream["oauth"] = json!({"per_caller": true});
    }
    upstream
}

/// Signs each caller in at the issuer. That has no users, so a caller's name is given to it as the scope, which it
/// keeps for every later token of that sign-in.
pub async fn connect_accounts(gateway: &Gateway) {
    for caller in CALLERS {
        let page = Page::of_caller(gateway, caller).await;
        let leaving = page.press(&format!("connect/{OAUTH}"), json!({"action": "connect"})).await;
        let mut url = Url::parse(leaving.location()).unwrap();
        let mut query: HashMap<_, _> = url.query_pairs().into_owned().collect();
        query.insert("scope".into(), caller.into());
        url.query_pairs_mut().clear().extend_pairs(query);
        let callback = Url::parse(Page::default().open(url.as_str()).await.location()).unwrap();
        let callback = gateway.url(&format!("{}?{}", callback.path(), callback.query().unwrap()));
        assert_eq!(page.open(&callback).await.follow().await.badge(OAUTH), "Connected");
    }
}

pub struct Credentials {
    issuer: Arc<Issuer>,
    /// The owners of the access tokens that the issuer has forgotten.
    expired: HashMap<String, String>,
    /// Whose credentials the first request of each upstream's session had.
    sessions: HashMap<(&'static str, String), Option<String>>,
    /// How many calls and subscriptions were checked at each upstream.
    pub checked: BTreeMap<&'static str, usize>,
}

impl Credentials {
    pub fn new(issuer: Arc<Issuer>) -> Self {
        Self { issuer, expired: HashMap::new(), sessions: HashMap::new(), checked: BTreeMap::new() }
    }

    /// Has the upstream refuse a caller's access tokens, so that the gateway must refresh them.
    pub fn expire_tokens(&mut self, caller: &str) {
        self.expired.extend(self.issuer.state.lock().access.extract_if(|_, owner| owner == caller));
    }

    pub fn check(&mut self, upstream: &'static str, messages: &[Received], call_log: &CallLog) {
        for received in messages {
            let owners = self.owners(upstream, received);
            if let Some(fault) = self.fault(upstream, received, &owners) {
                call_log
                    .report_violation(format!("{upstream} got {fault}: {owners:?} for {}", received.text));
            }
        }
    }

    fn fault(
        &mut self,
        upstream: &'static str,
        received: &Received,
        owners: &[Option<String>],
    ) -> Option<&'static str> {
        let owner = &owners[0];
        if owners.iter().any(|other| other != owner) {
            return Some("mixed credentials");
        }
        if let Some(session) = value(received, "mcp-session-id")
            && self.sessions.entry((upstream, session.into())).or_insert_with(|| owner.clone()) != owner
        {
            return Some("another's session");
        }
        let method = received.message["method"].as_str().unwrap_or_default();
        let Some(caller) = caller_of(&received.message) else {
            // Only the instance that reads the lists has no credentials.
            let needs_owner = matches!(method, "tools/call" | "resources/subscribe");
            return (needs_owner && owner.is_none()).then_some("no credentials");
        };
        *self.checked.entry(upstream).or_default() += 1;
        let expected = if SHARED_KEY.contains(&upstream) { EVERYONE } else { caller };
        (owner.as_deref() != Some(expected)).then_some("the wrong credentials")
    }

    /// Whose each credential is, of those that this upstream should get.
    fn owners(&self, upstream: &str, received: &Received) -> Vec<Option<String>> {
        // A child that reads the lists has a placeholder for each value.
        let known =
            |name: &str| CALLERS.iter().chain([&EVERYONE]).find(|it| **it == name).map(|it| it.to_string());
        let mut owners = vec![value(received, "KEY").and_then(|key| known(key.split_once("-has-key-")?.0))];
        if SHARED_KEY.contains(&upstream) {
            return owners;
        }
        owners.push(value(received, "CALLER").and_then(known));
        if received.env.is_null() {
            owners.push(value(received, "IDENTITY").map(subject));
        }
        if upstream == OAUTH {
            owners.push(value(received, "authorization").map(|header| self.token_owner(header)));
        }
        owners
    }

    fn token_owner(&self, header: &str) -> String {
        let token = header.trim_start_matches("Bearer ");
        let state = self.issuer.state.lock();
        state.access.get(token).or(self.expired.get(token)).map_or("an unknown token".into(), String::clone)
    }

    pub fn missing_cases(&self) -> impl Iterator<Item = String> {
        let unchecked = UPSTREAMS.into_iter().filter(|(name, ..)| !self.checked.contains_key(name));
        let unchecked = unchecked.map(|(name, ..)| format!("no credential was checked at {name}"));
        let refreshes = self.issuer.requests.matching(|form| form["grant_type"] == "refresh_token");
        unchecked.chain(refreshes.is_empty().then(|| "no token was refreshed".into()))
    }
}

/// A header of a request, or a variable of the child that read a message.
fn value<'a>(received: &'a Received, name: &str) -> Option<&'a str> {
    received.env[name].as_str().or_else(|| received.headers.get(name)?.to_str().ok())
}

fn subject(jwt: &str) -> String {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&claims).unwrap()["sub"].as_str().unwrap().into()
}

/// The caller that the tag in a call or a subscription names.
fn caller_of(message: &Value) -> Option<&str> {
    let params = &message["params"];
    let uri = params["uri"].as_str().or(params["notifications"]["resourceSubscriptions"][0].as_str());
    let tag =
        params["arguments"]["steps"][0]["Note"].as_str().or_else(|| Some(uri?.split_once("://items/")?.1));
    Some(tag?.split_once('-')?.0)
}
