//! Signing in to an upstream that has `oauth`.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use askama::Template;
use axum::{
    extract::{Path, Query, RawQuery, State},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, Uri};
use portico_store::Table;
use portico_upstream::credentials::{Pending, SignedOut};
use serde::{Deserialize, Serialize};

use crate::admin::{Admin, Done, Login, Page, Problem, page::html, words};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct Begun {
    upstream: String,
    pending: Pending,
}

#[derive(Deserialize)]
pub struct Return {
    #[serde(default)]
    state: String,
}

#[derive(Template)]
#[template(path = "admin/returned.html")]
struct Returned {
    page: Page,
    query: String,
}

#[derive(Template)]
#[template(path = "admin/unrenewable.html")]
struct Unrenewable {
    page: Page,
    upstream: String,
    path: String,
    warning: String,
}

fn shelf(admin: &Admin) -> Table<Begun> {
    admin.gateway.store.sealed_shelf("admin_sign_ins")
}

/// Only the login that began a sign-in can finish it.
fn key(login: &Login, state: &str) -> String {
    format!("{} {state}", login.key())
}

fn failed(error: impl ToString) -> Problem {
    Problem::new(StatusCode::BAD_GATEWAY, words::sentence(&error.to_string()))
}

pub async fn begin(
    State(admin): State<Arc<Admin>>,
    login: Login,
    Path(upstream): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Done, Problem> {
    let account = admin.host.accounts.named(&admin.config(), &upstream).map_err(Problem::invalid)?;
    // The browser has to come back to the host for which it has its cookie.
    let mut back = admin.site(&uri, &headers)?;
    back.set_path(&format!("{}/callback", admin.base()));
    let (url, pending) = account.begin(&back).await.map_err(failed)?;
    login.record(&upstream, "began to sign in");
    let key = key(&login, pending.state());
    shelf(&admin).put(&key, &Begun { upstream, pending }, Some(SystemTime::now() + PATIENCE)).await?;
    Ok(Done::said("").then_go(url))
}

/// The issuer's redirect comes without the cookie. A step from a page of the UI's own has it.
pub async fn returned(page: Page, RawQuery(query): RawQuery) -> Response {
    html(&Returned { page, query: query.unwrap_or_default() })
}

pub async fn finish(
    State(admin): State<Arc<Admin>>,
    login: Login,
    page: Page,
    Query(Return { state }): Query<Return>,
    RawQuery(query): RawQuery,
) -> Result<Response, Problem> {
    let Begun { upstream, pending } = shelf(&admin).take(&key(&login, &state)).await?.ok_or_else(|| {
        Problem::not_found("This sign-in is over, or was not begun in this browser. Begin it again.")
    })?;
    let account = admin.host.accounts.named(&admin.config(), &upstream).map_err(Problem::invalid)?;
    let signed_in = account.finish(pending, &query.unwrap_or_default()).await.map_err(failed)?;
    login.record(&upstream, "signed in");
    let path = format!("{}/upstreams/{}", admin.base(), words::escaped(&upstream));
    Ok(match signed_in.warning() {
        Some(warning) => html(&Unrenewable { page, upstream, path, warning: words::sentence(&warning) }),
        None => Redirect::to(&path).into_response(),
    })
}

pub async fn end(
    State(admin): State<Arc<Admin>>,
    login: Login,
    Path(upstream): Path<String>,
) -> Result<Done, Problem> {
    let account = admin.host.accounts.named(&admin.config(), &upstream).map_err(Problem::invalid)?;
    let caveat = match account.sign_out().await.map_err(failed)? {
        SignedOut::Already | SignedOut::Revoked => String::new(),
        SignedOut::Forgotten(why) => format!(" Its tokens work until they expire: {why}."),
    };
    login.record(&upstream, "signed out");
    Ok(Done::said(format_args!("Signed out of {upstream}.{caveat}")))
}
