//! Logging in and out.

use std::time::Duration;

use argon2::{Argon2, password_hash::PasswordHasher};
use askama::Template;
use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::{
    Form,
    extract::Query,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use http::{HeaderMap, HeaderName, StatusCode, header};
use portico_config::Password;
use portico_protocol::random_id;
use portico_telemetry::Incident;
use serde::Deserialize;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    Admin, AdminError, AdminState, Done, Login, Page, Result, html,
    logins::{COOKIE, LOGIN_LIFETIME},
};
use crate::{
    cookies,
    password::{self, Verdict},
};

/// The cookie of a browser that has logged in before. Its tries are counted separately, so others cannot lock it out.
const KNOWN_BROWSER: &str = "portico_admin_browser";
const KNOWN_BROWSER_LIFETIME: Duration = Duration::from_secs(90 * 86_400);

/// A password that was configured as plain text, with its hash, so that it is hashed only once.
#[derive(Default)]
pub struct HashCache(Mutex<Option<(String, String)>>);

impl HashCache {
    async fn of(&self, password: &Password) -> Result<String> {
        let text = password.expose().to_owned();
        if matches!(password, Password::Hash(_)) {
            return Ok(text);
        }
        let mut known = self.0.lock().await;
        if let Some((_, hash)) = known.as_ref().filter(|(hashed, _)| *hashed == text) {
            return Ok(hash.clone());
        }
        let hashing =
            move || Argon2::default().hash_password(text.as_bytes()).map(|hash| (text, hash.to_string()));
        let hashed = spawn_blocking(hashing).await?.map_err(AdminError::internal)?;
        Ok(known.insert(hashed).1.clone())
    }
}

#[derive(Template)]
#[template(path = "admin/login.html")]
struct LoginPage<'a> {
    page: Page,
    form: &'a LoginForm,
    error: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct LoginForm {
    username: String,
    password: String,
    /// The page that was asked for, below `/admin`.
    next: String,
}

impl LoginForm {
    fn redirect(&self, base: &str) -> Redirect {
        let is_plain = self.next.starts_with('/')
            && self.next.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\')
            && !self.next.split('?').next().is_some_and(|path| path.contains(['.', '%']));
        Redirect::to(&format!("{base}{}", if is_plain { &self.next } else { "" }))
    }
}

pub async fn show(
    admin: AdminState,
    page: Page,
    headers: HeaderMap,
    Query(LoginForm { next, .. }): Query<LoginForm>,
) -> Result<Response> {
    let form = LoginForm { next, ..LoginForm::default() };
    Ok(match admin.logins.find(&headers).await? {
        Some(_) => form.redirect(&page.base).into_response(),
        None => html(&LoginPage { page, form: &form, error: None }),
    })
}

pub async fn log_in(
    admin: AdminState,
    page: Page,
    headers: HeaderMap,
    Form(form): Form<LoginForm>,
) -> Response {
    match attempt(&admin, &headers, &form).await {
        Ok(cookies) => (AppendHeaders(cookies), form.redirect(&page.base)).into_response(),
        Err(AdminError { status, text, .. }) => {
            (status, html(&LoginPage { page, form: &form, error: Some(&text) })).into_response()
        }
    }
}

async fn attempt(admin: &Admin, headers: &HeaderMap, form: &LoginForm) -> Result<[(HeaderName, String); 2]> {
    let config = admin.config();
    let signer = &admin.gateway.signer;
    let settings =
        config.admin.as_ref().ok_or_else(|| AdminError::not_found("The admin UI has been switched off."))?;
    let context = ["admin browser", settings.password.expose()];
    let browser: Option<String> =
        cookies::read(headers, KNOWN_BROWSER).and_then(|mark| signer.verify(&context, &mark));

    let counter = format!("admin {}", browser.as_deref().unwrap_or_default());
    let exists =
        verify_slices_are_equal(form.username.trim().as_bytes(), settings.username.as_bytes()).is_ok();
    let hash = admin.password_hash.of(&settings.password).await?;
    match password::check(&admin.gateway.store, &counter, &hash, exists, form.password.clone()).await? {
        Verdict::Right => {}
        Verdict::Wrong => {
            // The name is not recorded, since people type their password there by mistake.
            Incident::AuthFailed.report("", "admin", "a wrong name or password at the admin login");
            return Err(AdminError::new(StatusCode::FORBIDDEN, "The name or the password is wrong."));
        }
        Verdict::Throttled(wait) => {
            Incident::AuthFailed.report("", "admin", "too many tries at the admin login");
            let text = format!("Too many tries. Try again in {} seconds.", wait.as_secs() + 1);
            return Err(AdminError::new(StatusCode::TOO_MANY_REQUESTS, text));
        }
    }
    let changed =
        || AdminError::new(StatusCode::CONFLICT, "The admin settings have just changed. Log in again.");
    let login = admin.logins.begin(settings).await?.ok_or_else(changed)?;
    login.record("", "logged in");
    let mark = signer.sign(&context, &browser.unwrap_or_else(random_id));
    Ok([
        set_cookie(admin, headers, COOKIE, login.id, LOGIN_LIFETIME),
        set_cookie(admin, headers, KNOWN_BROWSER, mark, KNOWN_BROWSER_LIFETIME),
    ])
}

pub async fn log_out(admin: AdminState, login: Login, headers: HeaderMap) -> Result<Response> {
    login.end().await?;
    login.record("", "logged out");
    let cleared = set_cookie(&admin, &headers, COOKIE, String::new(), Duration::ZERO);
    Ok(([cleared], Done::new("").redirect_to("/login")).into_response())
}

fn set_cookie(
    admin: &Admin,
    headers: &HeaderMap,
    name: &str,
    value: String,
    lifetime: Duration,
) -> (HeaderName, String) {
    let config = admin.config();
    // Behind a proxy that ends TLS, only the browser knows which way it came.
    let is_https = match headers.get(header::ORIGIN) {
        Some(origin) => origin.as_bytes().starts_with(b"https:"),
        None => config.tls.is_some() || config.public_url.as_ref().is_some_and(|url| url.scheme() == "https"),
    };
    let cookie = Cookie::build((name, value))
        .path(admin.base())
        .http_only(true)
        .same_site(SameSite::Strict)
        .secure(is_https)
        .max_age(lifetime.try_into().unwrap_or_default());
    (header::SET_COOKIE, cookie.to_string())
}
