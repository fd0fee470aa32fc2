//! The person's part: being asked, deciding, and coming back from the provider.

use axum::{
    extract::State,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode};
use portico_oauth::hashed;
use portico_protocol::random_id;
use portico_telemetry::Incident;

use super::{
    AuthServer, Person, Shared,
    browser::BrowserCookie,
    error::{OAuthError, OAuthResult},
    page::{AuthErrorPage, Consent, redirect},
    parameters::Parameters,
    redirect::Destination,
    request::{AuthRequest, AuthStage, Recipient},
};
use crate::password::{self, Verdict};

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
    // A browser keeps the id that it has, or a sign-in in another of its tabs would fail.
    let browser =
        BrowserCookie::Id.read(&server, &headers).filter(|id| id.is_ascii()).unwrap_or_else(random_id);
    Ok((BrowserCookie::Id.set(&server, &browser), Consent::new(&server, &request, &browser)).into_response())
}

pub async fn decide(State(server): Shared, headers: HeaderMap, form: OAuthResult<Parameters>) -> PageResult {
    let form = form?;
    let browser = BrowserCookie::Id.read(&server, &headers);
    let request = AuthRequest::verify(&server, AuthStage::Asking, browser.as_deref(), form.get("request"))?;
    let browser = browser.unwrap_or_default();
    let outcome = match (form.get("decision"), &server.provider) {
        (Some("allow"), _) => sign_in_with_password(&server, &request, &headers, &form).await,
        (Some("provider"), Some(provider)) => {
            let state = request.sign(&server, AuthStage::AtProvider, &browser);
            provider.sign_in_url(&server, &state).await.map(redirect)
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
    headers: HeaderMap,
    query: OAuthResult<Parameters>,
) -> PageResult {
    let query = query?;
    let browser = BrowserCookie::Id.read(&server, &headers);
    let Some(provider) = &server.provider else {
        return Err(OAuthError::invalid_request("This gateway has no provider").into());
    };
    let request =
        AuthRequest::verify(&server, AuthStage::AtProvider, browser.as_deref(), query.get("state"))?;
    let outcome = async { issue_code(&server, &request, provider.person(&server, &query).await?).await };
    outcome.await.map_err(|error| AuthErrorPage::of(&server, &request.recipient, error))
}

async fn sign_in_with_password(
    server: &AuthServer,
    request: &AuthRequest,
    headers: &HeaderMap,
    form: &Parameters,
) -> OAuthResult<Response> {
    let wrong = || OAuthError::access_denied("The name or the password is wrong");
    let name = form.get("name").unwrap_or_default().trim().to_ascii_lowercase();
    let user = server.login.users.iter().find(|user| user.name.eq_ignore_ascii_case(&name));
    let hash = &user.or(server.login.users.first()).ok_or_else(wrong)?.password_hash;

    // A browser that has signed in before counts its own tries, so a stranger's guesses do not lock it out.
    let signer = &server.gateway.signer;
    let context = ["known browser", &name, hash];
    let cookie = BrowserCookie::KnownUser.read(server, headers);
    let known = cookie.and_then(|cookie| signer.verify::<String>(&context, &cookie));
    let counter = match user {
        Some(_) => format!("user {name} {}", known.as_deref().unwrap_or_default()),
        // Made-up names are throttled alike, so that none stands out, but share a bounded number of counters.
        None => format!("stranger {}", &hashed(&signer.sign(&context, &()))[..3]),
    };
    let password = form.get("password").unwrap_or_default().to_owned();
    let verdict = password::check(&server.gateway.store, &counter, hash, user.is_some(), password).await?;

    // What was typed as a name may be a password, so only a real user is named.
    let person = user.map(Person::user);
    let report =
        |why| Incident::AuthFailed.report("", person.as_ref().map_or("", |person| &person.name), why);
    match (verdict, &person) {
        (Verdict::Right, Some(person)) => {
            let proof = signer.sign(&context, &known.unwrap_or_else(random_id));
            let cookie = BrowserCookie::KnownUser.set(server, &proof);
            Ok((cookie, issue_code(server, request, person.clone()).await?).into_response())
        }
        (Verdict::Throttled(pause), _) => {
            report("a sign-in was refused after too many tries");
            let pause = humantime::format_duration(std::time::Duration::from_secs(pause.as_secs() + 1));
            let error =
                OAuthError::access_denied(format_args!("There have been too many tries; wait {pause}"));
            Err(OAuthError { status: StatusCode::TOO_MANY_REQUESTS, ..error })
        }
        _ => {
            report(if person.is_some() { "the password is wrong" } else { "there is no user of that name" });
            Err(wrong())
        }
    }
}

/// Sends the client its code, if the configuration admits this person.
async fn issue_code(server: &AuthServer, request: &AuthRequest, person: Person) -> OAuthResult<Response> {
    if let Err(why) = person.entry(&server.access) {
        Incident::AuthFailed.report("", &person.name, why);
        let why = "This account may not use the gateway; its operator can see why in the journal";
        return Err(OAuthError::access_denied(why));
    }
    let code = server.codes.issue(request, person).await?;
    Ok(redirect(request.recipient.answer(server, Ok(&code))))
}
