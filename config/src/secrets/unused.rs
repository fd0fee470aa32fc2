//! Secrets that the configuration does not use, but that an upstream can read from the gateway's files.

use portico_protocol::redact::is_distinctive;

use super::{Secrets, is_redacted, values::is_placeholder};
use crate::{
    document::{Input, Node, Value},
    dotenv,
    variables::Variables,
};

/// The keys of an upstream whose members are named for what they hold. Elsewhere a name such as `get_token` is a tool's.
const NAMED_VALUES: &[&str] = &["env", "headers", "http_headers", "relay_headers", "oauth"];
const CREDENTIAL_KEYS: &[&str] = &["apiKey", "bearerToken", "bearer_token"];

/// Takes in every variable, each line of the `.env` files, and the secrets of upstreams that are switched off
/// or skipped.
pub fn include_unused(secrets: &mut Secrets, variables: &Variables<'_>, env_files: &[Input], root: &Node) {
    let mut unused = Secrets::default();
    let of_process =
        variables.process.variables.iter().filter_map(|(name, value)| name.to_str().zip(value.to_str()));
    let of_files = variables.dotenv.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    of_process.chain(of_files).for_each(|(name, value)| unused.consider(name, value));
    for contents in env_files.iter().filter_map(|(_, contents)| contents.as_deref()) {
        let (text, ..) = encoding_rs::UTF_8.decode(contents);
        dotenv::as_written(&text).for_each(|(name, value)| unused.consider(name, value));
    }
    consider_document(&mut unused, root, false);
    for (name, value) in unused.named {
        let is_real = !value.contains("${") && !is_redacted(&value) && !is_placeholder(&value);
        // A short one would be masked in the log wherever the same letters stand, though nothing sends it there.
        // So it is known only by its name.
        if is_real && is_distinctive(&value) {
            secrets.add_named(&name, &value);
        } else if is_real {
            secrets.named.push((name, value));
        }
    }
}

fn consider_document(secrets: &mut Secrets, node: &Node, has_named_values: bool) {
    match &node.value {
        Value::List(items) => items.iter().for_each(|item| consider_document(secrets, item, false)),
        Value::Map(entries) => {
            for entry in entries {
                let key = &*entry.key;
                match &entry.node.value {
                    Value::Text(text) if has_named_values || CREDENTIAL_KEYS.contains(&key) => {
                        secrets.consider(key, text)
                    }
                    Value::Text(text) if key == "url" => secrets.consider_text("", text),
                    Value::List(items) if key == "urls" => {
                        items.iter().filter_map(Node::as_text).for_each(|url| secrets.consider_text("", url));
                    }
                    Value::List(items) if key == "args" => {
                        let arguments = items.iter().filter_map(Node::as_text).map(String::from);
                        secrets.consider_arguments(&arguments.collect::<Vec<_>>());
                    }
                    _ => consider_document(secrets, &entry.node, NAMED_VALUES.contains(&key)),
                }
            }
        }
        Value::Null(_) | Value::Text(_) => {}
    }
}
