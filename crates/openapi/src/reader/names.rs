//! The names of tools and of arguments.

use std::collections::HashMap;

use super::Endpoint;

const MAX_LENGTH: usize = 64;
/// What fits before an underscore and a checksum.
const MAX_STEM_LENGTH: usize = MAX_LENGTH - 9;

/// A name for each operation. It depends on no other operation, unless two ask for the same one. Then it stays
/// with the one whose `operationId` is exactly that, and the order of the document never decides.
pub fn tool_names(endpoints: &[Endpoint<'_>]) -> Vec<String> {
    let wanted: Vec<_> = endpoints.iter().map(wanted_name).collect();
    let is_exact =
        |endpoint: &Endpoint<'_>, name: &str| endpoint.operation.text_of("operationId") == Some(name);
    let mut claims = HashMap::<&str, Claims>::new();
    for (endpoint, name) in endpoints.iter().zip(&wanted) {
        let claims = claims.entry(name).or_default();
        claims.all += 1;
        claims.exact += usize::from(is_exact(endpoint, name));
    }
    let name_of = |(endpoint, name): (&Endpoint<'_>, &String)| {
        let claims = &claims[&**name];
        if name.len() <= MAX_LENGTH && (claims.all == 1 || claims.exact == 1 && is_exact(endpoint, name)) {
            return name.clone();
        }
        let checksum = crc32fast::hash(format!("{} {}", endpoint.method, endpoint.path).as_bytes());
        format!("{name:.MAX_STEM_LENGTH$}_{checksum:08x}")
    };
    endpoints.iter().zip(&wanted).map(name_of).collect()
}

#[derive(Default)]
struct Claims {
    all: usize,
    exact: usize,
}

fn wanted_name(endpoint: &Endpoint<'_>) -> String {
    let id = plain(endpoint.operation.text_of("operationId").unwrap_or_default(), "_-");
    if !id.is_empty() {
        return id;
    }
    let method = endpoint.method.as_str().to_ascii_lowercase();
    plain(&format!("{method} {}", endpoint.path.replace('{', " by ")), "_-")
}

/// Whether Claude accepts this as the name of an argument.
pub fn is_argument_name(name: &str) -> bool {
    (1..=MAX_LENGTH).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

/// The accepted names for a parameter's argument, best first and without end. `place` is its `in`.
pub fn argument_names(parameter: &str, place: &str) -> impl Iterator<Item = String> {
    let stem = plain(parameter, "_.-");
    let placed = format!("{stem:.48}_{place}");
    let first = [stem, placed.clone()].into_iter().filter(|name| is_argument_name(name));
    first.chain((2..).map(move |number: usize| format!("{placed}{number}")))
}

/// The start of a text, with one underscore for each run of other characters than letters, digits and `kept`.
fn plain(text: &str, kept: &str) -> String {
    let start = &text[..text.floor_char_boundary(4 * MAX_LENGTH)];
    let words = start.split(|one: char| !one.is_ascii_alphanumeric() && !kept.contains(one));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
