//! Editing the user's config files while leaving all else in them as it is.
//!
//! An edit is made to a plain tree of the document. The difference between the two trees is then carried
//! over to the text by an editor that keeps comments and layout. That editor is not trusted: the new text
//! must parse to exactly the intended tree, and then load, before it can be saved.
//!
//! ```no_run
//! use portico_config::{Process, Sources, edit::{Edit, Files}};
//!
//! let files = Files::open(&Sources::new(Process::current()?))?;
//! let edit = Edit::Enable { name: "github".into(), enabled: false };
//! files.draft(files.version(), &edit)?.save()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod checks;
mod comments;
mod disk;
mod editor;
mod env_file;
mod file;
mod form;
mod json;
mod locate;
mod lock;
mod mask;
mod merge;
mod snippet;
mod tools;
mod tree;
mod yaml;

use std::{
    collections::BTreeMap,
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use serde_json::Value;

use self::{disk::Replacement, editor::Editor, env_file::NewVariables, file::EditedFile, mask::SecretMask};
pub use self::{
    form::{Form, FormKind, SignIn},
    locate::{config_file, load_if_any, state_dir},
    lock::change_lock,
};
use crate::{
    ConfigError, Input, Loaded, Result, Sources, document::Drafts, env_files, load, mcp_servers::tool_config,
    variables::Variables,
};

/// Why a gateway that was started without a config file cannot be edited.
pub const NO_FILE: &str = "This gateway was started without a config file, so there is nowhere to save to.";

/// One change. Upstreams go by their names, and tools by the names that their upstreams give them.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the variants explain their fields")]
pub enum Edit {
    /// Adds an upstream after the others.
    Add(Form),
    /// Writes those fields of `form` that differ from the upstream's, its name included.
    Change { name: String, form: Form },
    /// Switches an upstream on or off.
    Enable { name: String, enabled: bool },
    /// Removes an upstream, with the rules for its tools.
    Delete { name: String },
    /// Adds the servers of an `mcpServers` snippet.
    Paste(String),
    /// Shows or hides one of the tools that are `offered`, and leaves the others as they are.
    SwitchTool { upstream: String, tool: String, on: bool, offered: Vec<String> },
    /// Overrides a tool's name and description with plain text. An empty one removes the override.
    PresentTool { upstream: String, tool: String, name: String, description: String },
}

/// Why nothing was changed. Its text is safe to show.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EditError {
    /// The files are no longer those that the edit was meant for.
    #[error("The config file has changed since this page was loaded, so nothing was saved. Try again.")]
    Conflict,
    /// The files cannot be replaced.
    #[error("{0}")]
    ReadOnly(String),
    /// The edit is mistaken, or cannot be made to this file.
    #[error(transparent)]
    Invalid(#[from] ConfigError),
    /// Writing failed.
    #[error(transparent)]
    Failed(ConfigError),
}

impl EditError {
    fn invalid(problem: impl Display) -> Self {
        Self::Invalid(ConfigError::new(problem))
    }
}

/// Fails an edit as [`EditError::Invalid`].
fn refuse<T>(problem: impl Display) -> Result<T, EditError> {
    Err(EditError::invalid(problem))
}

/// The config file, and the `tool_config.json` beside a JSON one, as they were when they were opened.
#[derive(Clone)]
pub struct Files {
    sources: Sources,
    dotenv: BTreeMap<String, String>,
    /// The `.env` file that wins over the others, and so takes new variables.
    env_file: Option<Input>,
    loaded: Loaded,
    main: EditedFile,
    tool_config: Option<EditedFile>,
    mask: SecretMask,
    version: String,
}

/// An edit that has been checked and not yet saved.
pub struct Draft {
    /// The configuration that it gives.
    pub loaded: Loaded,
    /// The upstreams that it concerns, by their new names.
    pub names: Vec<String>,
    /// What the person who made the edit should be told.
    pub notes: Vec<String>,
    /// The `.env` file that it adds to, if it does.
    pub env_file: Option<PathBuf>,
    /// The variables that it adds there.
    pub variables: Vec<String>,
    replacements: Vec<Replacement>,
}

impl Files {
    /// Reads the files that `sources` lead to.
    /// They must load, since it is otherwise unknown what in them is secret.
    pub fn open(sources: &Sources) -> Result<Self> {
        let flags = sources.config.iter().chain(&sources.env_file);
        let is_pipe = |path: &PathBuf| path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
        if let Some(path) = flags.map(|path| sources.process.resolve(path)).find(is_pipe) {
            return Err(ConfigError::new(format_args!("{} is a pipe, and cannot be edited", path.display())));
        }
        Self::of(sources, load::load(sources)?)
    }

    /// Like [`Self::open`], but if there is no config file, saving an edit makes one.
    pub fn open_or_new(sources: &Sources) -> Result<Self> {
        let path = config_file(sources)?;
        if path.exists() {
            return Self::open(sources);
        }
        let loaded = locate::load_with(sources, &path, locate::blank(&path))?;
        Self::of(&Sources { config: Some(path), ..sources.clone() }, loaded)
    }

    fn of(sources: &Sources, loaded: Loaded) -> Result<Self> {
        let read = |path: &Path| {
            let input = loaded.inputs.iter().find(|(input, _)| input == path);
            input.map(|(_, bytes)| EditedFile::new(path, bytes.clone())).transpose()
        };
        let path = loaded.path.as_deref().unwrap_or(Path::new(""));
        let main = read(path)?.ok_or_else(|| ConfigError::new(NO_FILE))?;
        let tool_config = read(&path.with_file_name(tool_config::FILE))?.filter(|_| main.is_json);
        let mut hasher = DefaultHasher::new();
        (&main.bytes, tool_config.as_ref().map(|file| &file.bytes)).hash(&mut hasher);
        let mut located = env_files::locate(sources, &mut Vec::new())?;
        let mut files = Self {
            dotenv: located.variables.dotenv,
            env_file: located.inputs.pop(),
            sources: sources.clone(),
            mask: SecretMask::default(),
            version: format!("{:016x}", hasher.finish()),
            loaded,
            main,
            tool_config,
        };
        files.mask = SecretMask::new(&files.loaded.config.secrets, files.editor().forms());
        Ok(files)
    }

    /// The config file.
    pub fn path(&self) -> &Path {
        &self.main.path
    }

    /// Whether it is an `mcpServers` file, which has fewer keys than Portico's own.
    pub fn is_json(&self) -> bool {
        self.main.is_json
    }

    /// The configuration that the files give.
    pub fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    /// A token that changes whenever the files do.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Why edits cannot be saved, if they cannot.
    pub fn read_only(&self) -> Option<String> {
        self.unwritable_format().or_else(|| disk::why_unwritable(self.path()))
    }

    fn unwritable_format(&self) -> Option<String> {
        let path = self.path().display();
        self.main.is_toml.then(|| {
            format!("{path} is TOML, which Portico reads but does not edit. `portico import` makes a YAML file from it.")
        })
    }

    /// Every upstream as it is written, whether or not it runs, with placeholders for its secrets.
    pub fn upstreams(&self) -> Vec<Form> {
        self.editor().forms().into_iter().map(|form| self.mask.hide(form)).collect()
    }

    /// One of [`Self::upstreams`].
    pub fn upstream(&self, name: &str) -> Option<Form> {
        Some(self.mask.hide(self.editor().form(name).ok()?))
    }

    /// Works out what an edit comes to, without writing anything. `version` must be that of these files.
    pub fn draft(&self, version: &str, edit: &Edit) -> Result<Draft, EditError> {
        self.unwritable_format().map_or(Ok(()), |why| Err(EditError::ReadOnly(why)))?;
        if version != self.version {
            return Err(EditError::Conflict);
        }
        let mut editor = self.editor();
        let names = self.apply(edit, &mut editor)?;

        let texts = self.texts(&editor)?;
        let mut loaded = match (self.load(&texts), edit) {
            (Err(error), Edit::Paste(_)) => return Err(self.blame_pasted(error, editor, &names)),
            (loaded, _) => loaded?,
        };
        checks::check(edit, &editor, &names, &self.loaded, &loaded)?;
        // An upstream that is started to test the draft may quote a secret that the form hides.
        loaded.config.secrets.suspects.extend_from_slice(&self.mask.known);

        let concerns = |upstream: &String| names.contains(upstream);
        let warnings =
            loaded.warnings.iter().filter(|warning| warning.upstream.as_ref().is_some_and(concerns));
        let unset = warnings.filter(|warning| warning.variable.is_some()).map(ToString::to_string);
        let mut notes: Vec<_> = editor.notes.iter().cloned().chain(unset).collect();
        // A tool that is renamed here has been checked against the tools that are running.
        if !matches!(edit, Edit::PresentTool { .. }) {
            let known = checks::contested_names(&self.loaded.config);
            let contested = checks::contested_names(&loaded.config);
            notes.extend(contested.into_iter().filter(|note| !known.contains(note)));
        }
        let replacements = texts.iter().map(|(file, text)| file.replacement(text.as_deref())).collect();
        Ok(Draft { loaded, names, notes, env_file: None, variables: Vec::new(), replacements })
    }

    /// Works out the addition of an upstream, with the secrets that its form spells out moved to the `.env` file.
    pub fn draft_addition(&self, form: &Form) -> Result<Draft, EditError> {
        let mut form = form.clone();
        let mut variables = NewVariables::new(&self.sources.process, &self.dotenv);
        variables.take_secrets(&mut form)?;
        let env_file = self.env_file.as_ref().ok_or_else(|| EditError::invalid(NO_FILE))?;
        let replacement = variables.appended_to(env_file)?;

        // The draft is loaded before the `.env` has the variables, so the process stands in for it.
        let mut files = self.clone();
        for (name, secret) in &variables.added {
            files.sources.process.variables.insert(name.into(), secret.into());
            files.mask.known.push(secret.clone());
        }
        let mut draft = files.draft(&self.version, &Edit::Add(form))?;
        draft.env_file = replacement.as_ref().map(|replacement| replacement.path.clone());
        draft.variables = variables.added.into_iter().map(|(name, _)| name).collect();
        // The secrets must be in place before the upstream is, for a gateway that watches the files.
        draft.replacements.splice(..0, replacement);
        Ok(draft)
    }

    /// The variables of the `.env` files that this upstream's entry names, and no other part of the config file.
    pub fn variables_only_of(&self, upstream: &str) -> Vec<String> {
        let editor = self.editor();
        let Ok(position) = editor.position(upstream) else { return Vec::new() };
        let entry = editor.entry(&position).to_string();
        let file = editor.root.to_string();
        let is_its_own = |name: &&String| {
            let uses = entry.matches(&format!("${{{name}}}")).count();
            uses > 0 && uses == file.matches(&format!("${{{name}")).count()
        };
        self.dotenv.keys().filter(is_its_own).cloned().collect()
    }

    /// What each file would hold, or `None` for one that stays as it is.
    fn texts(&self, editor: &Editor<'_>) -> Result<Vec<(&EditedFile, Option<String>)>, EditError> {
        // The rules for a renamed server's tools must be in place before the server is.
        let trees = self.tool_config.iter().map(|file| (file, &editor.tool_config));
        let trees = trees.chain([(&self.main, &editor.root)]);
        trees.map(|(file, tree)| Ok((file, file.rewritten(tree)?))).collect()
    }

    fn load(&self, texts: &[(&EditedFile, Option<String>)]) -> Result<Loaded, EditError> {
        let drafts = texts.iter().filter_map(|(file, text)| Some((&*file.path, text.as_deref()?)));
        // A line of a draft is not in the file, so its number would only mislead.
        load::load_drafts(&self.sources, Drafts(&drafts.collect::<Vec<_>>()))
            .map_err(|error| error.without_line_in(self.path()).into())
    }

    /// The loader names a line, which a paste does not have yet. So the server at fault is found by taking each out.
    fn blame_pasted(&self, error: EditError, mut editor: Editor<'_>, names: &[String]) -> EditError {
        let mut is_at_fault = |name: &&String| {
            let without = editor.delete(name).and_then(|_| self.load(&self.texts(&editor)?));
            without.err().is_none_or(|other| other != error)
        };
        match names.iter().find(&mut is_at_fault) {
            Some(name) => snippet::blame(name, &error),
            None => error,
        }
    }

    /// Makes an edit to the trees, and returns the new names of the upstreams that it concerns.
    fn apply(&self, edit: &Edit, editor: &mut Editor<'_>) -> Result<Vec<String>, EditError> {
        let name = match edit {
            Edit::Add(form) => return Ok(vec![editor.add(self.mask.restore(form, Form::default())?)?]),
            Edit::Change { name, form } => {
                let form = self.mask.restore(form, editor.form(name)?)?;
                return Ok(vec![editor.change(name, form)?]);
            }
            Edit::Paste(text) => return snippet::paste(text, editor, &self.mask),
            Edit::Enable { name, enabled } => editor.enable(name, *enabled).map(|()| name)?,
            Edit::Delete { name } => editor.delete(name).map(|()| name)?,
            Edit::SwitchTool { upstream, tool, on, offered } => {
                tools::switch(editor, upstream, tool, *on, offered).map(|()| upstream)?
            }
            Edit::PresentTool { upstream, tool, name, description } => {
                tools::present(editor, upstream, tool, name.trim(), description.trim()).map(|()| upstream)?
            }
        };
        Ok(vec![name.clone()])
    }

    fn editor(&self) -> Editor<'_> {
        Editor {
            root: self.main.tree.clone(),
            tool_config: self.tool_config.as_ref().map_or(Value::Null, |file| file.tree.clone()),
            is_json: self.main.is_json,
            variables: Variables { process: &self.sources.process, dotenv: self.dotenv.clone() },
            folder: self.path().parent().unwrap_or(self.path()),
            separator: &self.loaded.config.separator,
            path_prefix: self.loaded.config.path_prefix(),
            notes: Vec::new(),
        }
    }
}

impl Draft {
    /// Replaces the files, each in one step, unless one has changed since it was opened.
    pub fn save(&self) -> Result<(), EditError> {
        disk::replace(&self.replacements)
    }
}
