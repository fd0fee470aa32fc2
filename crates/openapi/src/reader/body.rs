//! Laying out an operation's body as arguments.

use std::collections::HashSet;

use http::HeaderValue;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    content::Content, encoding::read_encoding, inputs::Inputs, media, names::is_argument_name,
    reserved::METHOD_OVERRIDE,
};
use crate::{
    document::{Document, Node, Version},
    request::{Body, Field, Format, Layout, Style, file_schema, loose_name},
    schema::{Outline, Schema, Translator},
    types::Types,
};

pub struct BodyReader<'r, 'd, 'a> {
    pub document: &'d Document<'a>,
    pub translator: &'r mut Translator<'d, 'a>,
    pub content: &'r Content<'a>,
}

impl<'a> BodyReader<'_, '_, 'a> {
    /// Adds the body's arguments to those of the parameters. It also returns the arguments that are required only
    /// when an optional body is sent, which a schema cannot say plainly.
    pub fn read<'n>(
        mut self,
        parameters: impl Iterator<Item = &'n String>,
        inputs: &mut Inputs,
    ) -> Result<(Body, Vec<String>), String> {
        let Content { format, outline, description, is_required, .. } = self.content;
        let is_form = matches!(format, Format::Form | Format::Multipart);
        let mut properties = Vec::new();
        if is_form || *format == Format::Json {
            for (name, sources) in &outline.properties {
                properties.extend((!self.translator.is_read_only(sources)?).then_some((*name, &sources[..])));
            }
        }
        let mut used: HashSet<_> = parameters.map(|name| name.to_ascii_lowercase()).collect();
        let is_open =
            outline.is_open() || !outline.required.iter().all(|name| outline.properties.contains_key(name));
        let is_flat = !properties.is_empty()
            && !is_open
            && (is_form || !outline.has_alternatives && outline.types == Types::OBJECT)
            && properties
                .iter()
                .all(|(name, _)| is_argument_name(name) && used.insert(name.to_ascii_lowercase()));

        let mut fields = IndexMap::new();
        let mut field_inputs = Inputs::default();
        if is_flat || is_form {
            for (name, sources) in properties {
                fields.insert(name.to_owned(), self.field(name, sources, &mut field_inputs)?);
            }
        }
        let mut conditional = Vec::new();
        if is_flat {
            if !is_required {
                conditional = field_inputs.take_required();
            }
            inputs.append(field_inputs);
        } else {
            let schema = match format {
                Format::Json => self.translator.translate(self.content.schema.as_slice(), "allOf")?,
                Format::Form | Format::Multipart => field_inputs.into_schema(is_open),
                Format::Text => {
                    object(json!({"type": "string", "contentMediaType": self.content.media_type}))
                }
                Format::Binary => object(file_schema(false)),
            };
            inputs.add(Body::ARGUMENT, schema, *description, *is_required);
        }
        let form_names = outline.properties.keys().copied().chain([METHOD_OVERRIDE]).filter(|_| is_form);
        let body = Body {
            format: *format,
            layout: if is_flat { Layout::Fields } else { Layout::Whole },
            media_type: media::header(self.content.media_type).unwrap_or_else(|| default_media_type(*format)),
            is_required: *is_required,
            fields,
            is_open,
            taken_names: form_names.map(loose_name).collect(),
        };
        Ok((body, conditional))
    }

    /// Reads one property of the body, and adds its schema to `inputs`.
    fn field(&mut self, name: &str, sources: &[&'a Node<'a>], inputs: &mut Inputs) -> Result<Field, String> {
        self.document.charge(size_of::<Field>())?;
        let is_required = self.content.outline.required.contains(name);
        let field = match self.content.format {
            Format::Json => Field { is_required, ..Field::UNDECLARED },
            _ => Field { is_required, ..self.form_field(name, sources)? },
        };
        if field.is_file {
            let file = file_schema(true);
            self.document.charge(file.to_string().len())?;
            let is_list = field.encoding.types == Types::ARRAY;
            let schema = if is_list { json!({"type": "array", "items": file}) } else { file };
            let description = sources.first().map(|source| self.document.text(source, "description"));
            inputs.add(name, object(schema), description.transpose()?.flatten(), is_required);
        } else {
            let joiner = if self.content.outline.has_alternatives { "anyOf" } else { "allOf" };
            inputs.add(name, self.translator.translate(sources, joiner)?, None, is_required);
        }
        Ok(field)
    }

    fn form_field(&self, name: &str, sources: &[&'a Node<'a>]) -> Result<Field, String> {
        let settings = match self.document.version {
            Version::Swagger2 => sources.first().copied(),
            _ => self.content.encodings.and_then(|encodings| encodings.get(name)),
        };
        let media_type = settings.map(|settings| self.document.text(settings, "contentType"));
        let media_type = media_type.transpose()?.flatten();
        let outline = Outline::of(self.document, sources)?;
        let mut encoding = read_encoding(self.document, "formData", settings, &outline)?;
        let format = media_type.and_then(|media_type| media::format(media_type, false, false));
        if encoding.style == Style::Field && format == Some(Format::Json) && outline.types != Types::STRING {
            encoding.style = Style::Json;
        }
        // In 3.1, a part's media type may be the only sign of a file.
        let is_binary = outline.is_binary
            || outline.types == Types::NONE && format == Some(Format::Binary)
            || Outline::of(self.document, &outline.items)?.is_binary;
        Ok(Field {
            encoding,
            is_required: false,
            is_file: is_binary && self.content.format == Format::Multipart,
            media_type: media_type.and_then(media::header),
        })
    }
}

/// The type to send when the document gives a range.
fn default_media_type(format: Format) -> HeaderValue {
    HeaderValue::from_static(match format {
        Format::Json => "application/json",
        Format::Form => "application/x-www-form-urlencoded",
        Format::Text => "text/plain; charset=utf-8",
        Format::Multipart | Format::Binary => "application/octet-stream",
    })
}

fn object(schema: Value) -> Schema {
    if let Value::Object(schema) = schema { schema } else { Schema::new() }
}
