//! From [`Sources`] to a [`Config`].

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    CommandTemplate, Config, Launch, Loaded, Lock, PinMode, Result, Sources, Supplied, Template, Transport,
    Warning, bare_variables,
    document::{self, Drafts, Entry, Input, Node, Value, input},
    env_files::{self, Located},
    exposure,
    mcp_servers::{
        self, Dialect,
        client_file::{self, ClientFile},
    },
    paths,
    report::Location,
    secrets::include_unused,
    settings::{self, Defaults, Field, Scope, Table, environment},
};

/// Finds the config file, reads it, and applies the flags and the environment.
pub fn load(sources: &Sources) -> Result<Loaded> {
    load_drafts(sources, Drafts::default())
}

pub(crate) fn load_drafts(sources: &Sources, drafts: Drafts<'_>) -> Result<Loaded> {
    let mut warnings = Vec::new();
    let Located { config: path, mut inputs, variables } = env_files::locate(sources, &mut warnings)?;
    let env_file_count = inputs.len();
    inputs.push(input(path.clone()));
    let text = drafts.read(&path)?;
    let is_own = is_own_form(&path, &text);
    let root = if is_own {
        let mut root = document::yaml::parse(&path, &text)?;
        bare_variables::brace_in_file(&mut root, &variables);
        root
    } else {
        client_file::parse(&path, &text, Dialect::of_path(&path), &mut warnings)?
    };

    let mut scope = Scope::new(variables, path.parent().unwrap_or(&path), warnings);
    scope.serves = sources.serves;
    scope.signs_callers = settings::mentions(&root, "${caller.jwt}");
    scope.uses_store = sources.serves
        || sources.uses_store
        || settings::asks_people(&root)
        || scope.signs_callers
        || settings::mentions(&root, "${caller.secrets.")
        || mcp_servers::has_upstream_oauth(&root);
    let overrides = environment::overrides(sources, &scope.variables);
    let mut config = if is_own {
        read_own_form(&scope, &root, &overrides)?
    } else {
        let source = ClientFile::new(&scope, &path, &root);
        let config = mcp_servers::read(&source, &overrides, drafts)?;
        inputs.extend(source.inputs.into_inner());
        config
    };
    if config.upstreams.is_empty() {
        let keys = if is_own { "`upstreams`" } else { "`mcpServers`, `servers` or `mcp_servers` at its top" };
        let file = path.display();
        scope.warn(Warning::new(format_args!("{file}: there is no upstream to start under {keys}")));
    }
    if let Some(profile) = &sources.profile {
        config.keep_to_profile(profile)?;
    }
    config.lock = Arc::new(load_lock(&config, &path, &scope, &mut inputs)?);
    let env_inputs = &inputs[..env_file_count];
    let is_open = sources.serves && config.transport == Transport::Http && !config.access.is_required();
    if is_open && !config.allow_unauthenticated && sources.env_file.is_empty() {
        env_files::refuse_unread_authentication(&sources.process, env_inputs)?;
    }
    include_unused(&mut scope.secrets(), &scope.variables, env_inputs, &root);
    let has_transport = sets_transport(&overrides) || is_own && root.get("transport").is_some();
    let lists = if is_own { Vec::from_iter(root.get("upstreams")) } else { client_file::wrappers(&root) };
    let lists_none = !lists.is_empty() && lists.iter().all(|list| list.is_empty());
    let supplied = Supplied::new(&inputs, &scope.variables);
    let mut loaded = finish(config, scope)?;
    let Config { files, secrets, .. } = &mut loaded.config;
    files.add_env_files(env_inputs.iter().map(|(path, _)| path));
    files.add_settings(&inputs[env_file_count..], secrets);
    Ok(Loaded { path: Some(path), inputs, supplied, has_transport, lists_none, ..loaded })
}

/// Reads a file in Portico's own form, where every mistake is an error.
fn read_own_form(scope: &Scope<'_>, root: &Node, overrides: &[Entry]) -> Result<Config> {
    if root.as_map().is_none() && !root.is_null() {
        return Err(root.location.error("expected a map of settings, such as `upstreams:`"));
    }
    let mut config = settings::read_gateway(scope, root.as_map().unwrap_or_default(), overrides)?;
    let Some(list) = root.get("upstreams") else { return Ok(config) };
    for field in Field::new(scope, "upstreams", list).items()? {
        // Children start in the file's folder, so that relative arguments mean what its other relative paths do.
        let defaults = Defaults { cwd: Some(&scope.folder), ..Defaults::of(&config) };
        if let Some(upstream) = settings::read_upstream(field, &defaults)? {
            if config.profile(&upstream.name).is_some() {
                let name = &upstream.name;
                let problem =
                    format_args!("there is already a profile named `{name}`, which has /mcp/{name}");
                return Err(field.location().error(problem));
            }
            paths::add_upstream(&mut config, upstream).map_err(|problem| field.location().error(problem))?;
        }
    }
    Ok(config)
}

/// Reads the lock file for a configuration that has a use for it, and adds it to the files that a reload depends on.
fn load_lock(config: &Config, path: &Path, scope: &Scope<'_>, inputs: &mut Vec<Input>) -> Result<Lock> {
    if config.upstreams.iter().all(|upstream| upstream.pins == PinMode::Off) {
        return Ok(Lock { config_file: Some(path.to_owned()), ..Lock::default() });
    }
    inputs.push(input(Lock::path_beside(path)));
    let lock = Lock::beside(path)?;
    for upstream in config.upstreams.iter().filter(|upstream| upstream.pins == PinMode::Enforce) {
        if !lock.upstreams.contains_key(&upstream.name) {
            let problem = "portico.lock has nothing of it, so its tools and prompts are withheld; run `portico pins --accept`";
            scope.warn(Warning::new(problem).about(&upstream.name));
        }
    }
    Ok(lock)
}

fn sets_transport(overrides: &[Entry]) -> bool {
    overrides.iter().any(|entry| &*entry.key == "transport")
}

/// Makes the checks on the whole. The result says nothing yet of the files that were read.
fn finish(mut config: Config, scope: Scope<'_>) -> Result<Loaded> {
    if scope.serves {
        exposure::refuse_unprotected(&config)?;
        settings::warn_of_unmet_needs(&config, &scope);
    }
    config.secrets = scope.secrets().clone();
    config.secrets.refuse_redacted()?;
    settings::apply_needs(&mut config);
    config.files.secret.extend(scope.secret_files.take());
    let disabled = scope.disabled.get();
    let warnings = [scope.into_warnings(), exposure::warnings(&config)].concat();
    Ok(Loaded {
        config,
        path: None,
        warnings,
        disabled,
        inputs: Vec::new(),
        supplied: Supplied::default(),
        has_transport: false,
        lists_none: false,
    })
}

/// Applies the flags and the environment to one stdio upstream, reading no config file.
///
/// `program` and `args` are taken as they are.
pub fn load_single(sources: &Sources, name: &str, program: PathBuf, args: Vec<String>) -> Result<Loaded> {
    let mut warnings = Vec::new();
    let folder = &sources.process.working_dir;
    let env_files = env_files::without_config(sources)?;
    let variables = env_files::read(&sources.process, &env_files, &mut warnings)?;
    let scope = Scope::new(variables, folder, warnings);
    let overrides = environment::overrides(sources, &scope.variables);
    let mut config = settings::read_gateway(&scope, &[], &overrides)?;

    let inherited = config.env_isolation.inherited(&sources.process, &scope.credentials.borrow(), Vec::new());
    let args = args.into_iter().map(Template::literal).collect();
    let launch = Launch::Command(CommandTemplate { program, args, inherited, ..CommandTemplate::default() });
    let location = Location::Setting("the upstream");
    let node = Node { value: Value::Map(vec![Entry::text("name", &location, name)]), location };
    let defaults = Defaults { launch: Some(launch), ..Defaults::of(&config) };
    let upstream = settings::read_upstream(Field::new(&scope, "upstreams", &node), &defaults)?;
    config.upstreams.extend(upstream.map(Arc::new));
    config.files.add_env_files(&env_files);
    Ok(Loaded { has_transport: sets_transport(&overrides), ..finish(config, scope)? })
}

/// The config file's `skill_file`, if there is a config file and it has one.
///
/// No other key is read, since an agent that asks for the skill lacks the variables that they need.
pub fn skill_file(sources: &Sources) -> Result<Option<PathBuf>> {
    let Located { config: path, variables, .. } = match env_files::locate(sources, &mut Vec::new()) {
        Err(_) if sources.config.is_none() && sources.env_file.is_empty() => return Ok(None),
        located => located?,
    };
    let text = document::read(&path)?;
    let root = is_own_form(&path, &text).then(|| document::yaml::parse(&path, &text)).transpose()?;
    let scope = Scope::new(variables, path.parent().unwrap_or(&path), Vec::new());
    let overrides = environment::overrides(sources, &scope.variables);
    let entries = overrides.iter().chain(root.as_ref().and_then(Node::as_map).unwrap_or_default());
    Table::new(&scope, Location::Setting("the configuration"), entries).path("skill_file")
}

/// Whether a file is Portico's YAML, and not a client's JSON or TOML.
pub(crate) fn is_own_form(path: &Path, text: &str) -> bool {
    !is_json(path, text) && Dialect::of_path(path).is_none()
}

pub(crate) fn is_json(path: &Path, text: &str) -> bool {
    match path.extension().and_then(OsStr::to_str) {
        Some("json" | "jsonc") => true,
        Some("yaml" | "yml") => false,
        _ => text.trim_start().starts_with(['{', '/']),
    }
}
