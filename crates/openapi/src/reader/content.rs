//! What a document says about an operation's body, in one form for all versions.

use super::{media, parameters::Declared};
use crate::{
    document::{Document, Node, Version},
    request::Format,
    schema::Outline,
    types::Types,
};

/// The one of an operation's media types that calls use.
pub struct Content<'a> {
    pub format: Format,
    pub media_type: &'a str,
    pub schema: Option<&'a Node<'a>>,
    pub outline: Outline<'a>,
    /// OpenAPI 3's `encoding`, which says how each field of a form is written.
    pub encodings: Option<&'a Node<'a>>,
    pub description: Option<&'a str>,
    pub is_required: bool,
}

pub fn read_content<'a>(
    document: &Document<'a>,
    operation: &'a Node<'a>,
    parameters: &[Declared<'a>],
) -> Result<Option<Content<'a>>, String> {
    if document.version == Version::Swagger2 {
        return swagger_content(document, operation, parameters);
    }
    let Some(body) = operation.get("requestBody") else { return Ok(None) };
    let body = document.resolve(body)?;
    let offers =
        body.members_of("content").map(|(name, media)| (name, media.get("schema"), media.get("encoding")));
    choose(document, body, offers)
}

/// Each offer is a media type, with its schema and its encodings.
fn choose<'a>(
    document: &Document<'a>,
    body: &'a Node<'a>,
    offers: impl Iterator<Item = (&'a str, Option<&'a Node<'a>>, Option<&'a Node<'a>>)>,
) -> Result<Option<Content<'a>>, String> {
    let description = document.text(body, "description")?;
    let is_required = body.flag("required");
    let mut best: Option<Content<'a>> = None;
    let mut problem = None;
    for (media_type, schema, encodings) in offers {
        document.charge(media_type.len())?;
        let outline = match Outline::of(document, schema.as_slice()) {
            Ok(outline) => outline,
            Err(reason) => {
                problem = Some(reason);
                continue;
            }
        };
        match media::format(media_type, outline.is_binary, outline.types == Types::STRING) {
            Some(format) if best.as_ref().is_none_or(|best| format < best.format) => {
                best = Some(Content {
                    format,
                    media_type,
                    schema,
                    outline,
                    encodings,
                    description,
                    is_required,
                });
            }
            Some(_) => {}
            None => problem = Some("its body has no valid media type".into()),
        }
    }
    problem.filter(|_| best.is_none()).map_or(Ok(best), Err)
}

fn swagger_content<'a>(
    document: &Document<'a>,
    operation: &'a Node<'a>,
    parameters: &[Declared<'a>],
) -> Result<Option<Content<'a>>, String> {
    let mut consumed = media::swagger_list(document, operation, "consumes")?;
    if let Some(body) = parameters.iter().rfind(|one| one.place == "body").and_then(|one| one.node) {
        if consumed.is_empty() {
            consumed.push("application/json");
        }
        return choose(document, body, consumed.into_iter().map(|name| (name, body.get("schema"), None)));
    }
    // Each field is a parameter, which is also its own schema.
    let mut outline = Outline::default();
    let mut has_file = false;
    for field in parameters.iter().filter(|one| one.place == "formData") {
        outline.properties.insert(field.name, field.node.into_iter().collect());
        outline.required.extend(field.node.is_some_and(|node| node.flag("required")).then_some(field.name));
        has_file |= field.node.is_some_and(|node| node.text_of("type") == Some("file"));
    }
    let consumes = |format| consumed.iter().any(|name| media::format(name, false, false) == Some(format));
    let (format, media_type) = if has_file || consumes(Format::Multipart) && !consumes(Format::Form) {
        (Format::Multipart, "multipart/form-data")
    } else {
        (Format::Form, "application/x-www-form-urlencoded")
    };
    let is_required = !outline.required.is_empty();
    let content = Content {
        format,
        media_type,
        schema: None,
        outline,
        encodings: None,
        description: None,
        is_required,
    };
    Ok((!content.outline.properties.is_empty()).then_some(content))
}
