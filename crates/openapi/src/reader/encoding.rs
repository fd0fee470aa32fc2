//! Reading how a parameter or a field is written.

use crate::{
    document::{Document, Node, Version},
    error::quoted,
    request::{Encoding, Style},
    schema::Outline,
    types::Types,
};

/// `settings` is the parameter, or the field's entry in `encoding`. `place` is an `in`, with `formData` for a field.
pub fn read_encoding<'a>(
    document: &Document<'a>,
    place: &str,
    settings: Option<&'a Node<'a>>,
    outline: &Outline<'a>,
) -> Result<Encoding, String> {
    let named_style = settings.and_then(|settings| settings.text_of("style"));
    let named_explode = settings.and_then(|settings| settings.get("explode")?.boolean());
    let has_pairs = matches!(place, "query" | "cookie" | "formData");
    let (style, delimiter, explode) = if document.version == Version::Swagger2 {
        match settings.and_then(|settings| settings.text_of("collectionFormat")).unwrap_or("csv") {
            "csv" => (Style::Plain, ",", false),
            "ssv" => (Style::Plain, " ", false),
            "tsv" => (Style::Plain, "\t", false),
            "pipes" => (Style::Plain, "|", false),
            "multi" => (Style::Plain, ",", has_pairs),
            other => return Err(format!("it has the unknown collectionFormat {}", quoted(other))),
        }
    } else {
        match named_style {
            None if place == "formData" && named_explode.is_none() => (Style::Field, ",", true),
            None | Some("form") => (Style::Plain, ",", has_pairs),
            Some("simple") => (Style::Plain, ",", false),
            Some("spaceDelimited") => (Style::Plain, " ", false),
            Some("pipeDelimited") => (Style::Plain, "|", false),
            Some("label") if place == "path" => (Style::Label, ",", false),
            Some("matrix") if place == "path" => (Style::Matrix, ",", false),
            Some("deepObject") if has_pairs => (Style::DeepObject, ",", true),
            Some(other) => return Err(format!("it has a {place} parameter in the style {}", quoted(other))),
        }
    };
    let untyped = if matches!(style, Style::Field | Style::DeepObject) { Types::ALL } else { Types::SCALARS };
    Ok(Encoding {
        style,
        explode: named_explode.unwrap_or(explode),
        delimiter,
        types: outline.types.or(untyped),
        item_types: Outline::of(document, &outline.items)?.types.or(untyped),
        members: (!outline.is_open()).then(|| outline.properties.keys().map(|name| (*name).into()).collect()),
    })
}
