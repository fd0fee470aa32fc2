//! Reading the config file for a page, and saving an edit to it.

use std::sync::Arc;

use axum::extract::State;
use http::StatusCode;
use portico_config::{
    UpstreamConfig,
    edit::{Draft, Edit, Files, Form, NO_FILE, Refusal},
};
use tokio::task::spawn_blocking;

use super::{Admin, Done, Login, Problem, ReloadCommand};

/// The config file as a page needs it.
#[derive(Default)]
pub struct File {
    pub path: String,
    pub is_json: bool,
    /// What an edit names as the state that it was meant for.
    pub version: String,
    /// Why nothing can be saved, if that is so.
    pub read_only: Option<String>,
    /// As they are written, with secrets masked.
    pub upstreams: Vec<Form>,
    /// Whether it, or a file that it draws on, has changed since the running configuration was loaded.
    pub is_unapplied: bool,
    /// The upstreams that a reload would run.
    loaded: Vec<Arc<UpstreamConfig>>,
}

impl File {
    pub fn upstream(&self, name: &str) -> Option<&Form> {
        self.upstreams.iter().find(|form| form.name == name)
    }

    /// An upstream's settings as a reload would make them. They hold its secrets.
    pub fn loaded(&self, name: &str) -> Option<&UpstreamConfig> {
        self.loaded.iter().map(|upstream| &**upstream).find(|upstream| upstream.name == name)
    }

    /// Whether a reload would stop a running upstream, or start it in another way.
    pub fn differs_from(&self, running: &UpstreamConfig) -> bool {
        self.is_unapplied && !self.loaded(&running.name).is_some_and(|loaded| loaded.launches_like(running))
    }

    /// The attribute for a control that would change it.
    pub fn disabled(&self) -> &'static str {
        if self.read_only.is_some() { "disabled" } else { "" }
    }
}

/// An edit that has been saved and applied.
pub struct Saved {
    pub names: Vec<String>,
    notes: Vec<String>,
}

impl Saved {
    /// These words, and whatever else the admin should know.
    pub fn done(&self, words: impl ToString) -> Done {
        let notes = self.notes.iter().map(|note| format!(" {}.", note.trim_end_matches('.')));
        Done::said(notes.fold(words.to_string(), |words, note| words + &note))
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Conflict => StatusCode::CONFLICT,
            Refusal::ReadOnly(_) => StatusCode::FORBIDDEN,
            Refusal::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Refusal::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, refusal)
    }
}

impl Admin {
    fn open(&self) -> Result<Files, Refusal> {
        let sources = self.host.sources.as_ref().ok_or_else(|| Refusal::ReadOnly(NO_FILE.into()))?;
        Files::open(sources)
            .map_err(|error| Refusal::ReadOnly(format!("The config file cannot be used: {error}")))
    }

    /// Does what would hold up calls if it ran among them.
    pub(super) async fn aside<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Problem> {
        let admin = Arc::clone(self);
        spawn_blocking(move || work(&admin)).await.map_err(Problem::internal)
    }

    pub(super) async fn file(self: &Arc<Self>) -> Result<File, Problem> {
        // An edit that is saved and about to be applied would look like one made by hand.
        let _no_edit = self.saving.read().await;
        self.aside(|admin| match admin.open() {
            Ok(files) => File {
                path: files.path().display().to_string(),
                is_json: files.is_json(),
                version: files.version().to_owned(),
                read_only: files.read_only(),
                upstreams: files.upstreams(),
                is_unapplied: admin.host.applied.differs_from(&files.loaded().inputs),
                loaded: files.loaded().config.upstreams.clone(),
            },
            Err(refusal) => File { read_only: Some(refusal.to_string()), ..File::default() },
        })
        .await
    }

    /// What an edit would come to. Nothing is written. One that can undo no other edit needs no `version`.
    pub(super) async fn draft(
        self: &Arc<Self>,
        version: Option<String>,
        edit: Edit,
    ) -> Result<Draft, Problem> {
        let drafting = move |admin: &Self| {
            let files = admin.open()?;
            files.draft(version.as_deref().unwrap_or(files.version()), &edit)
        };
        Ok(self.aside(drafting).await??)
    }

    /// Saves an edit, journals it as `action`, and reloads.
    pub(super) async fn save(
        self: &Arc<Self>,
        login: Login,
        version: Option<String>,
        edit: Edit,
        action: String,
    ) -> Result<Saved, Problem> {
        let admin = Arc::clone(self);
        // A task, so that a browser which goes away cannot leave a file that is saved but not applied.
        let saving = tokio::spawn(async move {
            let _turn = admin.saving.write().await;
            let draft = admin.draft(version, edit).await?;
            draft.loaded.clone().replace(&admin.config()).map_err(Problem::invalid)?;
            let saved = Saved { names: draft.names.clone(), notes: draft.notes.clone() };
            admin.aside(move |_| draft.save()).await??;
            saved.names.iter().for_each(|name| login.record(name, &action));
            let unapplied = |Problem { status, text, .. }| {
                Problem::new(status, format_args!("The change is saved, but not in effect. {text}"))
            };
            admin.host.run(ReloadCommand::ApplyEdit).await.map(|_| saved).map_err(unapplied)
        });
        saving.await.map_err(Problem::internal)?
    }
}

pub async fn reload(State(admin): State<Arc<Admin>>, login: Login) -> Result<Done, Problem> {
    login.record("", "asked for a reload");
    Ok(Done::said(super::words::sentence(&admin.host.run(ReloadCommand::Reload).await?)))
}
