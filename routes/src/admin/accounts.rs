//! Who has connected an account at which upstream. Nothing here can read a token or a secret.

use askama::Template;
use axum::{Form, extract::Query, response::Response};
use portico_upstream::credentials::{Connection, SecretState, SignInState};
use serde::Deserialize;

use super::{AdminError, AdminState, Done, Login, Page, Result, html, upstreams::revocation_caveat, words};

const MAX_ROWS: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    /// A part of a caller's name.
    q: String,
    upstream: String,
}

#[derive(Deserialize)]
pub struct Disconnection {
    upstream: String,
    caller: String,
}

#[derive(Template)]
#[template(path = "admin/accounts.html")]
struct AccountsPage {
    page: Page,
    search: Search,
    upstreams: Vec<String>,
    rows: Vec<Connection>,
    /// How many connections there are, and how many of them match the search.
    all: usize,
    found: usize,
}

/// The tone and the text of a connection's badge.
fn badge(connection: &Connection) -> (&'static str, &'static str) {
    match connection.sign_in {
        _ if connection.is_suspended => ("", "Not in use"),
        Some(SignInState::Expired) => ("warn", "Sign-in ended"),
        _ if connection.is_ready() => ("good", "Connected"),
        _ => ("warn", "Incomplete"),
    }
}

/// What is stored for a connection, by name.
fn stored(connection: &Connection) -> String {
    let sign_in = matches!(connection.sign_in, Some(SignInState::Connected)).then_some("a sign-in");
    let secrets = connection.secrets.iter().filter(|secret| matches!(secret.state, SecretState::Stored));
    sign_in.into_iter().chain(secrets.map(|secret| &*secret.name)).collect::<Vec<_>>().join(", ")
}

pub async fn show(admin: AdminState, page: Page, Query(search): Query<Search>) -> Result<Response> {
    admin.accounts.loaded().await;
    admin
        .blocking(move |admin| {
            let mut rows = admin.accounts.connections();
            let all = rows.len();
            let mut upstreams: Vec<_> = rows.iter().map(|row| row.upstream.clone()).collect();
            upstreams.extend(Some(search.upstream.clone()).filter(|name| !name.is_empty()));
            upstreams.sort();
            upstreams.dedup();
            let part = search.q.trim().to_lowercase();
            rows.retain(|row| {
                (search.upstream.is_empty() || row.upstream == search.upstream)
                    && row.caller.to_lowercase().contains(&part)
            });
            let found = rows.len();
            rows.sort_by(|one, other| (&one.caller, &one.upstream).cmp(&(&other.caller, &other.upstream)));
            rows.truncate(MAX_ROWS);
            html(&AccountsPage { page, search, upstreams, rows, all, found })
        })
        .await
}

pub async fn disconnect(
    admin: AdminState,
    login: Login,
    Form(Disconnection { upstream, caller }): Form<Disconnection>,
) -> Result<Done> {
    admin.accounts.loaded().await;
    if !admin.accounts.connections().iter().any(|found| found.upstream == upstream && found.caller == caller)
    {
        return Err(AdminError::not_found("That account is already disconnected."));
    }
    let signed_out = admin.accounts.disconnect(&upstream, &caller, "disconnected in the admin UI").await;
    let signed_out = signed_out.map_err(|error| AdminError::internal(words::sentence(&error.to_string())))?;
    login.record(&upstream, format_args!("disconnected the account of {caller}"));
    Ok(Done::new(format_args!("Disconnected {caller} from {upstream}.{}", revocation_caveat(signed_out))))
}
