//! A sign-in with a password, when many other people have grants.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use argon2::{Argon2, Params, password_hash::PasswordHasher};
use http::header;
use reqwest::{Url, redirect::Policy};
use rusqlite::{Connection, params};
use serde_json::{Value, json};

use super::{SAME, Table, upstream};
use crate::{
    client::{Client, Era},
    figures::{Samples, millis},
    gateway::{Running, TOKEN},
};

const SIZES: [usize; 3] = [10, 10_000, 100_000];
const ROUNDS: usize = 9;
/// Nothing connects to either of these.
const PUBLIC_URL: &str = "https://gateway.example.com";
const CALLBACK: &str = "https://app.example.com/callback";
const PASSWORD: &str = "correct horse battery";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

pub async fn run(table: &mut Table<'_>) -> Result<()> {
    // The cheapest hash keeps the check of the password from hiding the rest.
    let hash = Argon2::from(Params::new(64, 1, 1, None)?).hash_password(PASSWORD.as_bytes())?.to_string();
    let login = json!({"users": [{"name": "ada", "password_hash": hash}]});
    let upstreams = [upstream::settings("up", 1, true)?];
    let config =
        json!({"public_url": PUBLIC_URL, "auth_token": TOKEN, "login": login, "upstreams": upstreams});
    let mut medians = Vec::new();
    for grants in SIZES {
        let gateway = Running::portico(config.clone())?;
        let (mut client, tools) = Client::when_ready(&gateway, Era::Modern, "echo").await?;
        let app = App::register(&gateway).await?;
        store_grants(&gateway, grants)?;

        let started = Instant::now();
        app.sign_in().await?;
        let first = millis(started.elapsed());
        let mut times = Samples::default();
        for _ in 0..ROUNDS {
            let before = gateway.process.cpu_times()?;
            let token = app.sign_in().await?;
            times.add(millis(gateway.process.cpu_times()?.since(&before)));
            client.sign_in(&token)?;
            client.echo(&tools[0], None).await?;
        }
        table.row(
            format!("the first sign-in after {grants} grants were stored with no index: ms"),
            first,
            None,
        );
        table.row(format!("a sign-in, {grants} grants: CPU ms"), times.median(), None);
        medians.push(times.median());
    }
    let [few, _, many] = SIZES;
    table.row(
        format!("a sign-in: CPU with {many} grants over that with {few}"),
        medians[2] / medians[0],
        Some(SAME),
    );
    Ok(())
}

/// Writes one grant for each of this many people into the gateway's store, as the first release did.
fn store_grants(gateway: &Running, count: usize) -> Result<()> {
    let now = SystemTime::now();
    let mut grant = json!({
        "person": {"proof": {"password": CHALLENGE}}, "client_id": CHALLENGE, "client_name": "Notes",
        "resource": format!("{PUBLIC_URL}/mcp"), "created": now, "refreshed": now,
        "expires": now + Duration::from_hours(24), "token_hash": CHALLENGE, "replaced": [],
    });
    let mut database = Connection::open(gateway.folder().join("state/state.db"))?;
    let transaction = database.transaction()?;
    for number in 0..count {
        grant["person"]["name"] = format!("user:person{number}").into();
        let record = params![format!("{number:020}"), serde_json::to_vec(&grant)?, i64::MAX];
        transaction.execute("INSERT INTO records VALUES ('grants', ?, ?, ?)", record)?;
    }
    Ok(transaction.commit()?)
}

/// An OAuth client, with its person's browser.
struct App {
    http: reqwest::Client,
    endpoints: String,
    id: String,
}

impl App {
    async fn register(gateway: &Running) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).build()?;
        let endpoints = format!("http://{}/oauth", gateway.address);
        let metadata = json!({"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none"});
        let registered: Value =
            http.post(format!("{endpoints}/register")).json(&metadata).send().await?.json().await?;
        let id = registered["client_id"].as_str().context("the client was not registered")?.to_owned();
        Ok(Self { http, endpoints, id })
    }

    /// Returns the access token.
    async fn sign_in(&self) -> Result<String> {
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", &self.id),
            ("code", &self.code().await?),
            ("code_verifier", VERIFIER),
        ];
        let tokens: Value =
            self.http.post(format!("{}/token", self.endpoints)).form(&form).send().await?.json().await?;
        Ok(tokens["access_token"].as_str().with_context(|| format!("no token in {tokens}"))?.to_owned())
    }

    async fn code(&self) -> Result<String> {
        let url = format!("{}/authorize", self.endpoints);
        let query = [
            ("response_type", "code"),
            ("client_id", &self.id),
            ("redirect_uri", CALLBACK),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
        ];
        let page = self.http.get(Url::parse_with_params(&url, query)?).send().await?;
        let cookie = page.headers().get(header::SET_COOKIE).context("the page sets no cookie")?.to_str()?;
        let cookie = cookie.split(';').next().unwrap_or_default().to_owned();
        let html = page.text().await?;
        let (_, field) = html.split_once(r#"name="request" value=""#).context("the page has no form")?;
        let request = field.split('"').next().unwrap_or_default();

        let form = [("request", request), ("decision", "allow"), ("name", "ada"), ("password", PASSWORD)];
        let post = self.http.post(url).header(header::COOKIE, cookie).header(header::ORIGIN, PUBLIC_URL);
        let answer = post.form(&form).send().await?;
        ensure!(answer.status().is_redirection(), "the sign-in was refused with {}", answer.status());
        let location = Url::parse(answer.headers()[header::LOCATION].to_str()?)?;
        let (_, code) =
            location.query_pairs().find(|(name, _)| name == "code").context("no code was issued")?;
        Ok(code.into_owned())
    }
}
