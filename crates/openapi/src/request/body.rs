//! Request bodies.

use std::collections::HashSet;

use bytes::Bytes;
use http::HeaderValue;
use indexmap::IndexMap;
use portico_protocol::{Json, Object, random_id};

use super::{
    file::File,
    style::{Encoding, Style},
    value::{self, check_type, escape_for_url, loose_name, unescaped},
};
use crate::{
    error::{ArgumentError, quoted},
    types::Types,
};

/// The kinds of body, from the one that is chosen first when an operation takes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Json,
    Form,
    Multipart,
    Text,
    Binary,
}

/// Where the body is among a tool's arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Each of its fields is an argument.
    Fields,
    /// It is the argument `body`.
    Whole,
}

/// A property of a body that is an object.
#[derive(Debug)]
pub struct Field {
    pub encoding: Encoding,
    pub is_required: bool,
    pub is_file: bool,
    /// The type of its part in a multipart body, if the document gives one.
    pub media_type: Option<HeaderValue>,
}

static UNDECLARED_FIELD: Field =
    Field { encoding: Encoding::ANY_FIELD, is_required: false, is_file: false, media_type: None };

#[derive(Debug)]
pub struct Body {
    pub format: Format,
    pub layout: Layout,
    pub media_type: HeaderValue,
    pub is_required: bool,
    pub fields: IndexMap<String, Field>,
    /// Whether a form may have fields that the document does not name.
    pub is_open: bool,
    /// The [loose names](loose_name) of a form's fields.
    pub taken_names: HashSet<String>,
}

impl Body {
    pub const ARGUMENT: &str = "body";

    /// Writes the body and its type from the arguments that belong to it, unless there is none to send.
    pub fn write(&self, arguments: &Object) -> Result<Option<(HeaderValue, Bytes)>, ArgumentError> {
        if self.layout == Layout::Fields {
            return (self.is_required || !arguments.is_empty())
                .then(|| self.write_fields(arguments))
                .transpose();
        }
        let is_sent =
            |value: &&Json| **value != Json::NULL || self.is_required && self.format == Format::Json;
        let Some(value) = arguments.get(Self::ARGUMENT).filter(is_sent) else {
            return if self.is_required {
                Err(ArgumentError::Missing(Self::ARGUMENT.into()))
            } else {
                Ok(None)
            };
        };
        let invalid = |reason| ArgumentError::invalid(Self::ARGUMENT, reason);
        Ok(Some(match self.format {
            Format::Json => (self.media_type.clone(), value.clone().into()),
            Format::Form | Format::Multipart => {
                self.write_fields(&value::members(value).map_err(invalid)?)?
            }
            Format::Text => {
                let text = check_type(value, Types::STRING).and_then(|()| value::text(value));
                (self.media_type.clone(), text.map_err(invalid)?.into_owned().into())
            }
            Format::Binary => {
                let file = File::read(value, false).map_err(invalid)?;
                (file.media_type.unwrap_or_else(|| self.media_type.clone()), file.content)
            }
        }))
    }

    fn write_fields(&self, values: &Object) -> Result<(HeaderValue, Bytes), ArgumentError> {
        // Only JSON can say `null`, so elsewhere it stands for a field that is left out.
        let given =
            || values.iter().filter(|(_, value)| self.format == Format::Json || **value != Json::NULL);
        let names: HashSet<_> = given().map(|(name, _)| name).collect();
        if let Some((name, _)) =
            self.fields.iter().find(|(name, field)| field.is_required && !names.contains(&***name))
        {
            return Err(ArgumentError::Missing(self.argument_name(name)));
        }
        if self.format == Format::Json {
            return Ok((self.media_type.clone(), values.to_json().into()));
        }
        let mut multipart = (self.format == Format::Multipart).then(Multipart::new);
        let mut form = Vec::new();
        for (name, value) in given() {
            let undeclared = || (self.is_open && !self.is_taken(name)).then_some(&UNDECLARED_FIELD);
            let field = self.fields.get(name).or_else(undeclared);
            let field = field.ok_or_else(|| ArgumentError::Unknown(self.argument_name(name)))?;
            let is_taken = |member: &str| member != name && self.is_taken(member);
            let written = match &mut multipart {
                Some(multipart) => multipart.add_field(name, field, value, &is_taken),
                None => field.encoding.pairs(name, value, escape_for_url, &is_taken).map(|pairs| {
                    form.extend(pairs.iter().map(|(name, text)| format!("{}={text}", escape_for_url(name))));
                }),
            };
            written.map_err(|reason| ArgumentError::invalid(&self.argument_name(name), reason))?;
        }
        Ok(multipart.map_or_else(|| (self.media_type.clone(), form.join("&").into()), Multipart::finish))
    }

    fn is_taken(&self, name: &str) -> bool {
        self.taken_names.contains(&loose_name(name))
    }

    fn argument_name(&self, field: &str) -> String {
        match self.layout {
            Layout::Fields => field.into(),
            Layout::Whole => format!("{}.{field}", Self::ARGUMENT),
        }
    }
}

/// A `multipart/form-data` body. No value can end its part, because the boundary cannot be guessed.
struct Multipart {
    boundary: String,
    bytes: Vec<u8>,
}

impl Multipart {
    fn new() -> Self {
        Self { boundary: random_id(), bytes: Vec::new() }
    }

    fn add_field(
        &mut self,
        name: &str,
        field: &Field,
        value: &Json,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> Result<(), String> {
        static JSON: HeaderValue = HeaderValue::from_static("application/json");
        static BINARY: HeaderValue = HeaderValue::from_static("application/octet-stream");

        let is_list = Types::of(value) == Types::ARRAY && field.encoding.types.overlaps(Types::ARRAY);
        let values = if is_list { value::items(value)? } else { vec![value.clone()] };
        if field.is_file {
            for value in values {
                let file = File::read(&value, true)?;
                let media_type = file.media_type.as_ref().or(field.media_type.as_ref()).unwrap_or(&BINARY);
                self.add_part(
                    name,
                    Some(file.name.as_deref().unwrap_or("file")),
                    Some(media_type),
                    &file.content,
                )?;
            }
            return Ok(());
        }
        let is_json = field.encoding.style == Style::Field && values.iter().all(Json::is_object);
        let media_type = field.media_type.as_ref().or(is_json.then_some(&JSON));
        let pairs = field.encoding.pairs(name, value, unescaped, is_taken)?;
        pairs.iter().try_for_each(|(name, text)| self.add_part(name, None, media_type, text.as_bytes()))
    }

    fn add_part(
        &mut self,
        name: &str,
        file_name: Option<&str>,
        media_type: Option<&HeaderValue>,
        content: &[u8],
    ) -> Result<(), String> {
        // Servers disagree on how these are escaped in a name.
        if name.contains(|one: char| one.is_control() || one == '"' || one == '\\') {
            return Err(format!("cannot be sent as a part named {}", quoted(name)));
        }
        let mut head = format!("--{}\r\nContent-Disposition: form-data; name=\"{name}\"", self.boundary);
        head.extend(file_name.map(|file_name| format!("; filename=\"{file_name}\"")));
        self.bytes.extend(head.bytes());
        if let Some(media_type) = media_type {
            self.bytes.extend([b"\r\nContent-Type: ", media_type.as_bytes()].concat());
        }
        for piece in [b"\r\n\r\n", content, b"\r\n"] {
            self.bytes.extend_from_slice(piece);
        }
        Ok(())
    }

    fn finish(mut self) -> (HeaderValue, Bytes) {
        self.bytes.extend(format!("--{}--\r\n", self.boundary).bytes());
        let media_type = HeaderValue::try_from(format!("multipart/form-data; boundary={}", self.boundary));
        (media_type.expect("the boundary is plain text"), self.bytes.into())
    }
}
