//! The URIs by which schemas name each other.

use url::Url;

/// An `$id` is stored again with every name below it, so its length is limited.
const MAX_LENGTH: usize = 512;
/// Ajv keeps schemas in a plain JavaScript object, which has these members and some that start with `__`.
const INHERITED: [&str; 7] = [
    "constructor",
    "hasOwnProperty",
    "isPrototypeOf",
    "propertyIsEnumerable",
    "toLocaleString",
    "toString",
    "valueOf",
];

/// The absolute form of an `$id`, or of the part of a `$ref` before its fragment. URI libraries normalise in
/// different ways, so only a URI that needs no normalising is accepted.
pub fn resolve(base: &Url, id: &str) -> Option<Url> {
    let id = id.strip_suffix('#').unwrap_or(id);
    let uri = base.join(id).ok()?;
    let is_normal = match Url::parse(id) {
        Ok(absolute) => absolute.as_str().strip_prefix(id).is_some_and(|rest| matches!(rest, "" | "/")),
        Err(_) => {
            !id.contains([':', '?'])
                && id.strip_prefix('/').unwrap_or(id).split('/').all(|step| !matches!(step, "" | "." | ".."))
        }
    };
    let is_usable = is_normal
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~:/?=&+,@".contains(&byte))
        && !INHERITED.contains(&id) && !id.starts_with("__")
        && uri.as_str().len() <= MAX_LENGTH
        && id.strip_prefix("urn:").is_none_or(is_urn_body)
        // Validators come with the schemas of the dialects, whose URIs are therefore taken.
        && uri.host_str() != Some("json-schema.org");
    is_usable.then_some(uri)
}

/// A URN has a namespace and a name within it.
fn is_urn_body(body: &str) -> bool {
    let Some((namespace, name)) = body.split_once(':') else { return false };
    namespace.len() <= 32
        && namespace.starts_with(|first: char| first.is_ascii_alphanumeric())
        && namespace.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
        && !name.is_empty()
        && !name.contains(['~', '?', '&'])
}
