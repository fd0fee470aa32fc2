//! The person's part: being asked, deciding, and coming back from the provider.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{RawQuery, State},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use http::HeaderMap;
use portico_config::ACCOUNT_SIGNED_IN;
use portico_telemetry::Incident;

use super::{
    AuthServer, Person, Shared,
    error::{OAuthError, OAuthResult},
    page::{AuthErrorPage, Consent, redirect},
    parameters::Parameters,
    redirect::Destination,
    request::{AuthRequest, AuthStage, Recipient},
    users::check_user,
};
use crate::pages::BrowserCookie;

/// Begins the `state` of a sign-in that is for `/account`, and not for a client. No signed request begins so.
pub const ACCOUNT_STATE: &str = "account~";

/// Something that a person may do after signing in, before the client gets its code.
pub trait SignInStep: Send + Sync {
    /// The response that leads to the step, if there is one for this person. The step then calls [`issue_code`].
    fn offer<'a>(
        &'a self,
        headers: &'a HeaderMap,
        request: &'a AuthRequest,
        person: &'a Person,
    ) -> BoxFuture<'a, Option<Response>>;
}

type Step = Extension<Arc<dyn SignInStep>>;

/// An error that cannot be sent to the client is shown as a page.
type PageResult = Result<Response, AuthErrorPage>;

pub async fn ask(State(server): Shared, headers: HeaderMap, query: OAuthResult<Parameters>) -> PageResult {
    let query = query?;
    let recipient = Recipient::of(&server, &query).await?;
    let request = match AuthRequest::new(&server, recipient.clone(), &query) {
        Ok(request) => request,
        Err(error) if Destination::of(&recipient.redirect_uri) == Ok(Destination::Loopback) => {
            return Ok(redirect(recipient.answer(&server, Err(&error))));
        }
        // Anyone can register a site, so going there unasked would make the gateway an open redirector (RFC 9700).
        Err(error) => return Err(AuthErrorPage::of(&server, &recipient, error)),
    };
    let browser = BrowserCookie::id_or_new(&server.config, &headers);
    let cookie = BrowserCookie::Id.set(&server.config, &headers, &browser);
    Ok((cookie, Consent::new(&server, &request, &browser)).into_response())
}

pub async fn decide(
    State(server): Shared,
    Extension(step): Step,
    headers: HeaderMap,
    form: OAuthResult<Parameters>,
) -> PageResult {
    let form = form?;
    let browser = BrowserCookie::Id.read(&server.config, &headers);
    let request = AuthRequest::verify(&server, AuthStage::Asking, browser.as_deref(), form.get("request"))?;
    let browser = browser.unwrap_or_default();
    let outcome = match (form.get("decision"), &server.provider) {
        (Some("allow"), _) => match check_user(&server, &headers, &form).await {
            Ok((person, cookie)) => {
                let completed = complete(&server, &*step, &headers, &request, person).await;
                completed.map(|response| (cookie, response).into_response())
            }
            Err(error) => Err(error),
        },
        (Some("provider"), Some(provider)) => {
            let state = request.sign(&server, AuthStage::AtProvider, &browser);
            provider.sign_in_url(&server.gateway.signer, &state, false).await.map(redirect)
        }
        _ => {
            let denied = OAuthError::access_denied("The person declined");
            Ok(redirect(request.recipient.answer(&server, Err(&denied))))
        }
    };
    let consent = || Consent::new(&server, &request, &browser);
    let name = form.get("name").unwrap_or_default();
    Ok(outcome.unwrap_or_else(|error| consent().with_error(name, error).into_response()))
}

pub async fn callback(
    State(server): Shared,
    Extension(step): Step,
    headers: HeaderMap,
    RawQuery(raw_query): RawQuery,
    query: OAuthResult<Parameters>,
) -> PageResult {
    let query = query?;
    // The provider knows one redirect URI, so its answers for `/account` arrive here too.
    if query.get("state").is_some_and(|state| state.starts_with(ACCOUNT_STATE)) {
        let prefix = server.config.path_prefix();
        return Ok(redirect(format!("{prefix}{ACCOUNT_SIGNED_IN}?{}", raw_query.unwrap_or_default())));
    }
    let browser = BrowserCookie::Id.read(&server.config, &headers);
    let Some(provider) = &server.provider else {
        return Err(OAuthError::invalid_request("This gateway has no provider").into());
    };
    let request =
        AuthRequest::verify(&server, AuthStage::AtProvider, browser.as_deref(), query.get("state"))?;
    let outcome = async {
        let person = provider.person(&server.gateway.signer, &query).await?;
        complete(&server, &*step, &headers, &request, person).await
    };
    outcome.await.map_err(|error| AuthErrorPage::of(&server, &request.recipient, error))
}

/// Sends the client its code, unless the person has something to do first.
async fn complete(
    server: &AuthServer,
    step: &dyn SignInStep,
    headers: &HeaderMap,
    request: &AuthRequest,
    person: Person,
) -> OAuthResult<Response> {
    admit(server, &person)?;
    match step.offer(headers, request, &person).await {
        Some(page) => Ok(page),
        None => issue_code(server, request, person).await,
    }
}

/// Fails unless the configuration admits this person.
pub fn admit(server: &AuthServer, person: &Person) -> OAuthResult<()> {
    person.entry(&server.access).map(drop).map_err(|why| {
        Incident::AuthFailed.report("", &person.name, why);
        OAuthError::access_denied(
            "This account may not use the gateway; its operator can see why in the journal",
        )
    })
}

/// Sends the browser to the client, with a code for a person who has been admitted.
pub async fn issue_code(server: &AuthServer, request: &AuthRequest, person: Person) -> OAuthResult<Response> {
    let code = server.codes.issue(request, person).await?;
    Ok(redirect(request.recipient.answer(server, Ok(&code))))
}
