//! The page at `/account` itself, with all of a person's requests, connections and grants.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use portico_config::Login;
use portico_protocol::Caller;

use super::{
    cards::{self, Card},
    page::{Notice, Page, PageError, Result},
    requests, sign_in,
    visit::Visit,
};
use crate::{Grant, Grants, admin::words, pages::request::RequestCard};

#[derive(Template)]
#[template(path = "account/overview.html")]
struct OverviewPage {
    page: Page,
    /// It is `None` if no rule asks people.
    requests: Option<Vec<RequestCard>>,
    cards: Vec<Card>,
    /// Each grant with its id. It is `None` for a caller who cannot have any.
    grants: Option<Vec<(String, Grant)>>,
}

pub async fn show(visit: Visit) -> Response {
    let Some(caller) = &visit.caller else { return sign_in::form(&visit, None) };
    let page = async {
        let mut cards = cards::connectable(&visit.pages, caller, None).await?;
        cards.extend(cards::suspended(&visit.pages, caller));
        let grants = grants_of(&visit, caller).await?;
        let requests = requests::cards(&visit.pages, caller).await?;
        Ok(visit.html(StatusCode::OK, &OverviewPage { page: visit.page(), requests, cards, grants }))
    };
    visit.respond(page.await)
}

async fn grants_of(visit: &Visit, caller: &Caller) -> Result<Option<Vec<(String, Grant)>>> {
    if ![Login::USER, Login::OIDC].iter().any(|kind| caller.name().starts_with(kind)) {
        return Ok(None);
    }
    let mut grants = Grants::new(&visit.pages.gateway.store).list().await?;
    grants.retain(|(_, grant)| grant.person.name == caller.name());
    Ok(Some(grants))
}

pub async fn revoke(visit: Visit) -> Response {
    let revoked = async {
        let caller = visit.sender()?;
        let id = visit.parameters.required("grant")?;
        let grants = Grants::new(&visit.pages.gateway.store);
        let grant = grants.get(id).await?.filter(|grant| grant.person.name == caller.name());
        grant.ok_or_else(|| PageError::not_found("That app has no access any more"))?;
        grants.revoke(id, "its person revoked it").await?;
        Ok(visit.go_back(Some(Notice::done("The app’s access has been revoked."))))
    };
    visit.respond(revoked.await)
}
