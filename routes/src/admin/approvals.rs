//! The calls that wait for an approval, and the admin's own that wait for a confirmation.

use askama::Template;
use axum::{extract::Path, response::Response};
use portico_approvals::{Answerer, ApprovalError};

use super::{AdminError, AdminState, Done, Login, Page, Result, fields::Fields, html, words};
use crate::pages::request::{self, RequestCard};

#[derive(Template)]
#[template(path = "admin/approvals.html")]
struct ListPage {
    page: Page,
    cards: Vec<RequestCard>,
}

#[derive(Template)]
#[template(path = "admin/approval.html")]
struct RequestPage {
    page: Page,
    card: RequestCard,
}

impl From<ApprovalError> for AdminError {
    fn from(error: ApprovalError) -> Self {
        match error {
            ApprovalError::Store(cause) => cause.into(),
            error => Self::new(request::status_of(&error), words::sentence(&error.to_string())),
        }
    }
}

pub async fn list(admin: AdminState, login: Login, page: Page) -> Result<Response> {
    let person = Answerer::Admin(&login.user);
    let rules = &admin.config().rules;
    let cards = RequestCard::all(admin.gateway.approvals.list(&person, rules).await?, &person, rules);
    Ok(html(&ListPage { page, cards }))
}

pub async fn show(admin: AdminState, login: Login, page: Page, Path(id): Path<String>) -> Result<Response> {
    let person = Answerer::Admin(&login.user);
    let rules = &admin.config().rules;
    let card = RequestCard::new(admin.gateway.approvals.find(&id, &person, rules).await?, &person, rules);
    Ok(html(&RequestPage { page, card }))
}

pub async fn answer(admin: AdminState, login: Login, Path(id): Path<String>, fields: Fields) -> Result<Done> {
    let is_yes =
        request::is_yes(fields.get("answer")).ok_or_else(|| AdminError::invalid("Answer yes or no."))?;
    let rules = &admin.config().rules;
    let request = admin.gateway.approvals.answer(&id, &Answerer::Admin(&login.user), is_yes, rules).await?;
    Ok(Done::new(request::outcome_of(&request)).redirect_to("/approvals"))
}
