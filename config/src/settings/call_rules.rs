//! `rules`: what becomes of a tool call, by its arguments, its caller and its tool.

use std::{sync::Arc, time::Duration};

use portico_protocol::{Caller, Rules, entries};
use portico_rules::Condition;

use super::{
    Field, Table,
    declare::declare,
    rules::pattern,
    webhook::{self, Webhook},
};
use crate::{
    Result,
    document::Node,
    value::{self, seconds},
};

const ACTIONS: &[(&str, Action)] = &[
    ("allow", Action::Allow),
    ("deny", Action::Deny),
    ("confirm", Action::Confirm),
    ("approve", Action::Approve),
    ("webhook", Action::Webhook),
];
const NO_ACTION: &str = "a rule needs an `action`: allow, deny, confirm, approve or webhook";

/// What a rule does with a call that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// It goes on, and no later rule is tried.
    Allow,
    /// It is refused.
    Deny,
    /// The caller's own person is asked.
    Confirm,
    /// Another person is asked.
    Approve,
    /// An outside service is asked.
    Webhook,
}

impl Action {
    /// Whether the call has to wait for a person.
    pub fn asks_a_person(self) -> bool {
        matches!(self, Self::Confirm | Self::Approve)
    }

    /// The word for it in the configuration.
    pub fn name(self) -> &'static str {
        ACTIONS[self as usize].0
    }
}

declare! {
    /// One of `rules`. The first that matches a tool call decides what becomes of it.
    #[derive(Debug, PartialEq)]
    pub struct CallRule, read from (table, entry_names: &[String]) {
        /// Unique; 1 to 64 of A-Za-z0-9_-.
        name: String { shape: Text; parse: value::name; required: "a rule needs a `name`"; }
        /// upstream or upstream/tool patterns; every tool by default.
        tools: Option<Vec<String>> { shape: List(&Text); read: narrowing(table, "tools", |it| it.parse(pattern))?; }
        /// The clients entries whose callers it is for; every caller by default.
        clients: Option<Vec<String>> {
            shape: List(&Text); read: narrowing(table, "clients", |field| entry(field, entry_names))?;
        }
        /// A condition in CEL, over args, caller and tool.
        when: Option<Condition> { shape: Text; read: table.written("when").map(condition).transpose()?; }
        /// What becomes of a call that it matches.
        action: Action { one_of: ACTIONS; required: NO_ACTION; }
        /// What the model is told of a refusal, and a person of a request.
        message: Option<String> { shape: Text; parse: value::text; }
        /// For approve: the clients entries whose callers may answer, besides the admin.
        approvers: Vec<String> {
            shape: List(&Text); read: narrowing(table, "approvers", |field| entry(field, entry_names))?;
            default: Vec::new();
        }
        /// For confirm and approve: how long a request waits, and then how long its yes holds.
        expires_in: Duration { shape: Text; parse: value::delay; default: seconds(30 * 60); }
        /// The service that is asked. A command that lacks its variables has none.
        webhook: Option<Webhook> { read: read_webhook(table, action)?; }
        /// For webhook: the service's address.
        url { shape: Text; part_of: webhook; }
        /// For webhook: the key with which requests are signed.
        secret { shape: Text; part_of: webhook; }
        /// For webhook: how long the service has to answer.
        timeout: Duration { shape: Text; parse: value::delay; default: seconds(3); }
    }
}

impl CallRule {
    /// Whether it may be about any tool of an upstream.
    pub fn is_about(&self, upstream: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| tools.iter().any(|pattern| Rules::is_about(pattern, upstream)))
    }

    /// Whether it is about this tool, by its upstream's own name for it.
    pub fn covers_tool(&self, upstream: &str, tool: &str) -> bool {
        self.tools.as_ref().is_none_or(|tools| Rules::any_matches(tools, upstream, tool))
    }

    /// Whether it is about this caller. An entry that matches but grants nothing can still restrict, as its `deny` does.
    pub fn covers_caller(&self, caller: &Caller) -> bool {
        let Some(clients) = &self.clients else { return true };
        match self.action {
            Action::Allow => is_granted_any(caller, clients),
            _ => caller
                .entry()
                .into_iter()
                .flat_map(entries::all)
                .any(|name| clients.iter().any(|it| it == name)),
        }
    }

    /// Whether this caller is among its `approvers`.
    pub fn has_approver(&self, caller: &Caller) -> bool {
        is_granted_any(caller, &self.approvers)
    }
}

fn is_granted_any(caller: &Caller, wanted: &[String]) -> bool {
    caller.entry().into_iter().flat_map(entries::granting).any(|name| wanted.iter().any(|it| it == name))
}

pub(super) fn read_all(gateway: &Table<'_>) -> Result<Vec<Arc<CallRule>>> {
    // Over stdio the entries are not read, and the same file must still load.
    let name_of = |client: Field<'_>| client.table()?.parse("name", value::text);
    let fields = gateway.items("rules")?;
    let clients = if fields.is_empty() { Vec::new() } else { gateway.items("clients")? };
    let entry_names: Vec<_> =
        clients.into_iter().filter_map(|it| name_of(it).transpose()).collect::<Result<_>>()?;
    let mut rules: Vec<Arc<CallRule>> = Vec::new();
    for field in fields {
        let table = field.table()?;
        let rule = CallRule::read(&table, &entry_names)?;
        refuse_idle_keys(&table, rule.action)?;
        if rules.iter().any(|other| other.name == rule.name) {
            return Err(table.error(format_args!("there is already a rule named `{}`", rule.name)));
        }
        rules.push(Arc::new(rule));
    }
    Ok(rules)
}

/// Whether a file may have a rule that asks a person, which tells before its keys are read that calls need the store.
pub(crate) fn asks_people(root: &Node) -> bool {
    let rules = root.get("rules").and_then(Node::as_list).unwrap_or_default();
    let mut actions = rules.iter().filter_map(|rule| rule.get("action")?.as_text());
    actions.any(|word| value::one_of(ACTIONS)(word).ok().is_none_or(Action::asks_a_person))
}

/// A list that has an item if it is written at all. An empty one could be meant as everything or as nothing.
fn narrowing(
    table: &Table<'_>,
    key: &str,
    read: impl Fn(Field<'_>) -> Result<String>,
) -> Result<Option<Vec<String>>> {
    let Some(field) = table.written(key) else { return Ok(None) };
    match table.items(key)?.into_iter().map(read).collect::<Result<Vec<_>>>()? {
        items if items.is_empty() => Err(field.error("is empty; give it an item, or leave it out")),
        items => Ok(Some(items)),
    }
}

/// A rule for a misspelt entry would hold nobody back.
fn entry(field: Field<'_>, entry_names: &[String]) -> Result<String> {
    match field.parse(value::name)? {
        name if entry_names.contains(&name) => Ok(name),
        name => Err(field.error(format_args!("has `{name}`, and no entry of `clients` has that name"))),
    }
}

fn condition(field: Field<'_>) -> Result<Condition> {
    let source = field.text()?;
    if field.node.is_null() || source.trim().is_empty() {
        return Err(field.error("is empty; give it a condition, or leave it out"));
    }
    Condition::compile(source.trim()).map_err(|problem| field.error(problem))
}

fn read_webhook(table: &Table<'_>, action: Action) -> Result<Option<Webhook>> {
    if action != Action::Webhook {
        return Ok(None);
    }
    if table.get("url").is_none() || table.get("secret").is_none() {
        return Err(table.error("`action: webhook` needs a `url` and a `secret`"));
    }
    webhook::read(table, "calls' arguments")
}

/// Someone who writes `approvers` beside `action: confirm` expects a check that would not be made.
fn refuse_idle_keys(table: &Table<'_>, action: Action) -> Result<()> {
    let keys = [
        ("approvers", action == Action::Approve),
        ("expires_in", action.asks_a_person()),
        ("url", action == Action::Webhook),
        ("secret", action == Action::Webhook),
        ("timeout", action == Action::Webhook),
    ];
    match keys.into_iter().find_map(|(key, applies)| table.written(key).filter(|_| !applies)) {
        Some(field) => Err(field.error(format_args!("does not go with `action: {}`", action.name()))),
        None => Ok(()),
    }
}
