//! What a response that is not a success means for the message that got it.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header, response::Parts};
use memchr::memmem;
use portico_oauth::Challenge;
use portico_protocol::{FailureReason, headers::is_media_type};
use url::Url;

use super::{TransportError, address::without_secrets, excerpt};

/// The retry layer tries again within about this long. A server that asks for more time is not retried.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How far into a page its title is looked for.
const TITLE_SEARCH_BYTES: usize = 8 << 10;

/// `has_authorization` says whether the upstream's `headers` have an `Authorization`.
pub fn status_error(head: &Parts, body: &[u8], has_authorization: bool) -> TransportError {
    let status = head.status;
    // The bodies of these three may repeat the credentials, so they are left out.
    let advice = match status {
        StatusCode::UNAUTHORIZED => advice(Challenge::of(&head.headers), has_authorization),
        StatusCode::FORBIDDEN => advice(None, has_authorization),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => "check the user and password in HTTP_PROXY or ALL_PROXY",
        _ => return general_error(head, body),
    };
    let detail = format_args!("refused the gateway (HTTP {status}); {advice}");
    TransportError::unsent(FailureReason::Unauthorized, detail)
}

fn advice(challenge: Option<Challenge>, has_authorization: bool) -> &'static str {
    match (challenge, has_authorization) {
        (Some(Challenge { resource_metadata: Some(_), .. }), false) => {
            "it asks for OAuth, so add `oauth: {}` to it and run `portico login` with its name"
        }
        (Some(Challenge { resource_metadata: Some(_), .. }), true) | (Some(_), false) => {
            "check its headers, or give it `oauth: {}` instead and run `portico login` with its name"
        }
        _ => "check its headers",
    }
}

fn general_error(head: &Parts, body: &[u8]) -> TransportError {
    let status = head.status;
    let wait = retry_after(&head.headers);
    let mut answer = format!("answered HTTP {status}");
    let summary = summary(body);
    if !summary.is_empty() && !answer.ends_with(&summary) {
        answer = format!("{answer}: {summary}");
    }
    if let Some(location) = destination(&head.headers).filter(|_| status.is_redirection()) {
        answer = format!("{answer}; it redirects to {location}, so set url to its final address");
    }
    if let Some(wait) = wait {
        answer = format!("{answer}; try again in {} s", wait.as_secs());
    }
    match status {
        StatusCode::TOO_MANY_REQUESTS => TransportError::unsent(FailureReason::Overloaded, answer),
        StatusCode::SERVICE_UNAVAILABLE if wait.is_some_and(|wait| wait > MAX_RETRY_DELAY) => {
            TransportError::sent(FailureReason::Overloaded, answer)
        }
        // These are about the connection that the request came on, and invite another try.
        StatusCode::REQUEST_TIMEOUT | StatusCode::MISDIRECTED_REQUEST | StatusCode::TOO_EARLY => {
            TransportError::unsent(FailureReason::Unavailable, answer)
        }
        _ if status.is_server_error() => TransportError::sent(FailureReason::Unavailable, answer),
        _ if status.is_client_error() => TransportError::unsent(FailureReason::BadResponse, answer),
        _ => TransportError::sent(FailureReason::BadResponse, answer),
    }
}

/// The few words of an error's body that are worth showing.
pub fn summary(body: &[u8]) -> String {
    if body.trim_ascii().starts_with(b"<") { title(body) } else { excerpt(body, 200) }
}

/// Fails if a successful response is a page for people, such as a sign-in page or a site's front page.
pub fn reject_web_page(headers: &HeaderMap, body: &[u8]) -> Result<(), TransportError> {
    let is_markup = body.trim_ascii_start().starts_with(b"<");
    if !is_markup || !is_media_type(headers.get(header::CONTENT_TYPE), "text/html") {
        return Ok(());
    }
    let title = title(body);
    let title = if title.is_empty() { title } else { format!(" ({title})") };
    let advice = "check its url, and whether something in front of it wants a sign-in";
    let detail = format_args!("answered with a web page{title}, not MCP; {advice}");
    Err(TransportError::sent(FailureReason::BadResponse, detail))
}

/// A page's title, which is where proxies and CDNs say what went wrong. It is empty if there is none.
fn title(page: &[u8]) -> String {
    let start = page[..page.len().min(TITLE_SEARCH_BYTES)].to_ascii_lowercase();
    let rest = memmem::find(&start, b"<title>").map_or(&[][..], |at| &page[at + "<title>".len()..]);
    excerpt(rest.split(|&byte| byte == b'<').next().unwrap_or_default(), 100)
}

fn destination(headers: &HeaderMap) -> Option<String> {
    let location = headers.get(header::LOCATION)?.to_str().ok()?.split(['?', '#']).next()?;
    Some(Url::parse(location).map_or_else(|_| excerpt(location.as_bytes(), 200), |url| without_secrets(&url)))
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?;
    let from_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(from_date)
}
