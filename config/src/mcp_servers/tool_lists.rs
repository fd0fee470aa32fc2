//! The keys of a server's entry that restrict it. Each is kept, or else the server is refused.

use super::server::SWITCHES;
use crate::{
    Result, ToolRules,
    document::{Entry, Node, Value},
    glob,
    report::Location,
    settings::{Field, Table},
    value,
};

/// The lists of the only tools to show. Case, `_` and `-` are ignored in these names.
const ALLOW: [&str; 5] = ["includetools", "includedtools", "enabledtools", "allowedtools", "allowtools"];
/// The lists of tools to hide.
const DENY: [&str; 8] = [
    "excludetools",
    "excludedtools",
    "disabledtools",
    "disallowedtools",
    "deniedtools",
    "denytools",
    "blockedtools",
    "autoblock",
];
/// These say when the client asks its user, and not which tools exist.
pub const APPROVALS: [&str; 3] = ["autoApprove", "alwaysAllow", "trust"];
/// An unknown key with one of these in its name restricts, unless it is `true`.
const GRANTING_WORDS: [&str; 4] = ["allow", "include", "whitelist", "enabledtool"];
/// An unknown key with one of these in its name restricts, unless it is `false` or empty.
const DENYING_WORDS: [&str; 16] = [
    "deny",
    "denied",
    "block",
    "blacklist",
    "exclude",
    "disabledtool",
    "disabletool",
    "disabledprompt",
    "disabledresource",
    "hiddentool",
    "filter",
    "restrict",
    "readonly",
    "sandbox",
    "permission",
    "authtokens",
];

/// The rules from all of a client's lists, which become an upstream's `tools`.
#[derive(Clone, Default)]
pub struct ToolLists {
    /// `None` allows every tool, and an empty list none.
    allow: Option<Vec<String>>,
    pub deny: Vec<String>,
    /// The other keys of `tools`, such as `rename`.
    pub presentation: Vec<Entry>,
}

impl ToolLists {
    /// Takes in the keys of a server's entry.
    pub fn read(&mut self, entry: &Table<'_>) -> Result<()> {
        for &field in entry.fields.iter().filter(|field| !field.node.is_null()) {
            match &*plain(field.key) {
                "tools" if field.node.as_map().is_some() => self.read_object(&field.table()?)?,
                key if key == "tools" || ALLOW.contains(&key) => self.allow_only(names_in(field)?),
                key if DENY.contains(&key) => self.deny.extend(names_in(field)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads an object of lists, as Portico and other gateways have it, or of settings for each tool.
    fn read_object(&mut self, table: &Table<'_>) -> Result<()> {
        for &field in &table.fields {
            match field.key {
                "allow" | "include" if field.node.is_null() => self.allow_only(Vec::new()),
                "allow" | "include" => self.allow_only(names_in(field)?),
                _ if field.node.is_null() => {}
                "deny" | "exclude" => self.deny.extend(names_in(field)?),
                key if ToolRules::KEYS.iter().any(|known| known.name == key) => {
                    self.present(Entry { key: key.into(), node: field.node.clone() });
                }
                tool if is_switched_off(field.node) => self.deny.push(tool.to_owned()),
                _ if field.node.as_text() == Some("true") => {}
                _ => field.table()?.fields.into_iter().try_for_each(|key| refuse_restriction(key, false))?,
            }
        }
        Ok(())
    }

    /// Adds the restrictions of `other`. Where both rename or describe a tool, `self` wins.
    pub fn restrict(&mut self, other: Self) {
        other.allow.into_iter().for_each(|allowed| self.allow_only(allowed));
        self.deny.extend(other.deny);
        other.presentation.into_iter().for_each(|entry| self.present(entry));
    }

    /// Adds a key such as `rename`, or those of its members that are new.
    pub fn present(&mut self, entry: Entry) {
        let Some(known) = self.presentation.iter_mut().find(|known| known.key == entry.key) else {
            return self.presentation.push(entry);
        };
        if let (Value::Map(members), Value::Map(mut more)) = (&mut known.node.value, entry.node.value) {
            more.retain(|new| members.iter().all(|member| member.key != new.key));
            members.extend(more);
        }
    }

    fn allow_only(&mut self, new: Vec<String>) {
        let old = self.allow.take().unwrap_or_else(|| vec!["*".into()]);
        let is_in = |name: &String, patterns: &[String]| patterns.iter().any(|it| glob::matches(it, name));
        let in_both =
            new.iter().filter(|name| is_in(name, &old)).chain(old.iter().filter(|name| is_in(name, &new)));
        self.allow = Some(in_both.cloned().collect());
    }

    /// The `tools` key, unless there is nothing to say.
    pub fn entry(&self, location: &Location) -> Option<Entry> {
        let list = |key, names: &[String]| {
            let unique = names.iter().enumerate().filter(|(at, name)| !names[..*at].contains(name));
            (!names.is_empty()).then(|| Entry::list(key, location, unique.map(|(_, name)| name.as_str())))
        };
        let lists = match self.allow.as_deref() {
            Some([]) => [None, list("deny", &["*".into()])],
            Some(allow) if !allow.contains(&"*".into()) => [list("allow", allow), list("deny", &self.deny)],
            _ => [None, list("deny", &self.deny)],
        };
        let members: Vec<_> = lists.into_iter().flatten().chain(self.presentation.iter().cloned()).collect();
        (!members.is_empty()).then(|| Entry::new("tools", location, Value::Map(members)))
    }
}

/// Whether one tool's setting hides it: `false`, or an object with a switch that is not plainly on.
pub fn is_switched_off(setting: &Node) -> bool {
    let is_off = |(key, off): (&str, bool)| {
        setting.get(key).and_then(Node::as_text).is_some_and(|text| value::boolean(text) != Ok(!off))
    };
    setting.as_text() == Some("false") || SWITCHES.into_iter().any(is_off)
}

/// Whether [`ToolLists::read`] takes in a key.
pub fn is_tool_list(key: &str) -> bool {
    is_allow_list(key) || is_deny_list(key)
}

/// Whether a list under this key has tools to hide.
pub fn is_deny_list(key: &str) -> bool {
    DENY.contains(&&*plain(key))
}

/// Whether a list under this key has the only tools to show.
pub fn is_allow_list(key: &str) -> bool {
    let key = plain(key);
    key == "tools" || ALLOW.contains(&&*key)
}

/// The tools that a list names. People also write one text with commas, and manifests an object for each.
pub fn names_in(field: Field<'_>) -> Result<Vec<String>> {
    let names = match field.node.as_text() {
        Some(text) => text.split(',').collect(),
        None => {
            let items = field.items()?.into_iter();
            let names = items.map(|item| item.node.get("name").unwrap_or(item.node).as_text());
            names.collect::<Option<Vec<_>>>().ok_or_else(|| field.error("must be a list of tool names"))?
        }
    };
    Ok(names.into_iter().map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
}

/// Refuses a key that Portico does not know, if it or a key inside it seems to restrict what a server may do.
pub fn refuse_restriction(field: Field<'_>, is_top: bool) -> Result<()> {
    if seems_to_restrict(field.key, field.node, is_top) {
        return Err(field.error(
            "seems to restrict this server in a way that Portico cannot keep; remove it, and use \
             `disabled`, `includeTools` or `disabledTools`",
        ));
    }
    let members = field.table().ok().filter(|_| !is_inert(field.key)).map(|table| table.fields);
    members.into_iter().flatten().try_for_each(|member| refuse_restriction(member, false))
}

/// Whether a key says nothing about access. Keys such as `_comment` stand in for the comments that JSON lacks.
fn is_inert(key: &str) -> bool {
    APPROVALS.contains(&key) || key.starts_with(['_', '$', '/'])
}

/// Judges a key by its name and its value. A switch counts only if `is_top`: inside another key, it is about
/// that key's feature and not about the server.
pub fn seems_to_restrict(key: &str, node: &Node, is_top: bool) -> bool {
    if is_inert(key) || node.is_null() {
        return false;
    }
    let key = plain(key);
    let text = node.as_text();
    let has = |words: &[&str]| words.iter().any(|word| key.contains(word));
    let is_switched_off = match key.strip_prefix("is").unwrap_or(&key) {
        "enabled" | "enable" | "active" => text == Some("false"),
        "disabled" | "disable" | "hidden" => text == Some("true"),
        _ => false,
    };
    // Any other list of tools may be a misspelt one of those above.
    let lists_tools = key.contains("tools") && !key.contains("approve") && node.as_list().is_some();
    has(&GRANTING_WORDS) && text != Some("true")
        || (has(&DENYING_WORDS) || lists_tools) && text != Some("false") && !node.is_empty()
        || is_switched_off && is_top
}

/// Whether a name, such as that of the flag `--read-only`, has a word that restrictions use.
pub fn has_restricting_word(name: &str) -> bool {
    GRANTING_WORDS.iter().chain(&DENYING_WORDS).any(|word| plain(name).contains(word))
}

/// A key in lower case and without `_` and `-`, so that its spellings compare equal.
fn plain(key: &str) -> String {
    key.replace(['_', '-'], "").to_ascii_lowercase()
}
