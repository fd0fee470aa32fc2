//! YAML rewritten as JSON text, with aliases and merge keys resolved. No tree is built on the way.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use indexmap::IndexMap;
use serde_json::{Number, Value, value::RawValue};

use crate::error::DocumentError;

const MAX_DEPTH: usize = 128;
/// Aliases of aliases let a few lines describe a tree of any size.
const MAX_COPIED_BYTES: usize = 32 << 20;

type Members<'a> = IndexMap<String, &'a RawValue>;

/// Converts the first document in the text.
pub fn to_json(text: &str) -> Result<String, DocumentError> {
    let mut converter = Converter {
        events: Parser::new_from_str(text),
        anchors: HashMap::new(),
        json: String::new(),
        copied_bytes: 0,
        line: 1,
    };
    Ok(if converter.value(0)? { converter.json } else { "null".into() })
}

struct Converter<'a> {
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, String>,
    json: String,
    copied_bytes: usize,
    line: usize,
}

impl Converter<'_> {
    /// Writes the next value. It returns `false` at the end of the enclosing list, map or file.
    fn value(&mut self, depth: usize) -> Result<bool, DocumentError> {
        if depth > MAX_DEPTH {
            return Err(DocumentError::TooLarge("is nested over 128 levels deep"));
        }
        let start = self.json.len();
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| DocumentError::Yaml {
                line: error.marker().line(),
                reason: error.kind().to_string(),
            })?;
            self.line = span.start.line();
            let anchor = match event {
                Event::Scalar { value, style, anchor_id, tag, .. } => {
                    let is_text = !matches!(style, ScalarStyle::Plain { .. })
                        || tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let literal = if is_text { None } else { literal(&value) };
                    self.json += &literal.unwrap_or_else(|| Value::from(value).to_string());
                    anchor_id
                }
                Event::SequenceStart { anchor_id, .. } => self.list(depth + 1).map(|()| anchor_id)?,
                Event::MappingStart { anchor_id, .. } => self.map(depth + 1).map(|()| anchor_id)?,
                Event::Alias { anchor_id, .. } => self.alias(anchor_id).map(|()| 0)?,
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            if anchor != 0 {
                self.count_copy(self.json.len() - start)?;
                self.anchors.insert(anchor, self.json[start..].into());
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn alias(&mut self, anchor: usize) -> Result<(), DocumentError> {
        let target =
            self.anchors.get(&anchor).ok_or_else(|| self.error("an alias is inside its own anchor"))?;
        self.json += target;
        self.count_copy(target.len())
    }

    fn list(&mut self, depth: usize) -> Result<(), DocumentError> {
        self.json.push('[');
        while self.value(depth)? {
            self.json.push(',');
        }
        self.close(']');
        Ok(())
    }

    fn map(&mut self, depth: usize) -> Result<(), DocumentError> {
        let start = self.json.len();
        let mut merged = Vec::new();
        self.json.push('{');
        loop {
            let key_start = self.json.len();
            if !self.value(depth)? {
                break;
            }
            match &self.json[key_start..] {
                r#""<<""# => {
                    self.json.truncate(key_start);
                    self.value(depth)?;
                    merged.push(self.json.split_off(key_start));
                    continue;
                }
                key if key.starts_with(['[', '{']) => return Err(self.error("a key is a list or a map")),
                key if key.starts_with('"') => {}
                _ => {
                    self.json.insert(key_start, '"');
                    self.json.push('"');
                }
            }
            self.json.push(':');
            self.value(depth)?;
            self.json.push(',');
        }
        self.close('}');
        if !merged.is_empty() {
            let own = self.json.split_off(start);
            self.json += &merge(&own, &merged).map_err(|_| self.error("`<<` merges what is not a map"))?;
        }
        Ok(())
    }

    fn close(&mut self, bracket: char) {
        if self.json.ends_with(',') {
            self.json.pop();
        }
        self.json.push(bracket);
    }

    fn count_copy(&mut self, bytes: usize) -> Result<(), DocumentError> {
        self.copied_bytes += bytes;
        if self.copied_bytes > MAX_COPIED_BYTES {
            return Err(DocumentError::TooLarge("has YAML anchors and aliases that expand to over 32 MiB"));
        }
        Ok(())
    }

    fn error(&self, reason: &str) -> DocumentError {
        DocumentError::Yaml { line: self.line, reason: reason.into() }
    }
}

/// Adds the members that a map lacks. Each source is a map or a list of maps, and the earliest counts.
fn merge(own: &str, sources: &[String]) -> serde_json::Result<String> {
    let mut members: Members<'_> = serde_json::from_str(own)?;
    for source in sources {
        let maps: Vec<Members<'_>> = if source.starts_with('[') {
            serde_json::from_str(source)?
        } else {
            vec![serde_json::from_str(source)?]
        };
        for (key, value) in maps.into_iter().flatten() {
            members.entry(key).or_insert(value);
        }
    }
    serde_json::to_string(&members)
}

/// The JSON for an unquoted scalar, unless it is a string.
fn literal(scalar: &str) -> Option<String> {
    match scalar {
        "" | "~" | "null" | "Null" | "NULL" => Some("null".into()),
        "true" | "True" | "TRUE" => Some("true".into()),
        "false" | "False" | "FALSE" => Some("false".into()),
        _ if !scalar.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => None,
        _ if scalar.parse::<Number>().is_ok() => Some(scalar.into()),
        // Digits after a leading zero are usually a code, and the versions of YAML disagree on their value.
        _ if scalar.bytes().all(|byte| byte.is_ascii_digit()) => None,
        _ if let Ok(number) = scalar.parse::<i64>() => Some(number.to_string()),
        _ => match scalar.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|number| number.to_string()),
            None => Number::from_f64(scalar.parse().ok()?).map(|number| number.to_string()),
        },
    }
}
