//! An upstream that wants tokens, the strict issuer that gives them, and a person who signs in.

use std::{collections::HashMap, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use axum::{
    Form, Json, Router,
    extract::{Query, State},
    response::{IntoResponse, Redirect, Response},
    routing::{get, post},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{HeaderMap, StatusCode, Uri};
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Child,
    sync::RwLock,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{Fixture, Received, Script, host},
    harness::{Launch, Record, http_client, merged, within},
};

/// Every token and secret has this in it.
pub const MARK: &str = "s3cr3t";
pub const SECRET: &str = "client-s3cr3t-0123";
const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource/mcp";

pub type Parameters = HashMap<String, String>;

/// What the issuer and the upstream know. A test may change it while they run.
#[derive(Default)]
pub struct IssuerState {
    pub metadata: Value,
    pub resource: Value,
    /// More members for each token response.
    pub extras: Value,
    /// What the token endpoint answers instead.
    pub token_override: Option<fn() -> Response>,
    /// The scope that a tool call needs.
    pub scope: Option<&'static str>,
    pub refuses_all: bool,
    /// The only `resource` that the issuer takes, if it is not the upstream's own. An empty one is none.
    pub audience: Option<&'static str>,
    /// What the challenge says instead of where the upstream's metadata is.
    pub named_metadata: Option<String>,
    /// The valid tokens, with their scopes.
    pub access: HashMap<String, String>,
    pub refresh: HashMap<String, String>,
    codes: HashMap<String, Parameters>,
    serial: u32,
}

#[derive(Default)]
pub struct Issuer {
    pub state: Mutex<IssuerState>,
    /// Each request to the token endpoint, with `basic` for its credentials.
    pub requests: Record<Parameters>,
    pub registrations: Record<Value>,
    /// The token endpoint does its work, and then waits for this before it answers.
    pub response_gate: RwLock<()>,
}

type Shared = State<Arc<Issuer>>;

impl IssuerState {
    fn next(&mut self, kind: &str) -> String {
        self.serial += 1;
        format!("{kind}-{MARK}-{:04}", self.serial)
    }

    /// The scope that a token request has a right to.
    fn grant(&mut self, form: &Parameters) -> Option<String> {
        match &*form["grant_type"] {
            "authorization_code" => {
                let asked = self.codes.remove(&form["code"])?;
                let proof = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, form["code_verifier"].as_bytes()));
                let is_same = |name| asked.get(name) == form.get(name);
                (proof == asked["code_challenge"] && is_same("redirect_uri") && is_same("resource"))
                    .then(|| asked.get("scope").cloned().unwrap_or_default())
            }
            "refresh_token" => self.refresh.remove(&form["refresh_token"]),
            _ => (form.get("basic")? == &format!("robot:{SECRET}")).then(|| form["scope"].clone()),
        }
    }

    fn token(&mut self, form: &Parameters) -> Response {
        if let Some(token_override) = self.token_override {
            return token_override();
        }
        let resource = form.get("resource").map_or("", String::as_str);
        if self.audience.or(self.resource["resource"].as_str()) != Some(resource) {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_target"}))).into_response();
        }
        let Some(scope) = self.grant(form) else {
            let echo = form.get("refresh_token").or(form.get("basic"));
            let error = json!({"error": "invalid_grant", "error_description": echo});
            return (StatusCode::BAD_REQUEST, Json(error)).into_response();
        };
        let access = self.next("access");
        let refresh = self.next("refresh");
        self.access.insert(access.clone(), scope.clone());
        self.refresh.insert(refresh.clone(), scope);
        let tokens = json!({"access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600});
        Json(merged(tokens, self.extras.clone())).into_response()
    }

    /// The upstream's answer to a request that it does not let in.
    fn guard(&self, uri: &Uri, received: &Received) -> Option<Response> {
        if uri.path() == RESOURCE_METADATA {
            return Some(Json(&self.resource).into_response());
        }
        let token = received.headers.get("authorization").and_then(|value| value.to_str().ok());
        let granted = token.and_then(|token| self.access.get(token.strip_prefix("Bearer ")?));
        let needed = self.scope.filter(|_| received.message["method"] == "tools/call");
        let (status, details) = match (granted.filter(|_| !self.refuses_all), needed) {
            (None, _) => (StatusCode::UNAUTHORIZED, r#"scope="read""#.to_owned()),
            (Some(granted), Some(needed)) if !granted.contains(needed) => {
                (StatusCode::FORBIDDEN, format!(r#"error="insufficient_scope", scope="{needed}""#))
            }
            _ => return None,
        };
        let host = received.headers["host"].to_str().unwrap();
        let named =
            self.named_metadata.clone().unwrap_or_else(|| format!("http://{host}{RESOURCE_METADATA}"));
        let challenge = format!(r#"Bearer {details}, resource_metadata="{named}""#);
        Some((status, [("www-authenticate", challenge)]).into_response())
    }
}

async fn authorize(State(issuer): Shared, Query(asked): Query<Parameters>) -> Redirect {
    let mut state = issuer.state.lock();
    let code = state.next("code");
    let name = state.metadata["issuer"].as_str().unwrap().replace("{tenantid}", "t-1");
    let answer = [("code", &code), ("state", &asked["state"]), ("iss", &name)];
    let back = Url::parse_with_params(&asked["redirect_uri"], answer).unwrap();
    state.codes.insert(code, asked);
    Redirect::to(back.as_str())
}

async fn token(State(issuer): Shared, headers: HeaderMap, Form(mut form): Form<Parameters>) -> Response {
    if let Some(basic) = headers.get("authorization") {
        let pair = BASE64_STANDARD.decode(&basic.as_bytes()["Basic ".len()..]).unwrap();
        form.insert("basic".into(), String::from_utf8(pair).unwrap());
    }
    let response = issuer.state.lock().token(&form);
    issuer.requests.push(form);
    drop(issuer.response_gate.read().await);
    response
}

async fn register(State(issuer): Shared, Json(application): Json<Value>) -> impl IntoResponse {
    issuer.registrations.push(application.clone());
    (
        StatusCode::CREATED,
        Json(merged(application, json!({"client_id": "registered", "client_secret": SECRET}))),
    )
}

async fn revoke(State(issuer): Shared, Form(form): Form<Parameters>) {
    let mut state = issuer.state.lock();
    state.access.remove(&form["token"]);
    state.refresh.remove(&form["token"]);
}

pub struct Rig {
    pub issuer: Arc<Issuer>,
    pub upstream: Fixture,
    /// `portico` with no arguments, beside a config with that upstream.
    pub portico: Launch,
    _serving: AbortOnDropHandle<()>,
}

impl Rig {
    pub async fn start() -> Self {
        Self::with(Script::remote("vault"), json!({})).await
    }

    pub async fn with(script: Script, oauth: Value) -> Self {
        let issuer = Arc::<Issuer>::default();
        let metadata = async |State(issuer): Shared| Json(issuer.state.lock().metadata.clone());
        let router = Router::new()
            .route("/tenant/.well-known/openid-configuration", get(metadata))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/register", post(register))
            .route("/revoke", post(revoke));
        let (url, _serving) = host(router.with_state(Arc::clone(&issuer))).await;
        let guard = Arc::clone(&issuer);
        let upstream = script.intercepting(move |uri, received| guard.state.lock().guard(uri, received));
        let upstream = upstream.start().await;
        let name = format!("{url}/tenant");
        *issuer.state.lock() = IssuerState {
            resource: json!({"resource": upstream.upstream()["url"], "authorization_servers": [name]}),
            metadata: json!({
                "issuer": name,
                "authorization_endpoint": format!("{url}/authorize"),
                "token_endpoint": format!("{url}/token"),
                "registration_endpoint": format!("{url}/register"),
                "revocation_endpoint": format!("{url}/revoke"),
                "code_challenge_methods_supported": ["S256"],
                "authorization_response_iss_parameter_supported": true,
            }),
            extras: json!({}),
            ..IssuerState::default()
        };
        let rig = Self { issuer, upstream, portico: Launch::command(&[]), _serving };
        rig.configure(json!({}), json!({"oauth": oauth}));
        rig
    }

    /// Writes the config, with these settings for the gateway and for the upstream.
    pub fn configure(&self, gateway: Value, upstream: Value) {
        let config = merged(gateway, json!({"upstreams": [self.upstream.with(upstream)]}));
        self.portico.clone().file("portico.yaml", config.to_string());
    }

    pub fn command(&self, arguments: &[&str]) -> Launch {
        self.portico.clone().args(arguments)
    }

    pub async fn begin(&self) -> Login {
        Login::begin(&self.command(&["login", "vault"])).await
    }

    /// Signs in, and returns the parameters of the page that the person was sent to.
    pub async fn sign_in(&self) -> Parameters {
        let login = self.begin().await;
        let asked = login.page.query_pairs().into_owned().collect();
        assert_eq!(http_client().get(login.answer().await).send().await.unwrap().status(), 200);
        login.ended(0).await;
        asked
    }

    pub fn state(&self) -> parking_lot::MutexGuard<'_, IssuerState> {
        self.issuer.state.lock()
    }

    pub fn refreshes(&self) -> usize {
        self.issuer.requests.matching(|form| form["grant_type"] == "refresh_token").len()
    }
}

/// A running `portico login`, which waits for the user to sign in.
pub struct Login {
    process: Child,
    pub page: Url,
}

impl Login {
    pub async fn begin(launch: &Launch) -> Self {
        let mut process = launch.process();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let Some(page) = within("the address to open", lines.next_line()).await.unwrap() else {
            panic!("{:?}", process.wait_with_output().await)
        };
        Self { process, page: page.parse().unwrap() }
    }

    /// Where the issuer sends the browser.
    pub async fn answer(&self) -> String {
        let response = http_client().get(self.page.clone()).send().await.unwrap();
        response.headers()["location"].to_str().unwrap().to_owned()
    }

    pub async fn paste(&mut self, text: &str) {
        self.process.stdin.as_mut().unwrap().write_all(text.as_bytes()).await.unwrap();
    }

    /// Waits for it to end with this status, and returns what it said.
    pub async fn ended(self, status: i32) -> String {
        let output = within("the login to end", self.process.wait_with_output()).await.unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}
