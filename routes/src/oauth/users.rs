//! Signing a person in with their password.

use http::{HeaderMap, StatusCode};
use portico_oauth::hashed;
use portico_protocol::random_id;
use portico_telemetry::Incident;

use super::{
    AuthServer, Person,
    error::{OAuthError, OAuthResult},
    parameters::Parameters,
};
use crate::{
    pages::{BrowserCookie, SetCookie},
    password::{self, Verdict},
};

/// The user whose `name` and `password` are in the form, and the cookie that marks their browser as known.
pub async fn check_user(
    server: &AuthServer,
    headers: &HeaderMap,
    form: &Parameters,
) -> OAuthResult<(Person, SetCookie)> {
    let wrong = || OAuthError::access_denied("The name or the password is wrong");
    let name = form.get("name").unwrap_or_default().trim().to_ascii_lowercase();
    let user = server.login.users.iter().find(|user| user.name.eq_ignore_ascii_case(&name));
    let hash = &user.or(server.login.users.first()).ok_or_else(wrong)?.password_hash;

    // A browser that has signed in before counts its own tries, so a stranger's guesses do not lock it out.
    let signer = &server.gateway.signer;
    let context = ["known browser", &name, hash];
    let cookie = BrowserCookie::KnownUser.read(&server.config, headers);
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
            Ok((person.clone(), BrowserCookie::KnownUser.set(&server.config, headers, &proof)))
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
