//! Connecting accounts as a step of the gateway's own sign-in.
//!
//! Some clients never read their tool list again, so what is connected before they get their code is all that they
//! will list. The client's request waits in the store, and its code is made only when the person goes on.

use std::time::Duration;

use askama::Template;
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, StatusCode};
use portico_protocol::{Caller, random_id};
use portico_store::Store;
use serde::{Deserialize, Serialize};

use super::{
    AccountPages,
    cards::{Card, connectable},
    connections::save_typed_secrets,
    page::{Page, PageError, Result},
    place::Place,
    records::Records,
    sessions::{self, Proof},
    sign_in,
    visit::Visit,
};
use crate::{
    Person,
    oauth::{self, AuthRequest, SignInStep, redirect},
    pages::BrowserCookie,
};

const STEP_LIFETIME: Duration = Duration::from_secs(30 * 60);

/// A client's request, which a person has allowed.
#[derive(Serialize, Deserialize)]
pub struct WaitingRequest {
    request: AuthRequest,
    person: Person,
    browser: String,
}

pub fn records(store: &Store) -> Records<WaitingRequest> {
    Records::new(store, "account_waiting_requests", STEP_LIFETIME)
}

#[derive(Template)]
#[template(path = "account/step.html")]
struct StepPage {
    page: Page,
    cards: Vec<Card>,
    client_name: String,
}

impl StepPage {
    fn has_ready(&self) -> bool {
        self.cards.iter().any(Card::is_ready)
    }
}

impl SignInStep for AccountPages {
    fn offer<'a>(
        &'a self,
        headers: &'a HeaderMap,
        request: &'a AuthRequest,
        person: &'a Person,
    ) -> BoxFuture<'a, Option<Response>> {
        // The step is optional, so a failure to begin it does not stop the sign-in.
        begin(self, headers, request, person).map(|begun| begun.ok().flatten()).boxed()
    }
}

/// The connections that the client would be able to use.
async fn cards(pages: &AccountPages, caller: &Caller, request: &AuthRequest) -> Result<Vec<Card>> {
    connectable(pages, caller, pages.server.as_ref().and_then(|server| request.upstream(server))).await
}

async fn begin(
    pages: &AccountPages,
    headers: &HeaderMap,
    request: &AuthRequest,
    person: &Person,
) -> Result<Option<Response>> {
    let proof = Proof::Person(person.clone());
    let caller = proof.caller(pages).await?;
    if cards(pages, &caller, request).await?.iter().all(Card::is_ready) {
        return Ok(None);
    }
    let id = random_id();
    let browser = BrowserCookie::id_or_new(&pages.config, headers);
    let waiting = WaitingRequest { request: request.clone(), person: person.clone(), browser };
    pages.waiting.add(caller.name(), &id, &waiting).await?;
    let cookie = sessions::begin(pages, headers, &caller, &proof).await?;
    Ok(Some((cookie, redirect(Place::Step(id).url(&pages.base(), None))).into_response()))
}

fn over() -> PageError {
    PageError::not_found("This sign-in is over, or was not begun here. Begin it again in your app")
}

/// The request that waits for this person in this browser.
async fn waiting(visit: &Visit, caller: &Caller, id: &str) -> Result<WaitingRequest> {
    let is_theirs =
        |waiting: &WaitingRequest| waiting.browser == visit.browser && waiting.person.name == caller.name();
    visit.pages.waiting.get(id).await?.filter(is_theirs).ok_or_else(over)
}

pub async fn show(mut visit: Visit) -> Response {
    let id = visit.parameters.get("request").unwrap_or_default().to_owned();
    visit.place = Place::Step(id.clone());
    let Some(caller) = &visit.caller else { return sign_in::form(&visit, None) };
    let page = async {
        let WaitingRequest { request, .. } = waiting(&visit, caller, &id).await?;
        let cards = cards(&visit.pages, caller, &request).await?;
        let page = StepPage { page: visit.page(), cards, client_name: request.recipient.client_name };
        Ok(visit.html(StatusCode::OK, &page))
    };
    visit.respond(page.await)
}

/// Stores any key that was typed, and gives the client its code, whatever has been connected.
pub async fn finish(visit: Visit) -> Response {
    let finished = async {
        let (Place::Step(id), Some(server)) = (&visit.place, &visit.pages.server) else { return Err(over()) };
        let caller = visit.sender()?;
        save_typed_secrets(&visit, caller).await?;
        waiting(&visit, caller, id).await?;
        let WaitingRequest { request, person, .. } = visit.pages.waiting.take(id).await?.ok_or_else(over)?;
        oauth::admit(server, &person)?;
        Ok(oauth::issue_code(server, &request, person).await?)
    };
    visit.respond(finished.await)
}
