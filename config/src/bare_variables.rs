//! `$NAME` without braces.
//!
//! People write it where they mean a variable, but shell scripts, passwords and hashes hold `$` too. So the
//! place of a value decides, and each `$NAME` that is a variable gets its braces before the schema reads it.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::{
    document::{Entry, Node, Value},
    secrets::says_secret,
    variables::Variables,
};

/// The paths of the gateway's credentials. `*` is every item of a list, or every member of a map.
const GATEWAY_CREDENTIALS: [&str; 16] = [
    "auth_token",
    "secret_key",
    "redis_url",
    "clients/*/token",
    "clients/*/token_sha256",
    "clients/*/secrets/*",
    "admin/password",
    "admin/password_hash",
    "login/users/*/password_hash",
    "login/oidc/client_id",
    "login/oidc/client_secret",
    "redact/values/*",
    "rules/*/url",
    "rules/*/secret",
    "notify/url",
    "notify/secret",
];
const UPSTREAM_CREDENTIALS: [&str; 8] = [
    "url",
    "urls/*",
    "openapi",
    "relay_url",
    "headers/*",
    "relay_headers/*",
    "oauth/client_id",
    "oauth/client_secret",
];
/// The arguments after one of these are a script, whose variables are its own.
const SHELLS: [&str; 12] =
    ["sh", "bash", "zsh", "dash", "ash", "ksh", "fish", "cmd", "powershell", "pwsh", "ssh", "wsl"];

/// Braces the variables in a whole file of Portico's own form.
pub fn brace_in_file(root: &mut Node, variables: &Variables<'_>) {
    for path in GATEWAY_CREDENTIALS {
        visit(root, "", path, &mut |_, node| in_credential(node, variables));
    }
    visit(root, "", "upstreams/*", &mut |_, upstream| brace_in_upstream(upstream, variables));
}

/// Braces the variables in one upstream.
pub fn brace_in_upstream(upstream: &mut Node, variables: &Variables<'_>) {
    for path in UPSTREAM_CREDENTIALS {
        visit(upstream, "", path, &mut |_, node| in_credential(node, variables));
    }
    visit(upstream, "", "env/*", &mut |key, node| {
        rewrite(node, variables, |text, name| {
            // A value with spaces may be a script or a template that the child fills in.
            let is_meant = !text.contains(' ') || says_secret(key) || says_secret(name);
            variables.get(name).is_some() || is_meant && is_in_capitals(name)
        });
    });

    let own = upstream.get("env").cloned();
    let mut is_script = upstream.get("command").and_then(Node::as_text).is_some_and(is_shell);
    let mut previous = String::new();
    visit(upstream, "", "args/*", &mut |_, node| {
        let argument = node.as_text().unwrap_or_default().to_owned();
        rewrite(node, variables, |text, name| {
            let label = text.split_once(['=', ':']).map_or(&*previous, |(label, _)| label);
            let is_one_value = !text.contains(' ') || ["--header", "-H"].contains(&&*previous);
            // A program may fill in the variables that it is given, as mcp-remote does.
            let is_for_child = is_script || own.as_ref().is_some_and(|env| env.get(name).is_some());
            !is_for_child && is_one_value && is_in_capitals(name) && (says_secret(name) || says_secret(label))
        });
        is_script |= is_shell(&argument);
        previous = argument;
    });
}

/// Whether a program, by its name or its path, runs its arguments as a script.
pub fn is_shell(program: &str) -> bool {
    let name = program.rsplit(['/', '\\']).next().unwrap_or_default().to_ascii_lowercase();
    SHELLS.contains(&name.strip_suffix(".exe").unwrap_or(&name))
}

pub fn is_in_capitals(name: &str) -> bool {
    !name.contains(|c: char| c.is_ascii_lowercase())
}

/// The text with braces around each `$NAME` that stands as a word and that `is_variable` accepts.
pub fn braced(text: &str, variables: &Variables<'_>, is_variable: impl Fn(&str) -> bool) -> String {
    static BARE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$([A-Za-z_][A-Za-z0-9_]*)").expect("the pattern is valid"));
    let separates = |c: char| c.is_whitespace() || "/\\:=@,;&?.\"'".contains(c);
    let replace = |found: &Captures<'_>| {
        let word = found.get_match();
        let name = &found[1];
        // In `pa$WORD` and `$argon2id$v=19`, the `$` is inside a word. Only a variable that is set tells `sk-$KEY` from a password.
        let is_after_prefix = |c: char| "-_".contains(c) && variables.get(name).is_some();
        let stands_alone =
            text[..word.start()].chars().next_back().is_none_or(|c| separates(c) || is_after_prefix(c))
                && text[word.end()..].chars().next().is_none_or(|c| separates(c) || c == '-');
        if stands_alone && is_variable(name) { format!("${{{name}}}") } else { word.as_str().to_owned() }
    };
    BARE.replace_all(text, replace).into_owned()
}

fn in_credential(node: &mut Node, variables: &Variables<'_>) {
    rewrite(node, variables, |text, name| {
        let is_whole =
            text.split_whitespace().next_back().and_then(|word| word.strip_prefix('$')) == Some(name);
        // OData has query parameters such as `$filter=`.
        let is_parameter = text.contains(&format!("${name}="));
        !is_parameter && (is_whole || is_in_capitals(name) || variables.get(name).is_some())
    });
}

/// `is_variable` is given the whole text and the name.
fn rewrite(node: &mut Node, variables: &Variables<'_>, is_variable: impl Fn(&str, &str) -> bool) {
    if let Some(text) = node.as_text().filter(|text| text.contains('$') && !node.location.is_literal()) {
        node.value = Value::Text(braced(text, variables, |name| is_variable(text, name)).into());
    }
}

/// Calls `action` with each node at `path`, and with the key under which it stands.
fn visit(node: &mut Node, key: &str, path: &str, action: &mut dyn FnMut(&str, &mut Node)) {
    if path.is_empty() {
        return action(key, node);
    }
    let (step, rest) = path.split_once('/').unwrap_or((path, ""));
    match &mut node.value {
        Value::List(items) if step == "*" => items.iter_mut().for_each(|item| visit(item, key, rest, action)),
        Value::Map(entries) => {
            for Entry { key, node } in entries.iter_mut().filter(|entry| step == "*" || *entry.key == *step) {
                visit(node, key, rest, action);
            }
        }
        _ => {}
    }
}
