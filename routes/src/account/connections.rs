//! Seeing, connecting and disconnecting a person's account at one upstream.

use std::{collections::BTreeMap, time::Duration};

use askama::Template;
use axum::{extract::Path, response::Response};
use http::{StatusCode, header};
use portico_config::{UpstreamConfig, is_cleartext};
use portico_protocol::Caller;
use portico_store::Store;
use portico_upstream::credentials::{AccountError, Pending, SignedOut};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{
    AccountPages,
    cards::{self, Card},
    page::{Notice, Page, PageError, Result},
    place::Place,
    records::Records,
    sign_in,
    visit::Visit,
};
use crate::{
    connect_link::{link_tag, version_of},
    oauth::redirect,
    pages::is_https,
};

/// How long a person may take at an upstream's issuer.
const CONNECTING_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// A sign-in at an upstream's issuer, which waits for its person to come back. Its id is its `state`.
#[derive(Serialize, Deserialize)]
pub struct Connecting {
    caller: String,
    browser: String,
    upstream: String,
    pending: Pending,
    place: Place,
}

pub fn records(store: &Store) -> Records<Connecting> {
    Records::new(store, "account_connecting", CONNECTING_LIFETIME)
}

#[derive(Template)]
#[template(path = "account/link.html")]
struct LinkPage {
    page: Page,
    cards: [Card; 1],
}

#[derive(Template)]
#[template(path = "account/foreign-link.html")]
struct ForeignLinkPage {
    page: Page,
}

/// An upstream that the caller's policy hides is refused as one that does not exist is.
fn upstream<'a>(pages: &'a AccountPages, caller: &Caller, name: &str) -> Result<&'a UpstreamConfig> {
    cards::upstreams(pages, caller, None)
        .into_iter()
        .find(|upstream| upstream.name == name)
        .ok_or_else(unknown)
}

fn unknown() -> PageError {
    PageError::not_found("There is no service of that name for you to connect")
}

/// The page behind the link that a refused call gives.
pub async fn show(name: Option<Path<String>>, mut visit: Visit) -> Response {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let tag = visit.parameters.get("for").map(str::to_owned);
    let rejected = visit.parameters.get("rejected").map(str::to_owned);
    visit.place = Place::Link { upstream: name.clone(), tag: tag.clone(), rejected: rejected.clone() };
    let Some(caller) = &visit.caller else { return sign_in::form(&visit, None) };
    let page = async {
        let pages = &visit.pages;
        if tag.is_some() && tag != Some(link_tag(&pages.gateway.store, caller.name())?) {
            tracing::debug!(%caller, "a link to connect an account was opened by someone that it is not for");
            return Ok(visit.html(StatusCode::FORBIDDEN, &ForeignLinkPage { page: visit.page() }));
        }
        let all = cards::connectable(pages, caller, None).await?;
        let mut card = all.into_iter().find(|card| card.connection.upstream == name).ok_or_else(unknown)?;
        card.is_rejected =
            rejected.is_some() && rejected == version_of(&card.connection).map(|it| it.to_string());
        Ok(visit.html(StatusCode::OK, &LinkPage { page: visit.page(), cards: [card] }))
    };
    visit.respond(page.await)
}

/// Takes a button of an upstream's card.
pub async fn change(name: Option<Path<String>>, visit: Visit) -> Response {
    let name = name.map(|Path(name)| name).unwrap_or_default();
    let changed = async {
        let caller = visit.sender()?;
        let saved = save_typed_secrets(&visit, caller).await?;
        let action = visit.parameters.get("action");
        let is_suspended =
            || cards::suspended(&visit.pages, caller).iter().any(|card| card.connection.upstream == name);
        if action == Some("disconnect") && is_suspended() {
            return disconnect(&visit, caller, &name).await;
        }
        let upstream = upstream(&visit.pages, caller, &name)?;
        match (action, visit.parameters.get("remove")) {
            (_, Some(secret)) => remove_secret(&visit, caller, upstream, secret).await,
            (Some("connect"), _) => connect(&visit, caller, upstream).await,
            (Some("disconnect"), _) => disconnect(&visit, caller, &name).await,
            (Some("save"), _) => Ok(visit.go_back(Some(match saved.is_empty() {
                true => Notice::warning("Nothing was entered, so nothing has changed."),
                false => Notice::done(format_args!("Saved for {}.", saved.join(" and "))),
            }))),
            _ => Err(PageError::new(StatusCode::BAD_REQUEST, "There is no such action")),
        }
    };
    visit.respond(changed.await)
}

fn failed(upstream: &str, error: AccountError) -> PageError {
    tracing::warn!(upstream, "a person's account could not be connected: {error}");
    PageError::new(StatusCode::BAD_GATEWAY, format_args!("Could not connect to {upstream}: {error}"))
}

/// Where an issuer sends the browser back to. Without `public_url`, that is the host for which it has its cookies.
fn redirect_uri(visit: &Visit) -> Result<Url> {
    let config = &visit.pages.config;
    let asked = || {
        let host = visit.headers.get(header::HOST).and_then(|host| host.to_str().ok());
        let host = host.or(visit.uri.authority().map(|host| host.as_str()))?;
        let scheme = if is_https(config, &visit.headers) { "https" } else { "http" };
        Url::parse(&format!("{scheme}://{host}")).ok()
    };
    let site = config.public_url.clone().or_else(asked);
    let uri = site.and_then(|site| site.join(&format!("{}/callback", visit.pages.base())).ok());
    let why =
        "Signing in to a service takes HTTPS. The gateway's operator has to give it an https `public_url`";
    uri.filter(|uri| !is_cleartext(uri)).ok_or_else(|| PageError::new(StatusCode::BAD_REQUEST, why))
}

async fn connect(visit: &Visit, caller: &Caller, upstream: &UpstreamConfig) -> Result<Response> {
    let begun = visit.pages.gateway.accounts.begin(upstream, caller, &redirect_uri(visit)?).await;
    let (url, pending) = begun.map_err(|error| failed(&upstream.name, error))?;
    let connecting = Connecting {
        caller: caller.name().to_owned(),
        browser: visit.browser.clone(),
        upstream: upstream.name.clone(),
        pending,
        place: visit.place.clone(),
    };
    visit.pages.connecting.add(caller.name(), connecting.pending.state(), &connecting).await?;
    Ok(redirect(url.into()))
}

/// Takes the person who comes back from an upstream's issuer.
pub async fn returned(mut visit: Visit) -> Response {
    let outcome = finish(&mut visit).await;
    visit.respond(outcome)
}

async fn finish(visit: &mut Visit) -> Result<Response> {
    // An answer that arrives in another browser ends the sign-in. Otherwise whoever began it could have someone else
    // sign in at the issuer, ask them for the address at which they ended up, and so get their account.
    let taken = visit.pages.connecting.take(visit.parameters.get("state").unwrap_or_default()).await?;
    let why = "This was not begun in this browser, or is over. Nothing has been connected";
    let connecting = taken.filter(|connecting| connecting.browser == visit.browser);
    let Connecting { caller: owner, upstream: name, pending, place, .. } =
        connecting.ok_or_else(|| PageError::forbidden(why))?;
    visit.place = place;
    let caller = visit.caller.as_ref().filter(|caller| caller.name() == owner);
    let caller = caller.ok_or_else(PageError::signed_out)?;
    let upstream = upstream(&visit.pages, caller, &name)?;
    if visit.parameters.get("error") == Some("access_denied") {
        return Ok(visit.go_back(Some(Notice::warning(format_args!("Access to {name} was declined.")))));
    }
    let query = visit.uri.query().unwrap_or_default();
    let finished = visit.pages.gateway.accounts.finish(upstream, caller, pending, query).await;
    let notice = match finished.map_err(|error| failed(&name, error))?.warning {
        None => Notice::done(format_args!("You have signed in to {name}.")),
        Some(warning) => {
            tracing::warn!(upstream = %name, "{warning}");
            Notice::warning(format_args!(
                "You have signed in to {name}. It gave no way to renew the sign-in, so you will have to reconnect \
                 when that ends."
            ))
        }
    };
    Ok(visit.go_back(Some(notice)))
}

/// Stores the keys that were typed into any card, and returns the names of their upstreams. The cards of a page share
/// one form, so that no button loses what was typed. A field that is left empty keeps what is stored.
pub async fn save_typed_secrets<'a>(visit: &'a Visit, caller: &Caller) -> Result<Vec<&'a str>> {
    let mut saved = Vec::new();
    let mut first_error = None;
    for upstream in cards::upstreams(&visit.pages, caller, None) {
        let field = |name| visit.parameters.get(&format!("secret.{}.{name}", upstream.name));
        let typed =
            upstream.caller_secrets.keys().filter_map(|name| Some((name.clone(), field(name)?.to_owned())));
        let secrets: BTreeMap<_, _> = typed.collect();
        if secrets.is_empty() {
            continue;
        }
        match visit.pages.gateway.accounts.set_secrets(upstream, caller, secrets).await {
            Ok(()) => saved.push(upstream.name.as_str()),
            Err(error) => {
                _ = first_error.get_or_insert(format!("Nothing was saved for {}: {error}", upstream.name))
            }
        }
    }
    first_error.map_or(Ok(saved), |text| Err(PageError::new(StatusCode::UNPROCESSABLE_ENTITY, text)))
}

async fn remove_secret(
    visit: &Visit,
    caller: &Caller,
    upstream: &UpstreamConfig,
    name: &str,
) -> Result<Response> {
    let removed = visit.pages.gateway.accounts.remove_secret(upstream, caller, name).await;
    removed.map_err(|error| {
        PageError::new(StatusCode::UNPROCESSABLE_ENTITY, format_args!("Nothing was removed: {error}"))
    })?;
    Ok(visit.go_back(Some(Notice::done(format_args!("Removed from {}.", upstream.name)))))
}

async fn disconnect(visit: &Visit, caller: &Caller, name: &str) -> Result<Response> {
    let ended = visit.pages.gateway.accounts.disconnect(name, caller.name(), "they disconnected it").await;
    let ended = ended.map_err(|error| {
        PageError::new(StatusCode::SERVICE_UNAVAILABLE, format_args!("Could not disconnect {name}: {error}"))
    })?;
    let notice = match ended {
        SignedOut::Already | SignedOut::Revoked => Notice::done(format_args!("Disconnected from {name}.")),
        SignedOut::Forgotten(why) => Notice::warning(format_args!(
            "Disconnected from {name}. The gateway has deleted your tokens, but could not revoke them: {why}."
        )),
    };
    Ok(visit.go_back(Some(notice)))
}
