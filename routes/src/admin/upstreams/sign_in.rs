//! Signing in to an upstream that has `oauth`.

use std::time::{Duration, SystemTime};

use askama::Template;
use axum::{
    extract::{Path, Query, RawQuery},
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderMap, StatusCode, Uri};
use portico_store::Table;
use portico_upstream::credentials::{Pending, SignedOut};
use serde::{Deserialize, Serialize};

use crate::admin::{Admin, AdminError, AdminState, Done, Login, Page, Result, html, words};

const SIGN_IN_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
struct PendingSignIn {
    upstream: String,
    pending: Pending,
}

#[derive(Deserialize)]
pub struct CallbackQuery {
    #[serde(default)]
    state: String,
}

#[derive(Template)]
#[template(path = "admin/returned.html")]
struct ReturnedPage {
    page: Page,
    query: String,
}

#[derive(Template)]
#[template(path = "admin/unrenewable.html")]
struct UnrenewablePage {
    page: Page,
    upstream: String,
    path: String,
    warning: String,
}

fn table(admin: &Admin) -> Table<PendingSignIn> {
    admin.gateway.store.encrypted_table("admin_sign_ins")
}

/// Only the login that began a sign-in can finish it.
fn key(login: &Login, state: &str) -> String {
    format!("{} {state}", login.key)
}

fn failed(error: impl ToString) -> AdminError {
    AdminError::new(StatusCode::BAD_GATEWAY, words::sentence(&error.to_string()))
}

pub async fn begin(
    admin: AdminState,
    login: Login,
    Path(upstream): Path<String>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Done> {
    let account = admin.account(&upstream)?;
    // The browser has to come back to the host for which it has its cookie.
    let mut redirect_uri = admin.site(&uri, &headers)?;
    redirect_uri.set_path(&format!("{}/callback", admin.base()));
    let (url, pending) = account.begin(&redirect_uri).await.map_err(failed)?;
    login.record(&upstream, "began to sign in");
    let key = key(&login, pending.state());
    let expiry = SystemTime::now() + SIGN_IN_LIFETIME;
    table(&admin).put(&key, &PendingSignIn { upstream, pending }, Some(expiry)).await?;
    Ok(Done::new("").redirect_to(url))
}

/// The cookie is `SameSite=Strict`, so the issuer's redirect arrives without it. This page sends the browser on to
/// [`finish`], and that request has the cookie.
pub async fn returned(page: Page, RawQuery(query): RawQuery) -> Response {
    html(&ReturnedPage { page, query: query.unwrap_or_default() })
}

pub async fn finish(
    admin: AdminState,
    login: Login,
    page: Page,
    Query(CallbackQuery { state }): Query<CallbackQuery>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let PendingSignIn { upstream, pending } =
        table(&admin).take(&key(&login, &state)).await?.ok_or_else(|| {
            AdminError::not_found("This sign-in is over, or was not begun in this browser. Begin it again.")
        })?;
    let account = admin.account(&upstream)?;
    let signed_in = account.finish(pending, &query.unwrap_or_default()).await.map_err(failed)?;
    login.record(&upstream, "signed in");
    let path = admin.base() + &super::path(&upstream);
    Ok(match signed_in.warning {
        Some(warning) => html(&UnrenewablePage { page, upstream, path, warning: words::sentence(&warning) }),
        None => Redirect::to(&path).into_response(),
    })
}

/// A sentence to append if the issuer has not revoked the tokens, and otherwise nothing.
pub fn revocation_caveat(signed_out: SignedOut) -> String {
    match signed_out {
        SignedOut::Already | SignedOut::Revoked => String::new(),
        SignedOut::Forgotten(why) => format!(" Its tokens work until they expire: {why}."),
    }
}

pub async fn end(admin: AdminState, login: Login, Path(upstream): Path<String>) -> Result<Done> {
    let account = admin.account(&upstream)?;
    let caveat = revocation_caveat(account.sign_out().await.map_err(failed)?);
    login.record(&upstream, "signed out");
    Ok(Done::new(format_args!("Signed out of {upstream}.{caveat}")))
}
