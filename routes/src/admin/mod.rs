//! The web UI at `/admin`.
//!
//! Pages are rendered here, from `templates/admin`. The modules in `assets/admin` send their forms and
//! keep parts of them fresh. All but the login page and the assets is behind [`guard`].

mod activity;
mod answer;
mod applied;
mod assets;
mod charts;
mod connect;
mod editor;
mod fields;
mod generation;
mod guard;
mod host;
mod install;
mod login;
mod logins;
mod overview;
mod page;
mod terminal;
mod tools;
mod upstreams;
pub mod words;

use std::sync::Arc;

use axum::{
    Router,
    middleware::{from_fn, from_fn_with_state},
    routing::{any, get, post},
};
use http::{HeaderMap, StatusCode, Uri};
use portico_config::Config;
use tokio::sync::RwLock;
use url::Url;

use self::{
    answer::{Done, Problem},
    logins::{Login, Logins},
    page::Page,
};
pub use self::{
    applied::Applied,
    host::{Host, Receipt, ReloadCommand, Snippet},
};
use crate::Gateway;

/// The state behind the pages. It outlives a configuration, which may switch the UI on or off.
pub struct Admin {
    gateway: Arc<Gateway>,
    host: Host,
    history: Arc<charts::History>,
    /// Held from the check of an edit until it is in effect.
    saving: RwLock<()>,
    logins: Logins,
    hashed: login::Hashed,
    installs: install::Installs,
}

impl Admin {
    /// The UI of a gateway.
    pub fn new(gateway: Arc<Gateway>, host: Host) -> Arc<Self> {
        Arc::new(Self {
            history: charts::History::start(Arc::clone(&host.pulse)),
            saving: RwLock::default(),
            logins: Logins::new(Arc::clone(&gateway), Arc::clone(&host.applied.generation)),
            host,
            hashed: login::Hashed::default(),
            installs: install::Installs::default(),
            gateway,
        })
    }

    fn config(&self) -> Arc<Config> {
        Arc::clone(&self.gateway.current().config)
    }

    /// Where the browser finds the UI: `/admin`, below the path of `public_url`.
    fn base(&self) -> String {
        format!("{}/admin", self.config().path_prefix())
    }

    /// The root of the site that a browser has come to.
    fn site(&self, uri: &Uri, headers: &HeaderMap) -> Result<Url, Problem> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let is_https = self.config().tls.is_some() || text("x-forwarded-proto") == Some("https");
        let host = text("host").or(uri.authority().map(|host| host.as_str()));
        let asked = host.map(|host| format!("{}://{host}", if is_https { "https" } else { "http" }));
        let site = text("origin").or(asked.as_deref()).and_then(|site| Url::parse(site).ok()?.join("/").ok());
        site.ok_or_else(|| Problem::new(StatusCode::BAD_REQUEST, "The request names no host."))
    }

    /// Outside text with no secret in it.
    fn redacted(&self, text: &str) -> String {
        self.gateway.redactor.text(text).into_owned()
    }

    /// The routes that the current configuration calls for.
    pub(crate) fn routes<S: Clone + Send + Sync + 'static>(self: &Arc<Self>) -> Router<S> {
        let Some(settings) = &self.config().admin else { return Router::new() };
        let pages = guarded(settings)
            .layer(from_fn_with_state(Arc::clone(self), guard::require_login))
            .route("/login", get(login::form).post(login::enter).layer(from_fn(guard::read_login)))
            .route("/callback", get(upstreams::returned))
            .route("/assets/{version}/{name}", get(assets::serve));
        Router::new()
            .nest("/admin", pages)
            .route("/admin/", get(login::form))
            .layer(from_fn(guard::confine))
            .with_state(Arc::clone(self))
    }
}

fn guarded(settings: &portico_config::Admin) -> Router<Arc<Admin>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/reload", post(editor::reload))
        .merge(upstreams::routes())
        .merge(tools::routes())
        .route("/activity", get(activity::show))
        .route("/activity/stream", get(activity::follow))
        .route("/connect", get(connect::show))
        .route("/connect/revoke", post(connect::revoke))
        .merge(install::routes())
        .merge(if settings.terminal { terminal::routes() } else { Router::new() })
        .route("/logout", post(login::leave))
        .route("/{*unknown}", any(async || Problem::not_found("There is no such page.")))
}
