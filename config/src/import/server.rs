//! One server's entry, rewritten from its client's dialect into Portico's keys.

use std::{
    path::{self, Path, PathBuf},
    time::Duration,
};

use super::{Dialect, source::Source};
use crate::{
    Error,
    document::{self, Entry, Node, Value},
    dotenv,
    mcp_servers::{
        oauth,
        server::{self as common, SWITCHES, TYPES, filled},
    },
    report::{Place, quoted},
    schema::{Field, Table, value},
    variables::escape,
};

const URLS: [&str; 3] = ["httpUrl", "serverUrl", "url"];
const ALLOW: [&str; 2] = ["includeTools", "enabled_tools"];
const DENY: [&str; 3] = ["excludeTools", "disabled_tools", "disabledTools"];
const CREDENTIALS: [&str; 5] =
    ["envFile", "env_vars", "http_headers", "env_http_headers", "bearer_token_env_var"];
/// References of Windsurf and VS Code that Portico has no form for.
const CLIENTS_OWN: [&str; 3] = ["${file:", "${command:", "${config:"];
/// These say when the client asks its user, and not which tools exist.
const APPROVALS: [&str; 3] = ["autoApprove", "alwaysAllow", "trust"];

pub struct Server {
    /// Its key in the client's file.
    pub key: String,
    pub place: Place,
    pub enabled: bool,
    /// What makes it the server that it is.
    pub launch: Vec<Entry>,
    /// The project that it starts in, for want of a `cwd`. The same command is another program elsewhere.
    pub project: Option<PathBuf>,
    /// What two clients may set differently for one server.
    pub settings: Vec<Entry>,
}

impl Server {
    pub fn read(
        source: &Source<'_>,
        field: Field<'_>,
        project: Option<&Path>,
        destination: &Path,
    ) -> Result<Self, Error> {
        let reader = Reader { source, project, node: field.node, table: field.table()? };
        let (table, place) = (&reader.table, field.place());
        let mut enabled = !source.excludes(field.key);
        for (key, off) in SWITCHES {
            enabled &= table.parse(key, value::boolean)? != Some(off);
        }
        let kind = table.parse("type", value::one_of(TYPES))?;
        let url =
            URLS.into_iter().find(|key| filled(field.node, key).is_some()).filter(|_| kind != Some("stdio"));
        let project = project.filter(|_| url.is_none() && filled(field.node, "cwd").is_none());
        let mut settings = Vec::new();
        let launch = if let Some(url) = url {
            let implied = match (url, source.dialect) {
                ("httpUrl", _) | (_, Dialect::Codex) => Some("http"),
                (_, Dialect::Gemini) => Some("sse"),
                _ => None,
            };
            settings.extend(kind.or(implied).map(|kind| Entry::text("kind", place, kind)));
            let launch = reader.remote(url)?;
            settings.extend(reader.oauth(&launch, field.key));
            launch
        } else {
            // A client starts a project's servers in that project, and Portico beside its config file.
            let implied = project.filter(|project| *project != destination);
            settings.extend(implied.map(|project| Entry::text("cwd", place, &literal(project))));
            reader.command()?
        };
        settings
            .extend(reader.copy("description", "description").or_else(|| reader.copy("name", "description")));
        settings.extend(reader.install().filter(|_| url.is_none()));
        settings.extend(reader.timeouts()?);
        settings.extend(reader.tools()?);
        reader.warn_of_ignored(&settings);
        let project = project.map(PathBuf::from);
        Ok(Self { key: field.key.to_owned(), place: place.clone(), enabled, launch, project, settings })
    }
}

struct Reader<'a> {
    source: &'a Source<'a>,
    project: Option<&'a Path>,
    node: &'a Node,
    table: Table<'a>,
}

impl Reader<'_> {
    fn command(&self) -> Result<Vec<Entry>, Error> {
        let command = self.copy("command", "command");
        let command = command.ok_or_else(|| self.node.place.error("it has neither a `command` nor a URL"))?;
        let is_path = command.node.as_text().is_some_and(|text| text.contains(path::is_separator));
        let mut entries = vec![if is_path { self.anchored(command) } else { command }];
        if !self.table.items("args")?.is_empty() {
            entries.extend(self.copy("args", "args"));
        }
        entries.extend(self.copy("cwd", "cwd").map(|cwd| self.anchored(cwd)));

        let mut env = self.env_file()?;
        for name in self.table.items("env_vars")? {
            let name = name.text()?;
            env.push(Entry::text(&name, &self.node.place, &format!("${{{name}:-}}")));
        }
        env.extend(
            common::members(&self.table, "env")?.iter().map(|entry| self.translated(&entry.key, &entry.node)),
        );
        entries.extend(self.map("env", env));
        Ok(entries)
    }

    fn install(&self) -> Option<Entry> {
        let directory = self.copy("installDirectory", "directory").map(|directory| self.anchored(directory));
        let has_commands = self.table.items("installCommands").is_ok_and(|commands| !commands.is_empty());
        let commands = self.copy("installCommands", "commands").filter(|_| has_commands)?;
        self.map("install", directory.into_iter().chain([commands]).collect())
    }

    fn env_file(&self) -> Result<Vec<Entry>, Error> {
        let Some(entry) = self.copy("envFile", "envFile") else { return Ok(Vec::new()) };
        let field = Field::new(&self.source.scope, &entry.key, &entry.node);
        let path = field.resolve(&field.text()?);
        let variables = dotenv::parse(&path, &document::read(&path)?, &mut Vec::new())?;
        Ok(variables.iter().map(|(name, value)| Entry::text(name, field.place(), &escape(value))).collect())
    }

    fn remote(&self, url: &str) -> Result<Vec<Entry>, Error> {
        let written = [common::headers(&self.table)?, common::members(&self.table, "http_headers")?].concat();
        let mut headers: Vec<_> =
            written.iter().map(|entry| self.translated(&entry.key, &entry.node)).collect();
        for field in self.table.table("env_http_headers")?.fields {
            headers.push(Entry::text(field.key, field.place(), &format!("${{{}}}", field.text()?)));
        }
        if let Some(field) = self.table.get("bearer_token_env_var") {
            headers.push(Entry::text(
                "Authorization",
                field.place(),
                &format!("Bearer ${{{}}}", field.text()?),
            ));
        }
        Ok(self.copy(url, "url").into_iter().chain(self.map("headers", headers)).collect())
    }

    fn oauth(&self, launch: &[Entry], name: &str) -> Option<Entry> {
        let headers =
            launch.iter().find(|entry| &*entry.key == "headers").and_then(|entry| entry.node.as_map());
        let Entry { key, node } = oauth::entry(&self.table, headers.unwrap_or_default(), name)?;
        let members = node.as_map()?.iter().filter(|member| !member.node.is_null());
        let members = members.map(|member| self.translated(&member.key, &member.node));
        Some(Entry::new(&key, &node.place, Value::Map(members.collect())))
    }

    fn timeouts(&self) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::<Entry>::new();
        for &(theirs, ours, unit) in self.source.dialect.timeouts() {
            let duration = |text: &str| {
                let count = text.parse().ok().filter(|count: &f64| (0.0..1e12).contains(count));
                count
                    .map(|count| Duration::from_millis((count * unit.as_secs_f64() * 1e3).round() as u64))
                    .ok_or("a number")
            };
            if let Some(duration) = self.table.parse(theirs, duration)?
                && entries.iter().all(|entry| *entry.key != *ours)
            {
                entries.push(Entry::text(
                    ours,
                    &self.node.place,
                    &humantime::format_duration(duration).to_string(),
                ));
            }
        }
        Ok(entries)
    }

    fn tools(&self) -> Result<Option<Entry>, Error> {
        let list =
            |keys: &[&str]| keys.iter().find_map(|key| self.table.get(key)).map(Field::items).transpose();
        let rule = |key, names: Vec<Field<'_>>| {
            let names: Vec<_> = names.into_iter().map(|name| name.node.clone()).collect();
            (!names.is_empty()).then(|| Entry::new(key, &self.node.place, Value::List(names)))
        };
        let (allow, deny) = (list(&ALLOW)?, list(&DENY)?);
        // To a client an empty allow list allows nothing, and to Portico everything.
        let all = Node { place: self.node.place.clone(), value: Value::Text("*".into()) };
        let deny = if allow.as_ref().is_some_and(Vec::is_empty) {
            Some(vec![Field::new(&self.source.scope, "deny", &all)])
        } else {
            deny
        };
        let rules =
            [allow.and_then(|names| rule("allow", names)), deny.and_then(|names| rule("deny", names))];
        Ok(self.map("tools", rules.into_iter().flatten().collect()))
    }

    fn warn_of_ignored(&self, settings: &[Entry]) {
        let mut known = [common::KEYS, &URLS, &ALLOW, &DENY, &CREDENTIALS, &APPROVALS].concat();
        known.extend(self.source.dialect.timeouts().iter().map(|(key, ..)| key));
        known.extend(settings.iter().any(|entry| &*entry.key == "oauth").then_some("oauth"));
        for field in self.table.fields.iter().filter(|field| !known.contains(&field.key)) {
            field.scope.warn(field.warning("is not imported"));
        }
    }

    fn copy(&self, theirs: &str, ours: &str) -> Option<Entry> {
        filled(self.node, theirs).map(|node| self.translated(ours, node))
    }

    fn translated(&self, key: &str, node: &Node) -> Entry {
        let value = match &node.value {
            Value::Text(text) | Value::Null(text) => {
                if text.contains("${") && !self.source.dialect.expands_variables() {
                    let problem = "keeps its `${` as text, since this client expands no variables";
                    self.source.scope.warn(node.place.warning(format_args!("{} {problem}", quoted(key))));
                } else if let Some(start) = CLIENTS_OWN.into_iter().find(|start| text.contains(start)) {
                    let problem = format!(
                        "has a `{start}...}}`, which only its client can fill in; put the value there"
                    );
                    self.source.scope.warn(node.place.warning(format_args!("{} {problem}", quoted(key))));
                }
                Value::Text(self.template(text).into())
            }
            Value::List(items) => {
                Value::List(items.iter().map(|item| self.translated(key, item).node).collect())
            }
            Value::Map(_) => node.value.clone(),
        };
        Entry::new(key, &node.place, value)
    }

    /// The workspace is written out, because in the new file it would be that file's folder.
    fn template(&self, written: &str) -> String {
        let Source { dialect, scope, .. } = self.source;
        let template = dialect.translate(written, &scope.variables);
        let workspace = self.project.unwrap_or(&scope.variables.process.working_dir);
        let name = Path::new(workspace.file_name().unwrap_or_default());
        let resolved = |text: &str| {
            text.replace("${workspaceFolder}", &literal(workspace))
                .replace("${workspaceFolderBasename}", &literal(name))
        };
        template.split("$${").map(resolved).collect::<Vec<_>>().join("$${")
    }

    /// Keeps a relative path pointing where it did.
    fn anchored(&self, entry: Entry) -> Entry {
        match entry
            .node
            .as_text()
            .filter(|text| !text.starts_with(['~', '$']) && Path::new(text).is_relative())
        {
            Some(text) => {
                let path = Path::new(&literal(self.project.unwrap_or(&self.source.scope.folder))).join(text);
                Entry::text(
                    &entry.key,
                    &entry.node.place,
                    &path.components().collect::<PathBuf>().to_string_lossy(),
                )
            }
            None => entry,
        }
    }

    /// The last of a repeated key wins, and the order is fixed so that duplicates compare equal.
    fn map(&self, key: &str, mut members: Vec<Entry>) -> Option<Entry> {
        members.reverse();
        members.sort_by(|a, b| a.key.cmp(&b.key));
        members.dedup_by(|a, b| a.key == b.key);
        (!members.is_empty()).then(|| Entry::new(key, &self.node.place, Value::Map(members)))
    }
}

fn literal(path: &Path) -> String {
    escape(&path.to_string_lossy())
}
