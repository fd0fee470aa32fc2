//! A document while it is read: its syntax, its version, its references, and the work that it may cause.

mod node;
mod yaml;

use std::cell::Cell;

use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

pub use self::node::Node;
use crate::error::{DocumentError, quoted};

const MAX_BYTES: usize = 64 << 20;
const MAX_REFERENCE_CHAIN: usize = 32;
const MAX_POINTER_STEPS: usize = 32;
/// References let a small document describe tools of any size, so all that is read for a tool is counted.
const MAX_TOOL_BYTES: usize = 2 << 20;
const MAX_TOTAL_BYTES: usize = 48 << 20;
/// What is counted for each value beside its text, so that many empty ones are not free.
const BYTES_PER_VALUE: usize = 16;

/// Parses JSON or YAML, and lends the document to `read`.
pub fn with_document<T>(
    bytes: &[u8],
    read: impl FnOnce(&Document<'_>) -> Result<T, DocumentError>,
) -> Result<T, DocumentError> {
    if bytes.len() > MAX_BYTES {
        return Err(DocumentError::TooLarge("is larger than 64 MiB"));
    }
    let text = str::from_utf8(bytes).map_err(DocumentError::Encoding)?.trim_start_matches('\u{feff}');
    let converted;
    let root: &RawValue = match serde_json::from_str(text) {
        Ok(root) => root,
        Err(json_error) => {
            // YAML may begin with a brace too, but the author of such a text most likely meant JSON.
            let is_like_json = text.trim_start().starts_with('{');
            converted = yaml::to_json(text)
                .map_err(|error| if is_like_json { DocumentError::Json(json_error) } else { error })?;
            serde_json::from_str(&converted).map_err(DocumentError::Json)?
        }
    };
    read(&Document::new(&Node::new(root))?)
}

/// The errors of its methods are reasons to skip an operation.
pub struct Document<'a> {
    pub root: &'a Node<'a>,
    pub version: Version,
    total_bytes: Cell<usize>,
    tool_bytes: Cell<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Swagger2,
    OpenApi30,
    OpenApi31,
}

impl<'a> Document<'a> {
    fn new(root: &'a Node<'a>) -> Result<Self, DocumentError> {
        let named = root.text_of("openapi").or(root.text_of("swagger"));
        let named = named
            .ok_or_else(|| DocumentError::Unsupported("has no `openapi` or `swagger` version".into()))?;
        let version = match named.split('.').take(2).collect::<Vec<_>>()[..] {
            ["2"] | ["2", "0"] => Version::Swagger2,
            ["3"] | ["3", "0"] => Version::OpenApi30,
            ["3", "1"] => Version::OpenApi31,
            _ => {
                let reason = format!("is of version {}, not 2.0, 3.0 or 3.1", quoted(named));
                return Err(DocumentError::Unsupported(reason));
            }
        };
        Ok(Self { root, version, total_bytes: Cell::new(0), tool_bytes: Cell::new(0) })
    }

    /// Starts the count for the next tool, unless the tools so far have used up the document's limit.
    pub fn start_tool(&self) -> Result<(), DocumentError> {
        self.tool_bytes.set(0);
        if self.total_bytes.get() > MAX_TOTAL_BYTES {
            return Err(DocumentError::TooLarge("expands to over 48 MiB of tools"));
        }
        Ok(())
    }

    /// How much has been read for the current tool.
    pub fn tool_bytes(&self) -> usize {
        self.tool_bytes.get()
    }

    /// Counts one value, with this much text, against the limits.
    pub fn charge(&self, bytes: usize) -> Result<(), String> {
        // What exceeds a tool's limit is not read, so it must not use up the limit of the others.
        let bytes = (bytes + BYTES_PER_VALUE).min(MAX_TOOL_BYTES + 1 - self.tool_bytes());
        self.total_bytes.update(|total| total + bytes);
        self.tool_bytes.update(|tool| tool + bytes);
        if self.tool_bytes() > MAX_TOOL_BYTES { Err("it expands to over 2 MiB".into()) } else { Ok(()) }
    }

    /// A member's text, counted against the limits.
    pub fn text(&self, holder: &'a Node<'a>, key: &str) -> Result<Option<&'a str>, String> {
        holder.text_of(key).map(|text| self.charge(text.len()).map(|()| text)).transpose()
    }

    /// Follows `$ref`s to a value that has none.
    pub fn resolve(&self, mut node: &'a Node<'a>) -> Result<&'a Node<'a>, String> {
        self.charge(0)?;
        for _ in 0..=MAX_REFERENCE_CHAIN {
            match node.text_of("$ref") {
                Some(reference) => node = self.target(reference)?,
                None => return Ok(node),
            }
        }
        Err("its references form a circle, or a chain of over 32".into())
    }

    /// What one reference points to.
    pub fn target(&self, reference: &str) -> Result<&'a Node<'a>, String> {
        self.charge(reference.len())?;
        let Some(fragment) = reference.strip_prefix('#') else {
            return Err(format!("it refers to {}, which is outside the document", quoted(reference)));
        };
        let target = fragment.strip_prefix('/').and_then(|pointer| {
            let steps: Vec<_> = pointer.split('/').collect();
            let root = (steps.len() <= MAX_POINTER_STEPS).then_some(self.root)?;
            steps.into_iter().try_fold(root, follow_step)
        });
        target.ok_or_else(|| format!("it refers to {}, which was not found", quoted(reference)))
    }
}

fn follow_step<'a>(from: &'a Node<'a>, step: &str) -> Option<&'a Node<'a>> {
    let key = percent_decode_str(step).decode_utf8_lossy().replace("~1", "/").replace("~0", "~");
    from.get(&key).or_else(|| from.items().get(key.parse::<usize>().ok()?))
}
