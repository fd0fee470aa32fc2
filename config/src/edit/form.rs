//! An upstream's entry as a person fills it in, in either kind of file.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{EditError, merge, refuse, tree};
use crate::{
    debug::debug_only,
    mcp_servers::server::{CREDENTIALS, KINDS, TYPES, URLS},
    report::quoted,
    value,
};

/// The `env` variables by which a JSON file sets keys that only YAML has, each with its key.
pub const DIRECTIVES: [(&str, &str); 3] = [
    ("MCP_SERVER_ROUTE", "route"),
    ("MCP_HTTP_RELAY_PORT", "relay_port"),
    ("EXPOSE_AT_AGENT_STARTUP", "expose"),
];
const LOCAL: [&str; 7] = ["command", "args", "env", "cwd", "install", "installDirectory", "installCommands"];
const REMOTE: [&str; 7] = ["headers", "apiKey", "bearerToken", "oauth", "urls", "balance", "openapi"];

/// An upstream as it is written, with references unexpanded. What is empty is absent.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Form {
    /// The name that the gateway knows it by.
    pub name: String,
    /// What people call it: the `name` of a JSON entry. In YAML it is saved as part of the description.
    pub title: String,
    /// What it is for.
    pub description: String,
    /// Whether it is switched on.
    pub enabled: bool,
    /// Which of the fields below count.
    pub kind: FormKind,
    /// A child's program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// Its own variables.
    pub env: Vec<(String, String)>,
    /// Its working directory.
    pub cwd: String,
    /// What installing it makes.
    pub install_directory: String,
    /// The shell commands that install it.
    pub install_commands: Vec<String>,
    /// A remote server's address.
    pub url: String,
    /// Where it is, if its entry says that with keys that the form lacks. It is only shown.
    #[serde(default)]
    pub other_address: String,
    /// What is sent to it with every request.
    pub headers: Vec<(String, String)>,
    /// JSON's shorthand for `X-Api-Key`. In YAML it is saved as that header.
    pub api_key: String,
    /// JSON's shorthand for `Authorization: Bearer`. In YAML it is saved as that header.
    pub bearer_token: String,
    /// What goes before its tools' names, if not its own name. JSON has no key for it.
    pub prefix: Option<String>,
    /// How the gateway signs in to it.
    pub oauth: Option<SignIn>,
    /// The keys that each caller stores, with what people are told about each.
    #[serde(default)]
    pub caller_secrets: Vec<(String, String)>,
}

/// How an upstream is reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FormKind {
    /// It is a child process.
    #[default]
    Stdio,
    /// By Streamable HTTP.
    Http,
    /// By HTTP+SSE.
    Sse,
    /// At a URL, by whichever transport it turns out to speak.
    Remote,
}

/// An upstream's `oauth`.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignIn {
    /// The gateway's id there, if it has been registered by hand.
    pub client_id: String,
    /// The secret that goes with it.
    pub client_secret: String,
    /// What to ask for.
    pub scopes: Vec<String>,
    /// Whether each caller signs in for themselves.
    #[serde(default)]
    pub per_caller: bool,
}

// A form that has been filled in holds secrets.
debug_only!(Form { name, kind });

/// The keys that the two kinds of file spell differently.
struct KeySpellings {
    kind: &'static str,
    url: &'static [&'static str],
    directory: &'static [&'static str],
    commands: &'static [&'static str],
    client_id: &'static str,
    client_secret: &'static str,
    per_caller: &'static str,
}

impl KeySpellings {
    fn of(entry: &Value, is_json: bool) -> Self {
        let is_camel_case = |key: &str| is_json && entry["oauth"].get(key).is_none();
        let is_filled = |key: &str| is_json && tree::text(&entry[key]).is_some_and(|text| !text.is_empty());
        let usual_kind = if is_json { KINDS[0] } else { "kind" };
        Self {
            kind: KINDS.into_iter().find(|key| is_filled(key)).unwrap_or(usual_kind),
            url: URLS.iter().find(|key| is_filled(key)).map_or(&["url"], std::slice::from_ref),
            directory: if is_json { &["installDirectory"] } else { &["install", "directory"] },
            commands: if is_json { &["installCommands"] } else { &["install", "commands"] },
            client_id: if is_camel_case("client_id") { "clientId" } else { "client_id" },
            client_secret: if is_camel_case("client_secret") { "clientSecret" } else { "client_secret" },
            per_caller: if entry["oauth"].get("perCaller").is_some() { "perCaller" } else { "per_caller" },
        }
    }
}

/// The members of `caller_secrets`. Unlike a variable, one that is null still counts.
fn descriptions(declared: &Value) -> Vec<(String, String)> {
    let members = declared.as_object().into_iter().flatten();
    members.map(|(name, text)| (name.clone(), tree::text(text).unwrap_or_default().to_owned())).collect()
}

/// The keys that stand in for `url`, in words.
fn other_address(entry: &Value) -> String {
    let has = |key: &&str| !entry[key].is_null();
    let relay_keys = ["relay_url", "relay_port"].into_iter().filter(|_| !has(&"command") && !has(&"url"));
    let key = ["urls", "openapi"].into_iter().chain(relay_keys).find(has);
    key.map(|key| format!("set by `{key}` in the file")).unwrap_or_default()
}

impl Form {
    /// Its title and its description, as one line.
    pub fn caption(&self) -> String {
        let mut parts = vec![self.title.as_str(), self.description.as_str()];
        parts.retain(|part| !part.is_empty());
        parts.dedup();
        parts.join(": ")
    }

    /// The `current` upstream with the changes that lead from `shown` to this one. Also returns the names of the
    /// fields in which that overrules a change that `current` has.
    pub fn merged(&self, shown: &Self, current: &Self) -> (Self, Vec<String>) {
        merge::merge(self, shown, current)
    }

    /// Reads all of an entry but its name and `enabled`, which depend on more than the entry.
    pub(super) fn read(entry: &Value, is_json: bool) -> Self {
        let at = |path: &[&str]| path.iter().fold(entry, |value, key| &value[key]);
        let owned = |value: &Value| tree::text(value).map(String::from);
        let text = |path: &[&str]| owned(at(path)).unwrap_or_default();
        let list = |path: &[&str]| at(path).as_array().into_iter().flatten().filter_map(owned).collect();
        let pairs = |key| {
            let members = at(&[key]).as_object().into_iter().flatten();
            members.filter_map(|(name, value)| Some((name.clone(), owned(value)?))).collect()
        };
        let keys = KeySpellings::of(entry, is_json);
        let form = Self {
            title: if is_json { text(&["name"]) } else { String::new() },
            description: text(&["description"]),
            kind: match value::one_of(TYPES)(text(&[keys.kind]).trim()) {
                Ok("http") => FormKind::Http,
                Ok("sse") => FormKind::Sse,
                Err(_) if !text(keys.url).is_empty() || !other_address(entry).is_empty() => FormKind::Remote,
                _ => FormKind::Stdio,
            },
            command: text(&["command"]),
            args: list(&["args"]),
            env: pairs("env"),
            cwd: text(&["cwd"]),
            install_directory: text(keys.directory),
            install_commands: list(keys.commands),
            url: text(keys.url),
            other_address: other_address(entry),
            headers: pairs("headers"),
            api_key: text(&["apiKey"]),
            bearer_token: text(&["bearerToken"]),
            prefix: owned(&entry["prefix"]).filter(|_| !is_json),
            oauth: (entry["oauth"].is_object() && text(&["oauth", "enabled"]) != "false").then(|| SignIn {
                client_id: text(&["oauth", keys.client_id]),
                client_secret: text(&["oauth", keys.client_secret]),
                scopes: list(&["oauth", "scopes"]),
                // A variable counts as on, so that the form never shows such an upstream as shared.
                per_caller: owned(at(&["oauth", keys.per_caller]))
                    .is_some_and(|it| value::boolean(&it) != Ok(false)),
            }),
            caller_secrets: descriptions(&entry["caller_secrets"]),
            ..Self::default()
        };
        form.of_its_kind()
    }

    /// Clears the fields of a remote server if this is a child, and the other way round.
    pub(super) fn of_its_kind(self) -> Self {
        let Self { name, title, description, enabled, kind, prefix, caller_secrets, .. } = self.clone();
        let common =
            Self { name, title, description, enabled, kind, prefix, caller_secrets, ..Self::default() };
        if kind == FormKind::Stdio {
            let Self { command, args, env, cwd, install_directory, install_commands, .. } = self;
            Self { command, args, env, cwd, install_directory, install_commands, ..common }
        } else {
            let Self { url, other_address, headers, api_key, bearer_token, oauth, .. } = self;
            Self { url, other_address, headers, api_key, bearer_token, oauth, ..common }
        }
    }

    /// Writes the fields that differ from the entry's, so that the rest keep their spelling.
    pub(super) fn write(mut self, entry: &mut Value, is_json: bool) -> Result<(), EditError> {
        self.other_address = other_address(entry);
        self.adapt(is_json)?;
        let keys = KeySpellings::of(entry, is_json);
        let mut old = Self::read(entry, is_json);
        let mut directives = Vec::new();
        if (old.kind == FormKind::Stdio) != (self.kind == FormKind::Stdio) {
            let directive = |&(name, _): &(&'static str, _)| Some((name, entry["env"].get(name)?.clone()));
            directives.extend(DIRECTIVES.iter().filter(|_| is_json).filter_map(directive));
            let of_either_kind = [&LOCAL[..], &REMOTE, &URLS, &CREDENTIALS].concat();
            tree::map(entry).retain(|key, _| !of_either_kind.contains(&&**key));
            let Self { title, description, prefix, kind, caller_secrets, .. } = old;
            old = Self { title, description, prefix, kind, caller_secrets, ..Self::default() };
        }
        if self.kind != old.kind {
            let kind = match self.kind {
                FormKind::Stdio => entry.get(keys.kind).map(|_| "stdio"),
                FormKind::Http => Some("http"),
                FormKind::Sse => Some("sse"),
                FormKind::Remote => None,
            };
            tree::put(entry, &[keys.kind], kind.map(Value::from));
        }
        for ((path, new), (_, old)) in self.fields(&keys, entry).into_iter().zip(old.fields(&keys, entry)) {
            if new != old {
                tree::put(entry, &path, new);
            }
        }
        // An empty `oauth` still means to sign in.
        match (&self.oauth, &old.oauth) {
            (Some(_), _) if !entry["oauth"].is_object() => {
                tree::put(entry, &["oauth"], Some(Map::new().into()))
            }
            (Some(_), None) => _ = tree::map(&mut entry["oauth"]).shift_remove("enabled"),
            (None, Some(_)) => tree::put(entry, &["oauth"], None),
            _ => {}
        }
        for (name, value) in directives {
            if entry["env"].get(name).is_none() {
                tree::put(entry, &["env", name], Some(value));
            }
        }
        Ok(())
    }

    fn fields(&self, keys: &KeySpellings, entry: &Value) -> Vec<(Vec<&'static str>, Option<Value>)> {
        let text = |text: &str| (!text.is_empty()).then(|| Value::from(text));
        let list = |items: &[String]| (!items.is_empty()).then(|| Value::from(items));
        // A form does not show the members that are null, so it cannot mean to remove them.
        let pairs = |key: &str, pairs: &[(String, String)]| {
            let mut members =
                Map::from_iter(pairs.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
            for (name, _) in entry[key].as_object().into_iter().flatten().filter(|(_, value)| value.is_null())
            {
                members.entry(name).or_insert(Value::Null);
            }
            (!members.is_empty()).then(|| members.into())
        };
        let oauth = self.oauth.clone().unwrap_or_default();
        let declared = self.caller_secrets.iter().map(|(name, text)| (name.clone(), text.as_str().into()));
        let declared = Map::from_iter(declared);
        vec![
            (vec!["name"], text(&self.title)),
            (vec!["description"], text(&self.description)),
            (vec!["command"], text(&self.command)),
            (vec!["args"], list(&self.args)),
            (vec!["env"], pairs("env", &self.env)),
            (vec!["cwd"], text(&self.cwd)),
            (keys.directory.to_vec(), text(&self.install_directory)),
            (keys.commands.to_vec(), list(&self.install_commands)),
            (keys.url.to_vec(), text(&self.url)),
            (vec!["headers"], pairs("headers", &self.headers)),
            (vec!["apiKey"], text(&self.api_key)),
            (vec!["bearerToken"], text(&self.bearer_token)),
            (vec!["prefix"], self.prefix.as_deref().map(Value::from)),
            (vec!["oauth", keys.client_id], text(&oauth.client_id)),
            (vec!["oauth", keys.client_secret], text(&oauth.client_secret)),
            (vec!["oauth", "scopes"], list(&oauth.scopes)),
            (vec!["oauth", keys.per_caller], oauth.per_caller.then_some(Value::Bool(true))),
            (vec!["caller_secrets"], (!declared.is_empty()).then(|| declared.into())),
        ]
    }

    /// Adapts the form to the kind of file, and refuses what the loader would not notice: the loader skips what
    /// is disabled, and never sees a repeated key.
    fn adapt(&mut self, is_json: bool) -> Result<(), EditError> {
        if is_json && self.prefix.is_some() {
            return refuse("A JSON file has no `prefix`; `portico import` makes a YAML one.");
        }
        if !is_json {
            self.description = self.caption();
            self.title.clear();
            let token = std::mem::take(&mut self.bearer_token);
            let key = std::mem::take(&mut self.api_key);
            let header = [("Authorization", "Bearer ", token), ("X-Api-Key", "", key)];
            if let Some((name, scheme, value)) = header.into_iter().find(|(.., value)| !value.is_empty()) {
                self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
                self.headers.push((name.into(), format!("{scheme}{value}")));
            }
        }
        let (needed, what) =
            if self.kind == FormKind::Stdio { (&self.command, "command") } else { (&self.url, "URL") };
        if needed.trim().is_empty() && (self.kind == FormKind::Stdio || self.other_address.is_empty()) {
            return refuse(format_args!("It needs a {what}."));
        }
        for pairs in [&self.env, &self.headers, &self.caller_secrets] {
            for (position, (name, _)) in pairs.iter().enumerate() {
                if pairs[..position].iter().any(|(earlier, _)| earlier == name) {
                    return refuse(format_args!("{} is there twice.", quoted(name)));
                }
            }
        }
        Ok(())
    }
}
