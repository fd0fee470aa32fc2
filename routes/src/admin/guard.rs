//! The middleware of the UI. An outer layer has already checked that the `Origin` is the UI's own.

use axum::{
    body::Body,
    extract::{Query, Request},
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use portico_protocol::{headers::REQUEST_ID, random_id};
use serde::Deserialize;

use super::{AdminError, AdminState, Login, Page, Result, page::Nonce};
use crate::{body::read_body, error::Rejection, pages::add_security_headers};

/// This leaves room for a pasted file, or a tool's arguments.
const MAX_FORM_BYTES: usize = 2 << 20;
const MAX_LOGIN_BYTES: usize = 16 << 10;

/// Adds the Content-Security-Policy and the other security headers to every response.
pub async fn security_headers(mut request: Request, next: Next) -> Response {
    let nonce = random_id();
    // Scripts are allowed by a nonce, since `'self'` would include whatever an upstream serves through its relay.
    let allowed = format!(
        "script-src 'nonce-{nonce}'; style-src 'self'; img-src 'self' data:; media-src data:; connect-src 'self'; \
         form-action 'self'"
    );
    request.extensions_mut().insert(Nonce(nonce));
    let mut response = next.run(request).await;
    add_security_headers(response.headers_mut(), &allowed);
    response.headers_mut().insert("cross-origin-opener-policy", HeaderValue::from_static("same-origin"));
    response
}

/// Lets in a browser that has logged in, and lets it change things only from the UI's own pages.
pub async fn require_login(admin: AdminState, request: Request, next: Next) -> Result<Response> {
    let (mut head, body) = request.into_parts();
    let Some(login) = admin.logins.find(&head.headers).await? else {
        tracing::debug!(request_id = %request_id(&head), "the request has no admin login");
        if !is_navigation(&head) {
            return Err(AdminError::logged_out());
        }
        let wanted = head.uri.path_and_query().map_or("/", |wanted| wanted.as_str());
        let query: String = url::form_urlencoded::byte_serialize(wanted.as_bytes()).collect();
        let query = if wanted == "/" { String::new() } else { format!("?next={query}") };
        return Ok(Redirect::to(&format!("{}/login{query}", admin.base())).into_response());
    };
    if !passes_csrf_check(&head, &login) {
        tracing::debug!(request_id = %request_id(&head), "the admin request lacks its login's CSRF token");
        let text = "This did not come from a page of this login. Reload the page and try again.";
        return Err(AdminError::new(StatusCode::FORBIDDEN, text));
    }
    tracing::debug!(request_id = %request_id(&head), "the request has an admin login");
    let body = if head.method == Method::GET { body } else { read(&head, body, MAX_FORM_BYTES).await? };
    let page = is_navigation(&head).then(|| Page::new(&admin, &head, Some(&login)));
    head.extensions.insert(login);
    let response = next.run(Request::from_parts(head, body)).await;
    Ok(match page.zip(response.extensions().get::<AdminError>()) {
        Some((page, error)) => page.error(error),
        None => response,
    })
}

/// Reads the login form, which is the only body that may be sent without a login.
pub async fn read_login(request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    let body = read(&head, body, MAX_LOGIN_BYTES).await?;
    Ok(next.run(Request::from_parts(head, body)).await)
}

/// Reads a body within a size limit and a deadline. axum's extractors would wait for it for ever.
async fn read(head: &Parts, body: Body, limit: usize) -> Result<Body> {
    let read = read_body(&head.headers, body, limit).await;
    read.map(Body::from).map_err(|Rejection(status, _)| match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            AdminError::new(status, format_args!("The form is larger than {} KiB.", limit >> 10))
        }
        _ => AdminError::new(status, "The form could not be read."),
    })
}

fn request_id(head: &Parts) -> &str {
    head.headers.get(REQUEST_ID).and_then(|id| id.to_str().ok()).unwrap_or_default()
}

fn is_navigation(head: &Parts) -> bool {
    let accept = head.headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok());
    head.method == Method::GET && accept.is_some_and(|accept| accept.contains("text/html"))
}

/// Whether a request only reads, or has the CSRF token that only this login's pages know.
fn passes_csrf_check(head: &Parts, login: &Login) -> bool {
    #[derive(Deserialize)]
    struct Handshake {
        csrf: String,
    }

    // A script cannot give a WebSocket a header.
    if head.headers.contains_key(header::SEC_WEBSOCKET_VERSION) {
        return head.headers.contains_key(header::ORIGIN)
            && Query::try_from_uri(&head.uri)
                .is_ok_and(|Query(Handshake { csrf })| login.has_token(csrf.as_bytes()));
    }
    matches!(head.method, Method::GET | Method::HEAD)
        || head.headers.get("x-csrf-token").is_some_and(|token| login.has_token(token.as_bytes()))
}
