//! The web UI at `/admin`.
//!
//! Pages are rendered on the server, from `templates/admin`. The scripts in `assets/admin` send their forms and keep
//! parts of them fresh. Everything but the login page and the assets is behind [`guard::require_login`].

mod accounts;
mod activity;
mod approvals;
mod charts;
mod connect;
mod editor;
mod fields;
mod generation;
mod guard;
mod install;
mod login;
mod logins;
mod overview;
mod page;
mod pins;
mod response;
mod terminal;
mod tools;
mod upstreams;
mod usage;
pub mod words;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    middleware::{from_fn, from_fn_with_state},
    routing::{any, get, post},
};
use http::{HeaderMap, StatusCode, Uri};
use portico_config::{Config, Sources, Transport};
use portico_protocol::redact::Redactor;
use portico_store::Store;
use portico_telemetry::{call_stats::CallStats, journal::Journal};
use portico_upstream::{
    Supervisor,
    credentials::{Account, Accounts},
};
use tokio::task::spawn_blocking;
use url::Url;

pub use self::{
    connect::Snippet,
    editor::{ReloadCommand, ReloadReply},
};
use self::{
    editor::{CANNOT_RELOAD, Editor, Inputs, ReloadSender},
    logins::{Login, Logins},
    page::{Page, html},
    response::{AdminError, Done, Result},
};
use crate::{Gateway, GatewayParts, pages::assets};

/// How a handler gets the [`Admin`].
type AdminState = State<Arc<Admin>>;

/// The parts of a running gateway that the UI needs, and that lie outside the routes.
pub struct AdminParts {
    /// Where the configuration comes from, unless it has no file.
    pub sources: Option<Sources>,
    /// The channel to the task that reloads the gateway.
    pub reloads: ReloadSender,
    /// What runs the upstreams.
    pub supervisor: Arc<Supervisor>,
    /// The gateway's OAuth sessions at the upstreams.
    pub accounts: Arc<Accounts>,
    /// The journal that the Activity page reads.
    pub journal: Journal,
    /// The counts that the charts are drawn from.
    pub call_stats: Arc<CallStats>,
    /// The calls that the Usage page would otherwise lack, since they are not saved yet.
    pub usage: portico_usage::Counter,
    /// Makes each kind of client's snippet for a gateway that serves this configuration over HTTP.
    pub snippets: fn(&Config, Option<&str>) -> Vec<Snippet>,
    /// Builds a supervisor under which an upstream can be tested.
    pub supervise: fn(&Arc<Config>, Store, Arc<Redactor>) -> Supervised,
}

/// A supervisor, with what it was built from.
pub type Supervised = (Arc<Supervisor>, Arc<Accounts>, GatewayParts);

/// The state behind the pages. It outlives a configuration, which may switch the UI on or off.
pub struct Admin {
    gateway: Arc<Gateway>,
    supervisor: Arc<Supervisor>,
    accounts: Arc<Accounts>,
    editor: Arc<Editor>,
    journal: Journal,
    snippets: fn(&Config, Option<&str>) -> Vec<Snippet>,
    supervise: fn(&Arc<Config>, Store, Arc<Redactor>) -> Supervised,
    history: Arc<charts::History>,
    usage: portico_usage::Counter,
    logins: Logins,
    password_hash: login::HashCache,
    installs: install::Installs,
}

impl Admin {
    /// The UI of a gateway.
    pub fn new(gateway: Arc<Gateway>, parts: AdminParts) -> Arc<Self> {
        Arc::new(Self {
            editor: Editor::new(Arc::clone(&gateway), parts.sources, parts.reloads),
            supervisor: parts.supervisor,
            accounts: parts.accounts,
            journal: parts.journal,
            snippets: parts.snippets,
            supervise: parts.supervise,
            history: charts::History::start(parts.call_stats),
            usage: parts.usage,
            logins: Logins::new(Arc::clone(&gateway)),
            password_hash: login::HashCache::default(),
            installs: install::Installs::default(),
            gateway,
        })
    }

    /// Notes that the gateway has started or reloaded with these files. If the `admin` settings have changed, every
    /// login ends.
    pub async fn note_applied(&self, inputs: &Inputs) {
        self.editor.note_applied(inputs);
        // A gateway on stdio has no UI, and may share its state with one that has.
        if self.config().transport == Transport::Http {
            self.logins.generation.follow_settings().await;
        }
    }

    /// Has the gateway reload, whether or not the UI is on. Either outcome is a phrase that is fit to show.
    pub async fn reload(&self, command: ReloadCommand) -> Result<String, String> {
        self.editor.outcome_of(command).await.unwrap_or_else(|| Err(CANNOT_RELOAD.into()))
    }

    /// Whether the config file has other settings for a running upstream than those that it was started with.
    pub async fn has_unapplied_changes(&self, upstream: &str) -> bool {
        let Ok(file) = self.editor.file().await else { return false };
        self.config().upstreams.iter().any(|running| running.name == upstream && file.differs_from(running))
    }

    /// Does slow work on a thread of its own, where it holds up no call.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T> {
        let admin = Arc::clone(self);
        Ok(spawn_blocking(move || work(&admin)).await?)
    }

    fn config(&self) -> Arc<Config> {
        Arc::clone(&self.gateway.current().config)
    }

    /// Where the browser finds the UI: `/admin`, below the path of `public_url`.
    fn base(&self) -> String {
        format!("{}/admin", self.config().path_prefix())
    }

    /// The root of the site that a browser has come to.
    fn site(&self, uri: &Uri, headers: &HeaderMap) -> Result<Url> {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let is_https = self.config().tls.is_some() || text("x-forwarded-proto") == Some("https");
        let host = text("host").or(uri.authority().map(|host| host.as_str()));
        let asked = host.map(|host| format!("{}://{host}", if is_https { "https" } else { "http" }));
        let site = text("origin").or(asked.as_deref()).and_then(|site| Url::parse(site).ok()?.join("/").ok());
        site.ok_or_else(|| AdminError::new(StatusCode::BAD_REQUEST, "The request names no host."))
    }

    fn account(&self, upstream: &str) -> Result<Arc<Account>> {
        self.accounts.named(&self.config(), upstream).map_err(AdminError::invalid)
    }

    /// Masks the secrets in a text.
    fn redacted(&self, text: &str) -> String {
        self.gateway.redactor.text(text).into_owned()
    }

    /// The routes that the current configuration calls for.
    pub(crate) fn routes<S: Clone + Send + Sync + 'static>(self: &Arc<Self>, path: &str) -> Router<S> {
        let Some(settings) = &self.config().admin else { return Router::new() };
        let pages = guarded(settings)
            .layer(from_fn_with_state(Arc::clone(self), guard::require_login))
            .route("/login", get(login::show).post(login::log_in).layer(from_fn(guard::read_login)))
            .route("/callback", get(upstreams::returned))
            .route("/assets/{*path}", get(assets::serve));
        Router::new()
            .nest(path, pages)
            .route(&format!("{path}/"), get(login::show))
            .layer(from_fn(guard::security_headers))
            .with_state(Arc::clone(self))
    }
}

fn guarded(settings: &portico_config::Admin) -> Router<Arc<Admin>> {
    Router::new()
        .route("/", get(overview::show))
        .route("/reload", post(reload))
        .merge(upstreams::routes())
        .merge(tools::routes())
        .route("/accounts", get(accounts::show))
        .route("/accounts/disconnect", post(accounts::disconnect))
        .route("/approvals", get(approvals::list))
        .route("/approvals/{id}", get(approvals::show).post(approvals::answer))
        .route("/pins", get(pins::show))
        .route("/pins/accept", post(pins::accept))
        .route("/activity", get(activity::show))
        .route("/activity/stream", get(activity::follow))
        .route("/usage", get(usage::show))
        .route("/connect", get(connect::show))
        .route("/connect/revoke", post(connect::revoke))
        .merge(install::routes())
        .merge(if settings.terminal { terminal::routes() } else { Router::new() })
        .route("/logout", post(login::log_out))
        .route("/{*unknown}", any(async || AdminError::not_found("There is no such page.")))
}

async fn reload(admin: AdminState, login: Login) -> Result<Done> {
    login.record("", "asked for a reload");
    Ok(Done::new(words::sentence(&admin.editor.send(ReloadCommand::Reload).await?)))
}
