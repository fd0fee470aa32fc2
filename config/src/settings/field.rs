//! Typed access to a document, with variables expanded and errors that name the key and its line.

use std::{
    cell::{Cell, RefCell, RefMut},
    fmt::Display,
    path::{Path, PathBuf},
};

use super::{declare::Key, environment};
use crate::{
    ConfigError, Result, Secrets, Template, Warning,
    document::{Entry, Node, Value},
    report::{Location, quoted},
    variables::{Expanded, Variables},
};

/// The state of one load: the variables and folder that values are read against, and what is gathered meanwhile.
pub struct Scope<'a> {
    pub variables: Variables<'a>,
    /// The config file's folder.
    pub folder: PathBuf,
    /// The variables that hold the gateway's own credentials, which no child inherits.
    pub credentials: RefCell<Vec<String>>,
    /// The files that hold secrets, as far as the keys name them.
    pub secret_files: RefCell<Vec<PathBuf>>,
    /// How many upstreams are switched off.
    pub disabled: Cell<usize>,
    /// Whether the settings that only serving needs are read.
    pub serves: bool,
    /// Whether the settings that open the store are read.
    pub uses_store: bool,
    /// Whether an upstream is sent `${caller.jwt}`, whose issuer is `public_url` in every command.
    pub signs_callers: bool,
    secrets: RefCell<Secrets>,
    warnings: RefCell<Vec<Warning>>,
}

impl<'a> Scope<'a> {
    pub fn new(variables: Variables<'a>, folder: &Path, warnings: Vec<Warning>) -> Self {
        Self {
            variables,
            folder: folder.to_owned(),
            credentials: RefCell::new(environment::credentials().map(String::from).collect()),
            secret_files: RefCell::default(),
            disabled: Cell::new(0),
            serves: true,
            uses_store: true,
            signs_callers: false,
            secrets: RefCell::default(),
            warnings: RefCell::new(warnings),
        }
    }

    /// Fills in the variables of a value of the config file.
    pub fn expand(&self, template: &str) -> Expanded {
        self.variables.expand(template, &self.folder)
    }

    pub fn secrets(&self) -> RefMut<'_, Secrets> {
        self.secrets.borrow_mut()
    }

    pub fn warn(&self, warning: Warning) {
        let mut warnings = self.warnings.borrow_mut();
        if warnings.last() != Some(&warning) {
            warnings.push(warning);
        }
    }

    pub fn into_warnings(self) -> Vec<Warning> {
        self.warnings.into_inner()
    }
}

/// A value and the key under which it stands.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub scope: &'a Scope<'a>,
    pub key: &'a str,
    pub node: &'a Node,
}

impl<'a> Field<'a> {
    pub fn new(scope: &'a Scope<'a>, key: &'a str, node: &'a Node) -> Self {
        Self { scope, key, node }
    }

    pub fn location(self) -> &'a Location {
        &self.node.location
    }

    pub fn error(self, problem: impl Display) -> ConfigError {
        self.location().error(format_args!("{} {problem}", quoted(self.key)))
    }

    pub fn warning(self, problem: impl Display) -> Warning {
        self.location().warning(format_args!("{} {problem}", quoted(self.key)))
    }

    /// Fills in the variables of a value that has to be the same for every caller.
    pub fn expand(self) -> Result<Expanded> {
        let expanded = self.expand_but_caller()?;
        if !expanded.caller_variables.is_empty() {
            return Err(self.error(
                "cannot hold `${caller.*}`, which is for `headers`, `relay_headers`, `env`, `args`, `cwd` and the paths of `sandbox`",
            ));
        }
        Ok(expanded)
    }

    /// Fills in all variables but those of the caller.
    pub fn expand_but_caller(self) -> Result<Expanded> {
        let (Value::Text(text) | Value::Null(text)) = &self.node.value else {
            return Err(
                self.error("must be a single value; quote one that begins with a bracket or holds `: `")
            );
        };
        if text.contains('\0') {
            return Err(self.error("must not hold a NUL character"));
        }
        let expanded = match self.location() {
            Location::Line(..) => self.scope.expand(text),
            Location::Setting(_) => Expanded { text: text.to_string(), ..Expanded::default() },
        };
        // These are the gateway's own address and names, which its messages must be able to show.
        let is_public = ["public_url", "issuer", "jwks_uri", "audiences", "client_id", "listen_addr", "name"]
            .contains(&self.key);
        for name in expanded.mentioned.iter().filter(|_| !is_public) {
            self.scope.secrets().consider_variable(name, self.scope.variables.get(name).unwrap_or_default());
        }
        Ok(expanded)
    }

    /// The text, for which every variable must be set.
    pub fn text(self) -> Result<String> {
        let Expanded { text, unset, .. } = self.expand()?;
        match unset.first() {
            Some(name) => Err(self.error(format_args!("needs the variable {name}, which is not set"))),
            None => Ok(text),
        }
    }

    /// The text, in which an unset variable is empty and causes a warning about `upstream`.
    pub fn lenient_text(self, upstream: &str) -> Result<String> {
        let Expanded { text, unset, .. } = self.expand()?;
        self.warn_of_unset(&unset, upstream);
        Ok(text)
    }

    pub fn warn_of_unset(self, unset: &[String], upstream: &str) {
        for name in unset {
            let warning =
                self.warning(format_args!("uses the variable {name}, which is not set and reads as empty"));
            self.scope.warn(warning.about(upstream).for_unset(name));
        }
    }

    /// A value that may differ from caller to caller. An unset variable is empty.
    pub fn template(self) -> Result<Template> {
        Template::parse(&self.expand_but_caller()?).ok_or_else(|| {
            self.error(
                "has an unknown `${caller.*}`; there are `name`, `email`, `claims.NAME`, `secrets.NAME`, `jwt` and `dir`, \
                 and none takes a default",
            )
        })
    }

    /// An absolute path, which may be in the caller's folder. An unset variable is empty.
    pub fn path_template(self) -> Result<Template> {
        match self.template()? {
            path if !path.varies() => Ok(Template::literal(self.resolve(&path.to_string()))),
            path if path.is_personal() => {
                Err(self.error("cannot hold any `${caller.*}` but `${caller.dir}`, the caller's own folder"))
            }
            path if path.is_in_caller_dir() => Ok(path),
            _ => Err(self.error("must begin with its `${caller.dir}`, and stay inside that folder")),
        }
    }

    pub fn parse<T, E: Display>(self, parse: impl Fn(&str) -> Result<T, E>) -> Result<T> {
        parse(self.text()?.trim()).map_err(|expected| self.error(format_args!("must be {expected}")))
    }

    /// Anchors a path that this field holds: a file's at its folder, a variable's at the working directory.
    pub fn resolve(self, path: &str) -> PathBuf {
        let process = self.scope.variables.process;
        let base = if self.location().is_literal() { &process.working_dir } else { &self.scope.folder };
        process.resolve_from(base, path.as_ref())
    }

    pub fn items(self) -> Result<Vec<Self>> {
        match &self.node.value {
            Value::List(items) => Ok(items.iter().map(|node| Self { node, ..self }).collect()),
            _ => Err(self.error("must be a list")),
        }
    }

    pub fn table(self) -> Result<Table<'a>> {
        let entries = self.node.as_map().ok_or_else(|| self.error("must hold `key: value` pairs here"))?;
        Ok(Table::new(self.scope, self.location().clone(), entries))
    }
}

/// A map of fields. Where a key occurs twice, the first wins.
pub struct Table<'a> {
    pub scope: &'a Scope<'a>,
    pub location: Location,
    pub fields: Vec<Field<'a>>,
}

impl<'a> Table<'a> {
    pub fn new(
        scope: &'a Scope<'a>,
        location: Location,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Self {
        let fields = entries.into_iter().map(|entry| Field::new(scope, &entry.key, &entry.node)).collect();
        Self { scope, location, fields }
    }

    pub fn error(&self, problem: impl Display) -> ConfigError {
        self.location.error(problem)
    }

    /// Refuses a key that is not among `keys`, and suggests the nearest one.
    pub fn refuse_unknown(&self, keys: &[Key]) -> Result<()> {
        let keys: Vec<_> = keys.iter().map(|key| key.name).collect();
        let Some(field) = self.fields.iter().find(|field| !keys.contains(&field.key)) else { return Ok(()) };
        let written = field.key.to_ascii_lowercase();
        let likeness = |key: &str| strsim::jaro_winkler(&written, key);
        let nearest = match field.key {
            "mcpServers" | "servers" if keys.contains(&"upstreams") => "upstreams",
            "type" if keys.contains(&"kind") => "kind",
            _ => keys.iter().copied().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default(),
        };
        let key = quoted(field.key);
        Err(field.location().error(format_args!("unknown key {key}; the nearest valid key is `{nearest}`")))
    }

    /// The environment's value of a key, and the file's.
    pub fn every(&self, key: &str) -> impl Iterator<Item = Field<'a>> {
        self.fields.iter().copied().filter(move |field| field.key == key)
    }

    /// The field, even if it is null.
    pub fn written(&self, key: &str) -> Option<Field<'a>> {
        self.every(key).next()
    }

    pub fn get(&self, key: &str) -> Option<Field<'a>> {
        self.written(key).filter(|field| !field.node.is_null())
    }

    /// A field that holds a path. To YAML a lone `~` is null, but here it is the home folder.
    pub fn path_field(&self, key: &str) -> Option<Field<'a>> {
        self.written(key).filter(|field| !matches!(&field.node.value, Value::Null(text) if &**text != "~"))
    }

    /// The absolute path under `key`, unless it is absent or empty.
    pub fn path(&self, key: &str) -> Result<Option<PathBuf>> {
        let Some(field) = self.get(key) else { return Ok(None) };
        let path = field.text()?;
        Ok((!path.is_empty()).then(|| field.resolve(&path)))
    }

    /// What `read` makes of the map under `key`, if the key is written at all.
    pub fn nested<T>(&self, key: &str, read: impl Fn(&Table<'_>) -> Result<T>) -> Result<Option<T>> {
        self.written(key).map(|field| read(&field.table()?)).transpose()
    }

    /// The parsed value. An empty one counts as absent, so that `${VAR:-}` can mean the default.
    pub fn parse<T, E: Display>(&self, key: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        let Some(field) = self.get(key) else { return Ok(None) };
        field.parse(|text| (!text.is_empty()).then(|| parse(text)).transpose())
    }

    pub fn items(&self, key: &str) -> Result<Vec<Field<'a>>> {
        self.get(key).map_or(Ok(Vec::new()), Field::items)
    }

    pub fn list<T, E: Display>(&self, key: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Vec<T>> {
        self.items(key)?.into_iter().map(|item| item.parse(&parse)).collect()
    }

    /// The map under `key`, which is empty if there is none.
    pub fn table(&self, key: &str) -> Result<Self> {
        self.get(key).map_or(Ok(Self::new(self.scope, self.location.clone(), [])), Field::table)
    }
}
