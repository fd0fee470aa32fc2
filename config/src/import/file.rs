//! The servers of one client's file that can be imported.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use url::Url;

use super::{Dialect, merged::Candidate};
use crate::{
    Config, Process, Result, Retry, Sources, Warning,
    document::{self, Drafts, Entry, Node, Value},
    dotenv, env_files, is_loopback,
    mcp_servers::{
        self,
        client_file::{self, ClientFile, ListedServer},
        server::{Server, URLS},
        tool_lists::APPROVALS,
    },
    report::quoted,
    settings::{self, Defaults, Field, Scope, environment},
    variables::Variables,
};

pub struct ImportedFile {
    pub path: PathBuf,
    pub servers: Vec<Candidate>,
    /// Whether its servers have routes, and so are meant for `discovery` mode.
    pub is_routed: bool,
    /// The variables that it takes from `.env` files other than the destination's.
    pub variables: BTreeMap<String, String>,
    pub warnings: Vec<Warning>,
}

/// Reads a file as `serve` would, for a config file in `destination`.
pub fn read(
    path: &Path,
    dialect: Option<&'static Dialect>,
    process: &Process,
    destination: &Path,
) -> Result<ImportedFile> {
    let path = without_parent_steps(process.resolve(path));
    let text = document::read(&path)?;
    let mut warnings = Vec::new();
    let dialect = dialect.or_else(|| Dialect::of_path(&path));
    let root = client_file::parse(&path, &text, dialect, &mut warnings)?;

    let files =
        env_files::files_of(&path, &Sources { config: Some(path.clone()), ..Sources::new(process.clone()) });
    // A project's `.env` may be written for another program, and what it fails to set is reported where it is used.
    let read_all = |files: &[PathBuf]| {
        let each = files.chunks(1).filter_map(|file| env_files::read(process, file, &mut Vec::new()).ok());
        each.flat_map(|variables| variables.dotenv).collect::<BTreeMap<_, _>>()
    };
    let scope =
        Scope::new(Variables { process, dotenv: read_all(&files) }, path.parent().unwrap_or(&path), warnings);
    let source = ClientFile { dialect, default_folder: destination, ..ClientFile::new(&scope, &path, &root) };
    let separator = ["PORTICO_SEPARATOR", "SERVER_TOOLNAME_SEPERATOR"]
        .into_iter()
        .find_map(|name| scope.variables.non_empty(name));
    let listed = source.servers(separator.map_or("__", str::trim), Drafts::default())?;
    let is_routed = client_file::is_routed(&listed);
    let servers = candidates(&source, &listed, is_routed)?;

    // The settings in a `.env` beside a client's own file are its project's, unless their names say otherwise.
    let has_settings = source.project().is_none() && !source.is_user_wide();
    let is_gateways = |name: &str| {
        environment::is_setting(name)
            && (has_settings || name.starts_with("PORTICO_") || environment::TOKEN_LISTS.contains(&name))
    };
    for file in files.iter().filter(|file| file.is_file()) {
        // Passing over one that has the gateway's settings, because a line of it is wrong, could lose its tokens.
        let text = document::read(file).unwrap_or_default();
        if dotenv::as_written(&text).any(|(name, _)| is_gateways(name)) {
            dotenv::parse(file, &text, &mut Vec::new())?;
        }
    }
    let mut mentioned = Vec::new();
    for candidate in &servers {
        collect_variables(&scope, &candidate.server.upstream(Vec::new(), &scope.variables), &mut mentioned);
    }
    let present = read_all(&[destination.join(".env")]);
    let mut variables = scope.variables.dotenv.clone();
    variables.retain(|name, value| {
        (mentioned.contains(name) || is_gateways(name)) && present.get(name) != Some(value)
    });
    drop(listed);
    Ok(ImportedFile { servers, is_routed, variables, warnings: scope.into_warnings(), path })
}

fn candidates(
    source: &ClientFile<'_>,
    listed: &[ListedServer<'_>],
    is_routed: bool,
) -> Result<Vec<Candidate>> {
    // Only the upstreams' defaults are wanted, so the gateway's own settings in the environment stay out.
    let bare = Process { state_dir: Some(source.default_folder.into()), ..Process::default() };
    let bare =
        Scope::new(Variables { process: &bare, dotenv: BTreeMap::new() }, source.default_folder, Vec::new());
    let gateway = settings::read_gateway(&bare, &[], &[])?;
    let mut candidates = Vec::new();
    for listed in listed {
        let field = listed.field;
        if is_portico(field) {
            source.scope.warn(field.warning("is Portico itself, and is skipped"));
            continue;
        }
        let is_unrouted = is_routed && listed.is_enabled() && !listed.has_route();
        if is_unrouted {
            source.scope.warn(field.warning(format_args!("is switched off: {}", mcp_servers::UNROUTED)));
        }
        match candidate(source, listed, listed.is_enabled() && !is_unrouted, &gateway) {
            Ok(candidate) => candidates.push(candidate),
            Err(error) => {
                source.scope.warn(Warning::new(format_args!("{} is skipped: {error}", quoted(field.key))))
            }
        }
    }
    Ok(candidates)
}

fn candidate(
    source: &ClientFile<'_>,
    listed: &ListedServer<'_>,
    enabled: bool,
    gateway: &Config,
) -> Result<Candidate> {
    let scope = source.scope;
    let mut server = Server::read(source, listed)?;
    for Entry { key, node } in server.ignored.iter().filter(|entry| !APPROVALS.contains(&&*entry.key)) {
        scope.warn(Field::new(scope, key, node).warning("is not imported"));
    }
    let node = server.upstream(vec![Entry::text("name", &server.location, &listed.name)], &scope.variables);
    if enabled {
        settings::read_upstream(Field::new(scope, &listed.name, &node), &Defaults::of(gateway))?;
    }
    if let Some(proxy) = source.proxy() {
        server.settings.extend(retry(scope, &node, proxy, gateway.retry)?);
    }
    let project = listed.project.filter(|_| server.has_implied_cwd).map(PathBuf::from);
    Ok(Candidate { key: listed.field.key.to_owned(), enabled, project, server })
}

/// The `retry` that a file's `proxy` object gives an upstream, unless it is the usual one.
fn retry(scope: &Scope<'_>, upstream: &Node, proxy: &Node, usual: Retry) -> Result<Option<Entry>> {
    let kind = match upstream.get("kind").and_then(Node::as_text) {
        Some("sse") => "Sse",
        _ if upstream.get("url").is_some() => "Http",
        _ => "Stdio",
    };
    let retry = settings::retry_of_kind(kind, scope, Some(proxy), usual)?;
    let members = vec![
        Entry::text("max_retries", &proxy.location, &retry.max_retries.to_string()),
        Entry::text("base_delay", &proxy.location, &format!("{}ms", retry.base_delay.as_millis().max(1))),
    ];
    Ok((retry != usual).then(|| Entry::new("retry", &proxy.location, Value::Map(members))))
}

fn collect_variables(scope: &Scope<'_>, node: &Node, names: &mut Vec<String>) {
    match &node.value {
        Value::Text(text) | Value::Null(text) => names.extend(scope.expand(text).mentioned),
        Value::List(items) => items.iter().for_each(|item| collect_variables(scope, item, names)),
        Value::Map(entries) => entries.iter().for_each(|entry| collect_variables(scope, &entry.node, names)),
    }
}

/// Projects are told apart by their folders, so `a/../b` must be `b`. The file itself may be a link.
fn without_parent_steps(path: PathBuf) -> PathBuf {
    let detour = path.ancestors().find(|folder| folder.ends_with(".."));
    let direct =
        detour.and_then(|folder| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?)));
    direct.unwrap_or(path)
}

/// An entry that leads to the gateway would make the gateway its own upstream.
fn is_portico(entry: Field<'_>) -> bool {
    let text = |key| entry.node.get(key).and_then(Node::as_text);
    let program = text("command").and_then(|command| command.rsplit(['/', '\\']).next());
    // A bridge such as mcp-remote has the URL among its arguments.
    let arguments = entry.node.get("args").and_then(Node::as_list).unwrap_or_default();
    let words = arguments.iter().filter_map(Node::as_text).flat_map(|text| text.split([' ', '=', '"', '\'']));
    let written = URLS.into_iter().filter_map(text).chain(words);
    let mut urls = written.filter_map(|text| Url::parse(text).ok());
    entry.key.eq_ignore_ascii_case("portico")
        || matches!(program, Some("portico" | "portico.exe"))
        || urls
            .any(|url| url.host_str().is_some_and(is_loopback) && url.port() == Some(settings::DEFAULT_PORT))
}
