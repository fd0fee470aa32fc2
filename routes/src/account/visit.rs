//! One request to the pages: its browser, who is signed in there, and the responses that it can get.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::{FromRequest, Request},
    response::{Html, IntoResponse, Response},
};
use http::{HeaderMap, Method, StatusCode, Uri};
use portico_config::Login;
use portico_protocol::Caller;
use serde::{Deserialize, Serialize};

use super::{
    AccountPages,
    page::{Notice, Page, PageError, Result},
    place::Place,
    sessions,
};
use crate::{
    oauth::{Parameters, redirect},
    pages::BrowserCookie,
};

/// A request that only reads, or whose form came from one of the pages in this browser.
pub struct Visit {
    pub pages: Arc<AccountPages>,
    pub headers: HeaderMap,
    pub uri: Uri,
    /// The form of a POST, or else the query.
    pub parameters: Parameters,
    /// The id of the browser.
    pub browser: String,
    /// Who is signed in, if anyone is.
    pub caller: Option<Caller>,
    /// The page that is asked for, or that the form was on.
    pub place: Place,
    /// Who was signed in when the form was loaded.
    form_owner: Option<String>,
}

/// What a CSRF token holds. It is signed for one browser.
#[derive(Serialize, Deserialize)]
struct FormToken {
    place: Place,
    owner: Option<String>,
}

#[derive(Template)]
#[template(path = "account/error.html")]
struct ErrorPage<'a> {
    page: Page,
    text: &'a str,
    back: String,
}

impl FromRequest<Arc<AccountPages>> for Visit {
    type Rejection = Response;

    async fn from_request(request: Request, pages: &Arc<AccountPages>) -> Result<Self, Response> {
        let mut visit = Self {
            pages: Arc::clone(pages),
            headers: request.headers().clone(),
            uri: request.uri().clone(),
            parameters: Parameters::default(),
            browser: BrowserCookie::id_or_new(&pages.config, request.headers()),
            caller: None,
            place: Place::Overview,
            form_owner: None,
        };
        match visit.read(request).await {
            Ok(()) => Ok(visit),
            Err(error) => Err(visit.respond(Err(error))),
        }
    }
}

impl Visit {
    async fn read(&mut self, request: Request) -> Result<()> {
        let is_form = request.method() == Method::POST;
        self.parameters = Parameters::from_request(request, &()).await?;
        if is_form {
            let why = "This form was not loaded in this browser, or the browser does not keep cookies";
            let token = self.verify("account form", self.parameters.get("csrf"));
            let FormToken { place, owner } = token.ok_or_else(|| PageError::forbidden(why))?;
            self.place = place;
            self.form_owner = owner;
        }
        self.caller = sessions::find(&self.pages, &self.headers).await?;
        Ok(())
    }

    /// A token for one purpose, which holds only in this browser.
    pub fn sign(&self, purpose: &str, claims: &impl Serialize) -> String {
        self.pages.gateway.signer.sign(&[purpose, &self.browser], claims)
    }

    pub fn verify<T: serde::de::DeserializeOwned>(&self, purpose: &str, token: Option<&str>) -> Option<T> {
        self.pages.gateway.signer.verify(&[purpose, &self.browser], token?)
    }

    /// The caller who sends a form. A key typed into one person's page must not be stored for another, who has
    /// since signed in at the same browser.
    pub fn sender(&self) -> Result<&Caller> {
        let caller = self.caller.as_ref().filter(|caller| self.form_owner.as_deref() == Some(caller.name()));
        caller.ok_or_else(PageError::signed_out)
    }

    pub fn page(&self) -> Page {
        let owner = self.caller.as_ref().map(|caller| caller.name().to_owned());
        let signed_in = self.caller.as_ref().filter(|_| self.pages.config.access.is_required());
        let known_as = |caller: &Caller| {
            caller.name().strip_prefix(Login::USER).or(caller.email()).unwrap_or(caller.name()).to_owned()
        };
        Page {
            base: self.pages.base(),
            csrf: self.sign("account form", &FormToken { place: self.place.clone(), owner }),
            theme: "",
            person: signed_in.map(known_as),
            notice: self.verify("account notice", self.parameters.get("notice")),
        }
    }

    /// A page, with the cookie without which its forms would not work.
    pub fn html(&self, status: StatusCode, template: &impl Template) -> Response {
        let cookie = BrowserCookie::Id.set(&self.pages.config, &self.headers, &self.browser);
        let body = template.render().map(Html).map_err(|error| {
            tracing::error!("an account page cannot be rendered: {error}");
            StatusCode::INTERNAL_SERVER_ERROR
        });
        (status, cookie, body).into_response()
    }

    /// Sends the browser back to the page that it was on.
    pub fn go_back(&self, notice: Option<Notice>) -> Response {
        let notice = notice.map(|notice| self.sign("account notice", &notice));
        redirect(self.place.url(&self.pages.base(), notice.as_deref()))
    }

    /// The response, or a page with the error.
    pub fn respond(&self, outcome: Result<Response>) -> Response {
        outcome.unwrap_or_else(|PageError { status, text }| {
            let request_id = self.headers.get(portico_protocol::headers::REQUEST_ID);
            let request_id = request_id.and_then(|id| id.to_str().ok()).unwrap_or_default();
            tracing::debug!(%request_id, status = status.as_u16(), "a request to /account is refused: {text}");
            let back = if status == StatusCode::NOT_FOUND { &Place::Overview } else { &self.place };
            let back = back.url(&self.pages.base(), None);
            self.html(status, &ErrorPage { page: self.page(), text: &text, back })
        })
    }
}
