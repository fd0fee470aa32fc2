//! Reading the config file for a page, and saving an edit to it.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use parking_lot::Mutex;
use portico_config::{
    Secrets, Sources, UpstreamConfig,
    edit::{Draft, Edit, EditError, Files, Form, NO_FILE},
};
use tokio::{
    sync::{RwLock, mpsc, oneshot},
    task::spawn_blocking,
    time::timeout,
};

use super::{AdminError, Done, Login, Result, words};
use crate::Gateway;

const RELOAD_TIMEOUT: Duration = Duration::from_secs(30);
pub const CANNOT_RELOAD: &str = "the gateway cannot reload now";

/// The files behind a configuration, each with its contents if it exists.
pub type Inputs = [(PathBuf, Option<Vec<u8>>)];

/// Work for the task that reloads, which does one thing at a time.
pub enum ReloadCommand {
    /// Reads the files again.
    Reload,
    /// Reads the files that the UI has just written. They are complete, so they may have no upstreams.
    ApplyEdit,
    /// Redacts these secrets from now on, though the configuration does not have them.
    AddSecrets(Secrets),
}

pub type ReloadSender = mpsc::Sender<(ReloadCommand, ReloadReply)>;

/// Takes the outcome of a [`ReloadCommand`], as a phrase that is fit to show.
pub type ReloadReply = oneshot::Sender<Result<String, String>>;

/// The config file as a page needs it.
#[derive(Default)]
pub struct File {
    pub path: String,
    pub is_json: bool,
    /// An edit sends this back, to say which contents of the file it was made for.
    pub version: String,
    /// Why nothing can be saved, if that is so.
    pub read_only: Option<String>,
    /// The upstreams as they are written, with secrets masked.
    pub upstreams: Vec<Form>,
    /// Whether this file, or one that it draws on, has changed since the running configuration was loaded.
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

    /// The `disabled` attribute for a control that edits the file, if the file is read-only.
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
    /// A response with this message, followed by the edit's notes.
    pub fn done(&self, message: impl ToString) -> Done {
        let notes = self.notes.iter().map(|note| format!(" {}.", note.trim_end_matches('.')));
        Done::new(notes.fold(message.to_string(), |message, note| message + &note))
    }
}

impl From<EditError> for AdminError {
    fn from(error: EditError) -> Self {
        let status = match error {
            EditError::Conflict => StatusCode::CONFLICT,
            EditError::ReadOnly(_) => StatusCode::FORBIDDEN,
            EditError::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            EditError::Failed(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

/// Reads and edits the config file, and has the gateway reload it.
pub struct Editor {
    gateway: Arc<Gateway>,
    sources: Option<Sources>,
    reloads: ReloadSender,
    /// Locked for writing from the check of an edit until it is in effect.
    saving: RwLock<()>,
    /// A digest of the files that the running configuration was made from.
    applied: Mutex<Option<u64>>,
}

fn digest(inputs: &Inputs) -> u64 {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    hasher.finish()
}

impl Editor {
    pub fn new(gateway: Arc<Gateway>, sources: Option<Sources>, reloads: ReloadSender) -> Arc<Self> {
        Arc::new(Self { gateway, sources, reloads, saving: RwLock::default(), applied: Mutex::default() })
    }

    pub fn note_applied(&self, inputs: &Inputs) {
        *self.applied.lock() = Some(digest(inputs));
    }

    /// Sends a command to the task that reloads, and waits for its outcome.
    pub async fn send(&self, command: ReloadCommand) -> Result<String> {
        let busy = || AdminError::new(StatusCode::SERVICE_UNAVAILABLE, words::sentence(CANNOT_RELOAD));
        let outcome = self.outcome_of(command).await.ok_or_else(busy)?;
        outcome.map_err(|reason| AdminError::invalid(words::sentence(&reason)))
    }

    /// Like [`Self::send`], with the outcome as it came. `None` if the task has ended, or does not answer in time.
    pub async fn outcome_of(&self, command: ReloadCommand) -> Option<Result<String, String>> {
        let (reply, outcome) = oneshot::channel();
        let running = async {
            self.reloads.send((command, reply)).await.ok()?;
            outcome.await.ok()
        };
        timeout(RELOAD_TIMEOUT, running).await.ok().flatten()
    }

    fn open(&self) -> Result<Files, EditError> {
        let sources = self.sources.as_ref().ok_or_else(|| EditError::ReadOnly(NO_FILE.into()))?;
        Files::open(sources)
            .map_err(|error| EditError::ReadOnly(format!("The config file cannot be used: {error}")))
    }

    pub async fn file(self: &Arc<Self>) -> Result<File> {
        // An edit that is saved and about to be applied would look like one made by hand.
        let _no_edit = self.saving.read().await;
        let editor = Arc::clone(self);
        let reading = spawn_blocking(move || match editor.open() {
            Ok(files) => File {
                path: files.path().display().to_string(),
                is_json: files.is_json(),
                version: files.version().to_owned(),
                read_only: files.read_only(),
                upstreams: files.upstreams(),
                is_unapplied: editor
                    .applied
                    .lock()
                    .is_some_and(|applied| applied != digest(&files.loaded().inputs)),
                loaded: files.loaded().config.upstreams.clone(),
            },
            Err(error) => File { read_only: Some(error.to_string()), ..File::default() },
        });
        Ok(reading.await?)
    }

    /// Works out an edit without writing it. An edit that can undo no other needs no `version`.
    pub async fn draft(self: &Arc<Self>, version: Option<String>, edit: Edit) -> Result<Draft> {
        let editor = Arc::clone(self);
        let drafting = move || {
            let files = editor.open()?;
            files.draft(version.as_deref().unwrap_or(files.version()), &edit)
        };
        Ok(spawn_blocking(drafting).await??)
    }

    /// Saves an edit, journals it as `action`, and reloads.
    pub async fn save(
        self: &Arc<Self>,
        login: Login,
        version: Option<String>,
        edit: Edit,
        action: String,
    ) -> Result<Saved> {
        let editor = Arc::clone(self);
        // This is a task, so that a browser which goes away cannot leave a file that is saved but not applied.
        let saving = tokio::spawn(async move {
            let _saving = editor.saving.write().await;
            let draft = editor.draft(version, edit).await?;
            draft.loaded.clone().replace(&editor.gateway.current().config).map_err(AdminError::invalid)?;
            let saved = Saved { names: draft.names.clone(), notes: draft.notes.clone() };
            spawn_blocking(move || draft.save()).await??;
            saved.names.iter().for_each(|name| login.record(name, &action));
            let unapplied = |AdminError { status, text, .. }| {
                AdminError::new(status, format_args!("The change is saved, but not in effect. {text}"))
            };
            editor.send(ReloadCommand::ApplyEdit).await.map(|_| saved).map_err(unapplied)
        });
        saving.await?
    }
}
