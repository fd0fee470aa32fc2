//! An upstream's `headers` and `relay_headers`.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Field, Table, personal};
use crate::{Result, Template, template::Variable};

/// A caller who chose one of these could send a request to another host, or split it in two.
const FRAMING: [&str; 7] =
    ["host", "content-length", "transfer-encoding", "connection", "upgrade", "te", "trailer"];
const NOT_TEXT: &str = "must not hold line breaks or control characters";

/// No name is in both parts.
#[derive(Default)]
pub(super) struct Headers {
    /// Those that are the same for every caller.
    pub common: HeaderMap,
    pub personal: Vec<(HeaderName, Template)>,
}

impl Headers {
    pub fn read(table: &Table<'_>, key: &str, upstream: &str) -> Result<Self> {
        let mut headers = Self::default();
        for field in table.table(key)?.fields {
            let name = HeaderName::try_from(field.key).map_err(|_| field.error("is not a header's name"))?;
            let is_personal = !field.expand_but_caller()?.caller_variables.is_empty();
            if headers.is_personal(&name) || is_personal && headers.has(&name) {
                return Err(field.error("is written twice"));
            }
            if is_personal && FRAMING.contains(&name.as_str()) {
                return Err(
                    field.error("cannot hold `${caller.*}`, since it decides how a request is delivered")
                );
            }
            if is_personal {
                headers.personal.push((name, personal_value(table, field, upstream)?));
            } else if let Some(value) = header_value(field, upstream)? {
                let text = String::from_utf8_lossy(value.as_bytes());
                table.scope.secrets().consider(field.key, &text);
                table.scope.secrets().consider_value_appearance(&text);
                headers.common.try_insert(name, value).map_err(|_| field.error("is one header too many"))?;
            }
        }
        Ok(headers)
    }

    pub fn has(&self, name: &HeaderName) -> bool {
        self.common.contains_key(name) || self.is_personal(name)
    }

    fn is_personal(&self, name: &HeaderName) -> bool {
        self.personal.iter().any(|(other, _)| other == name)
    }
}

fn personal_value(table: &Table<'_>, field: Field<'_>, upstream: &str) -> Result<Template> {
    let value = field.template()?;
    if value.variables().any(|variable| *variable == Variable::Dir) {
        return Err(field.error("cannot hold `${caller.dir}`, which is for a child"));
    }
    personal::refuse_undeclared(table, field, &value)?;
    field.warn_of_unset(&field.expand_but_caller()?.unset, upstream);
    sensitive(value.with_placeholder("").to_string().trim()).ok_or_else(|| field.error(NOT_TEXT))?;
    personal::find_secrets(field, &value)?;
    Ok(value)
}

/// Gives `None` if nothing but a scheme is left, since servers that allow anonymous use still refuse an empty token.
fn header_value(field: Field<'_>, upstream: &str) -> Result<Option<HeaderValue>> {
    let text = field.lenient_text(upstream)?;
    let text = text.trim();
    let scheme = field.node.as_text().and_then(|written| written.split_once(" ${")).map(|(scheme, _)| scheme);
    let bare = ["", "bearer", "basic"].into_iter().chain(scheme).any(|word| word.eq_ignore_ascii_case(text));
    if bare || field.node.is_null() {
        return Ok(None);
    }
    sensitive(text).map(Some).ok_or_else(|| field.error(NOT_TEXT))
}

pub(super) fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
