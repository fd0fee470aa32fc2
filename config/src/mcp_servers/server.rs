//! One server's entry, rewritten into Portico's keys.

use std::{path, time::Duration};

use super::{
    client_file::{ClientFile, ListedServer},
    dialect::{CODEX, GEMINI},
    oauth, sandbox,
    tool_lists::{self, ToolLists},
    values::{Translator, filled, literal},
};
use crate::{
    Result, bare_variables,
    document::{self, Entry, Node, Value},
    dotenv,
    report::Location,
    settings::{Field, Table, environment::is_affirmative},
    value,
    variables::{Variables, is_name},
};

/// The keys that every dialect spells alike.
pub const KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "description",
    "type",
    "active",
    "disabled",
    "enabled",
    "name",
    "apiKey",
    "bearerToken",
    "installDirectory",
    "installCommands",
];
/// Each `type` with its `kind`.
pub const TYPES: &[(&str, &str)] = &[
    ("stdio", "stdio"),
    ("local", "stdio"),
    ("sse", "sse"),
    ("http", "http"),
    ("streamable-http", "http"),
    ("streamable_http", "http"),
    ("streamableHttp", "http"),
];
/// Each switch with the value that turns a server off.
pub const SWITCHES: [(&str, bool); 3] = [("active", false), ("enabled", false), ("disabled", true)];

/// The keys for a remote server's address. The first counts.
pub const URLS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
pub const KINDS: [&str; 2] = ["type", "transportType"];
pub const CREDENTIALS: [&str; 5] =
    ["envFile", "env_vars", "http_headers", "env_http_headers", "bearer_token_env_var"];
/// Portico's own keys that limit a server. They hold in an entry too.
pub const LIMITS: [&str; 8] = [
    "caller_secrets",
    "instance",
    "idle_timeout",
    "max_instances",
    "client_capabilities",
    "env_isolation",
    "rate_limit",
    "max_concurrent",
];

/// A server's entry in Portico's keys.
pub struct Server {
    pub location: Location,
    /// The keys that identify the server: its command line and environment, or its URL and headers.
    pub launch: Vec<Entry>,
    /// What two clients may set differently for one server.
    pub settings: Vec<Entry>,
    pub tools: ToolLists,
    /// Whether it starts in its client's folder because it has no `cwd`.
    pub has_implied_cwd: bool,
    /// The keys that Portico has no use for. None of them restricts the server.
    pub ignored: Vec<Entry>,
}

impl Server {
    pub fn read(source: &ClientFile<'_>, listed: &ListedServer<'_>) -> Result<Self> {
        let reader =
            EntryReader { values: Translator { source, server: listed }, table: listed.field.table()? };
        let table = &reader.table;
        let node = listed.field.node;
        let location = listed.field.location();
        // A switch that cannot be read may have been meant as off.
        for (key, _) in SWITCHES {
            table.parse(key, value::boolean)?;
        }
        let kind_key = KINDS.into_iter().find(|key| filled(node, key).is_some()).unwrap_or(KINDS[0]);
        let kind = table.parse(kind_key, value::one_of(TYPES))?;
        // Settings forms save every field, so `type` decides which of them count.
        let url = URLS.into_iter().find(|key| filled(node, key).is_some()).filter(|_| kind != Some("stdio"));
        let has_implied_cwd = url.is_none() && filled(node, "cwd").is_none();

        let mut settings = Vec::new();
        let launch = match url {
            Some(url) => {
                let kind = kind.or(reader.implied_kind(url));
                settings.extend(kind.map(|kind| Entry::text("kind", location, kind)));
                let headers = reader.headers()?;
                settings.extend(oauth::entry(table, &headers, reader.values));
                reader.values.copy(url, "url").into_iter().chain(reader.map("headers", headers)).collect()
            }
            None if kind.is_some_and(|kind| kind != "stdio") => {
                return Err(location.error("an upstream of kind `http` or `sse` needs a `url`"));
            }
            None => {
                let start = reader.values.start_folder().filter(|_| has_implied_cwd);
                settings.extend(start.map(|folder| Entry::text("cwd", location, &literal(folder))));
                reader.command()?
            }
        };
        let describe = |key| reader.values.copy(key, "description");
        settings.extend(describe("description").or_else(|| describe("name")));
        settings.extend(reader.install().filter(|_| url.is_none()));
        settings.extend(reader.timeouts()?);
        settings.extend(reader.directives()?);
        settings.extend(LIMITS.into_iter().filter_map(|key| reader.values.copy(key, key)));
        settings.extend(sandbox::entry(reader.values));
        let mut tools = listed.tools.clone();
        tools.read(table)?;
        let ignored = reader.ignored(&settings)?;
        Ok(Self { location: location.clone(), launch, settings, tools, has_implied_cwd, ignored })
    }

    /// The whole entry for an upstream, beginning with the keys in `first`.
    pub fn upstream(&self, first: Vec<Entry>, variables: &Variables<'_>) -> Node {
        let rest = self.launch.iter().chain(&self.settings).cloned().chain(self.tools.entry(&self.location));
        let value = Value::Map(first.into_iter().chain(rest).collect());
        let mut node = Node { location: self.location.clone(), value };
        bare_variables::brace_in_upstream(&mut node, variables);
        node
    }
}

/// Whether an object at the top of a file is a server's entry.
pub fn is_server(node: &Node) -> bool {
    let says_how_to_reach = |entry: &Entry| &*entry.key == "command" || URLS.contains(&&*entry.key);
    node.as_map().unwrap_or_default().iter().any(|entry| says_how_to_reach(entry) && !entry.node.is_null())
}

/// An `env` variable, such as `MCP_SERVER_ROUTE`, that stands for a key which only YAML has.
pub fn directive<'a>(entry: &'a Node, name: &str) -> Option<&'a Node> {
    filled(entry.get("env")?, name)
}

struct EntryReader<'a> {
    values: Translator<'a>,
    table: Table<'a>,
}

impl EntryReader<'_> {
    fn command(&self) -> Result<Vec<Entry>> {
        let values = self.values;
        let location = &self.table.location;
        let command = values.copy("command", "command");
        let command = command.ok_or_else(|| location.error("it has neither a `command` nor a URL"))?;
        let is_path = command.node.as_text().is_some_and(|text| text.contains(path::is_separator));
        let mut entries = vec![if is_path { values.anchored(command) } else { command }];
        if let Some(args) = values.copy("args", "args")
            && !self.table.items("args")?.is_empty()
        {
            entries.push(args);
        }
        entries.extend(values.copy("cwd", "cwd").map(|cwd| values.anchored(cwd)));

        let mut env = self.env_file()?;
        for item in self.table.items("env_vars")? {
            let name = Field { node: item.node.get("name").unwrap_or(item.node), ..item }.text()?;
            env.push(Entry::text(&name, location, &format!("${{{name}:-}}")));
        }
        env.extend(self.members("env")?);
        entries.extend(self.map("env", env));
        Ok(entries)
    }

    fn env_file(&self) -> Result<Vec<Entry>> {
        let Some(entry) = self.values.copy("envFile", "envFile") else { return Ok(Vec::new()) };
        let entry = self.values.anchored(entry);
        let field = Field::new(self.table.scope, &entry.key, &entry.node);
        let path = field.resolve(&field.text()?);
        self.values.source.depend_on(&path);
        self.table.scope.secret_files.borrow_mut().push(path.clone());
        let variables = dotenv::parse(&path, &document::read(&path)?, &mut Vec::new())?;
        let location = Location::Setting("envFile");
        Ok(variables.iter().map(|(name, value)| Entry::text(name, &location, value)).collect())
    }

    fn install(&self) -> Option<Entry> {
        let values = self.values;
        let is_empty = self.table.items("installCommands").is_ok_and(|commands| commands.is_empty());
        let commands = values.copy("installCommands", "commands").filter(|_| !is_empty)?;
        let variables = &self.table.scope.variables;
        let has_tools_dir =
            ["PORTICO_TOOLS_DIR", "TOOLS_FOLDER"].iter().any(|name| variables.non_empty(name).is_some());
        // Arguments such as `tools/NAME/index.js` are read from where the server starts.
        let usual = values.start_folder().filter(|_| !has_tools_dir);
        let usual = usual.map(|folder| literal(&folder.join("tools").join(&values.server.name)));
        let usual = usual.map(|directory| Entry::text("directory", &self.table.location, &directory));
        let directory = values.copy("installDirectory", "directory").map(|entry| values.anchored(entry));
        self.map("install", directory.or(usual).into_iter().chain([commands]).collect())
    }

    /// The transport that a URL's key or its dialect implies. Without one, probing finds the transport.
    fn implied_kind(&self, key: &str) -> Option<&'static str> {
        let server = self.values.server;
        let is_stream = server.field.node.get(key)?.as_text()?.ends_with("/sse");
        if key == "httpUrl" || *server.dialect == CODEX {
            Some("http")
        } else {
            (*server.dialect == GEMINI && is_stream).then_some("sse")
        }
    }

    /// The shorthands for a credential replace a header of the same name.
    fn headers(&self) -> Result<Vec<Entry>> {
        let mut headers = [self.members("headers")?, self.members("http_headers")?].concat();
        let mut set = |name: &str, location: &Location, text: &str| {
            headers.retain(|header| !header.key.eq_ignore_ascii_case(name));
            headers.push(Entry::text(name, location, text));
        };
        for (key, header, scheme) in
            [("bearerToken", "Authorization", "Bearer "), ("apiKey", "X-Api-Key", "")]
        {
            let Some(Entry { node, .. }) = self.values.copy(key, key) else { continue };
            let field = Field::new(self.table.scope, key, &node);
            let written = node.as_text().ok_or_else(|| field.error("must be a string"))?;
            set(header, &node.location, &format!("{scheme}{written}"));
            // An empty one is never sent, so it does not displace the next.
            if !field.expand_but_caller()?.text.trim().is_empty() {
                break;
            }
        }
        for field in self.table.table("env_http_headers")?.fields {
            set(field.key, field.location(), &format!("${{{}}}", variable_name(field)?));
        }
        if let Some(field) = self.table.get("bearer_token_env_var") {
            set("Authorization", field.location(), &format!("Bearer ${{{}}}", variable_name(field)?));
        }
        Ok(headers)
    }

    fn timeouts(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::<Entry>::new();
        for &(theirs, ours, unit) in self.values.server.dialect.timeouts {
            let duration = |text: &str| {
                let count = text.parse().ok().filter(|count: &f64| (0.0..1e12).contains(count));
                let millis = count.map(|count| (count * unit.as_secs_f64() * 1e3).round() as u64);
                millis.map(|millis| Duration::from_millis(millis).min(value::YEAR)).ok_or("a number")
            };
            if let Some(duration) = self.table.parse(theirs, duration)?
                && entries.iter().all(|entry| *entry.key != *ours)
            {
                let text = humantime::format_duration(duration).to_string();
                entries.push(Entry::text(ours, &self.table.location, &text));
            }
        }
        Ok(entries)
    }

    fn directives(&self) -> Result<Vec<Entry>> {
        let server = self.values.server;
        let copy = |name, key| Some(self.values.entry(key, directive(server.field.node, name)?));
        let copies = [copy("MCP_SERVER_ROUTE", "route"), copy("MCP_HTTP_RELAY_PORT", "relay_port")];
        let mut entries: Vec<_> = copies.into_iter().flatten().collect();
        let name = "EXPOSE_AT_AGENT_STARTUP";
        if let Some(node) = directive(server.field.node, name) {
            let field = Field::new(self.table.scope, name, node);
            let text = field.expand()?.text;
            if is_affirmative(&text) {
                entries.push(Entry::text("expose", field.location(), "true"));
            } else if value::boolean(text.trim()).is_err() {
                let warning = field.warning("is none of true, 1, yes, on and false, so it is off");
                field.scope.warn(warning.about(&server.name));
            }
        }
        Ok(entries)
    }

    fn ignored(&self, settings: &[Entry]) -> Result<Vec<Entry>> {
        let mut known = [KEYS, &URLS, &KINDS, &CREDENTIALS, &LIMITS].concat();
        known.extend(self.values.server.dialect.timeouts.iter().map(|(key, ..)| key));
        if settings.iter().any(|entry| &*entry.key == "oauth") {
            known.extend(oauth::KEYS);
        }
        known.extend(settings.iter().map(|entry| &*entry.key).filter(|key| *key == sandbox::KEY));
        let is_unknown =
            |field: &&Field<'_>| !known.contains(&field.key) && !tool_lists::is_tool_list(field.key);
        let checked = |field: &Field<'_>| {
            tool_lists::refuse_restriction(*field, true)?;
            Ok(Entry { key: field.key.into(), node: field.node.clone() })
        };
        self.table.fields.iter().filter(is_unknown).map(checked).collect()
    }

    /// The members of an object, except those that are `null`.
    fn members(&self, key: &str) -> Result<Vec<Entry>> {
        let fields = self.table.table(key)?.fields.into_iter().filter(|field| !field.node.is_null());
        Ok(fields.map(|field| self.values.entry(field.key, field.node)).collect())
    }

    /// The last of a repeated key wins, and the order is fixed so that duplicates compare equal.
    fn map(&self, key: &str, mut members: Vec<Entry>) -> Option<Entry> {
        members.reverse();
        members.sort_by(|a, b| a.key.cmp(&b.key));
        members.dedup_by(|a, b| a.key == b.key);
        (!members.is_empty()).then(|| Entry::new(key, &self.table.location, Value::Map(members)))
    }
}

/// People put the secret itself where Codex wants a name, and it must not be quoted as one.
fn variable_name(field: Field<'_>) -> Result<String> {
    field.parse(|text| is_name(text).then(|| text.to_owned()).ok_or("the name of a variable"))
}
