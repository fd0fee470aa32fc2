//! The page on which a person confirms their own call, or approves another's.

use askama::Template;
use axum::{extract::Path, response::Response};
use http::StatusCode;
use portico_approvals::{Answerer, ApprovalError};
use portico_protocol::Caller;

use super::{
    AccountPages,
    page::{Notice, Page, PageError, Result},
    place::Place,
    sign_in,
    visit::Visit,
};
use crate::{
    admin::words,
    pages::request::{self, RequestCard},
};

#[derive(Template)]
#[template(path = "account/request.html")]
struct RequestPage {
    page: Page,
    card: RequestCard,
}

impl From<ApprovalError> for PageError {
    fn from(error: ApprovalError) -> Self {
        match error {
            ApprovalError::Store(cause) => cause.into(),
            error => Self::new(request::status_of(&error), error),
        }
    }
}

/// The requests that a caller has made or may approve, unless no rule asks anyone.
pub async fn cards(pages: &AccountPages, caller: &Caller) -> Result<Option<Vec<RequestCard>>> {
    if !pages.config.asks_people() {
        return Ok(None);
    }
    let person = Answerer::Caller(caller);
    let requests = pages.gateway.approvals.list(&person, &pages.config.rules).await?;
    Ok(Some(RequestCard::all(requests, &person, &pages.config.rules)))
}

pub async fn show(id: Option<Path<String>>, mut visit: Visit) -> Response {
    let id = id.map(|Path(id)| id).unwrap_or_default();
    visit.place = Place::Request(id.clone());
    let Some(caller) = &visit.caller else { return sign_in::form(&visit, None) };
    let page = async {
        let AccountPages { gateway, config, .. } = &*visit.pages;
        let person = Answerer::Caller(caller);
        let card = RequestCard::new(
            gateway.approvals.find(&id, &person, &config.rules).await?,
            &person,
            &config.rules,
        );
        Ok(visit.html(StatusCode::OK, &RequestPage { page: visit.page(), card }))
    };
    visit.respond(page.await)
}

/// The request is the one whose page the form was on, so nobody answers what they were not shown.
pub async fn answer(mut visit: Visit) -> Response {
    let place = std::mem::take(&mut visit.place);
    let answered = async {
        let is_yes = visit.parameters.get("answer").and_then(request::is_yes);
        let (Place::Request(id), Some(is_yes)) = (&place, is_yes) else {
            return Err(PageError::new(StatusCode::BAD_REQUEST, "There is no such action"));
        };
        let AccountPages { gateway, config, .. } = &*visit.pages;
        let request =
            gateway.approvals.answer(id, &Answerer::Caller(visit.sender()?), is_yes, &config.rules).await?;
        Ok(visit.go_back(Some(Notice::done(request::outcome_of(&request)))))
    };
    visit.respond(answered.await)
}
