//! What every page has in common: its base path, its tokens, its theme and its navigation.

use std::{convert::Infallible, sync::Arc};

use askama::Template;
use axum::{
    extract::FromRequestParts,
    response::{Html, IntoResponse, Response},
};
use http::request::Parts;

use super::{Admin, AdminError, Login};
use crate::{cookies, pages::assets};

/// The sections of the navigation. In lower case, a name is also that of the section's icon and of its path.
const SECTIONS: [&str; 11] = [
    "Overview",
    "Upstreams",
    "Tools",
    "Pins",
    "Accounts",
    "Approvals",
    "Activity",
    "Usage",
    "Connect",
    "Install",
    "Terminal",
];

/// The Content-Security-Policy nonce that lets a response's own scripts run.
#[derive(Clone, Default)]
pub struct Nonce(pub String);

pub struct Page {
    pub base: String,
    pub nonce: String,
    pub csrf: String,
    pub user: String,
    /// `light`, `dark`, or empty for the system's.
    pub theme: &'static str,
    path: String,
    has_terminal: bool,
    has_accounts: bool,
    has_approvals: bool,
}

#[derive(Template)]
#[template(path = "admin/error.html")]
struct ErrorPage<'a> {
    page: Page,
    error: &'a AdminError,
}

impl Page {
    pub fn new(admin: &Admin, head: &Parts, login: Option<&Login>) -> Self {
        let chosen = cookies::read(&head.headers, "portico_theme");
        let theme = ["light", "dark"].into_iter().find(|known| chosen.as_deref() == Some(known));
        Self {
            base: admin.base(),
            nonce: head.extensions.get::<Nonce>().cloned().unwrap_or_default().0,
            csrf: login.map(Login::token).unwrap_or_default(),
            user: login.map(|login| login.user.clone()).unwrap_or_default(),
            theme: theme.unwrap_or_default(),
            path: head.uri.path().to_owned(),
            has_accounts: admin.gateway.current().has_own_accounts,
            has_approvals: admin.gateway.asks_people(),
            has_terminal: admin.config().admin.as_ref().is_some_and(|settings| settings.terminal),
        }
    }

    pub fn asset(&self, name: &str) -> String {
        assets::url(&self.base, name)
    }

    /// Each section's path and name, and whether this page is in it.
    pub fn sections(&self) -> impl Iterator<Item = (String, &str, bool)> {
        let current = self.path.split('/').nth(1).unwrap_or_default();
        let is_shown = |name: &&str| match *name {
            "Accounts" => self.has_accounts,
            "Approvals" => self.has_approvals,
            "Terminal" => self.has_terminal,
            _ => true,
        };
        SECTIONS.into_iter().filter(is_shown).map(move |name| {
            let path = if name == "Overview" { String::new() } else { format!("/{}", name.to_lowercase()) };
            let is_current = path.trim_start_matches('/') == current;
            (path, name, is_current)
        })
    }

    pub fn error(self, error: &AdminError) -> Response {
        (error.status, html(&ErrorPage { page: self, error })).into_response()
    }
}

impl FromRequestParts<Arc<Admin>> for Page {
    type Rejection = Infallible;

    async fn from_request_parts(head: &mut Parts, admin: &Arc<Admin>) -> Result<Self, Infallible> {
        Ok(Self::new(admin, head, head.extensions.get()))
    }
}

pub fn html(template: &impl Template) -> Response {
    template.render().map(Html).map_err(AdminError::internal).into_response()
}
