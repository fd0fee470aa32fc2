//! Request bodies.

use std::collections::HashSet;

use bytes::Bytes;
use http::HeaderValue;
use indexmap::IndexMap;
use portico_protocol::{Json, Object};

use super::{
    field::Field,
    file::File,
    multipart::Multipart,
    value::{self, MAX_ITEMS, check_type, escape_for_url, loose_name},
};
use crate::{error::ArgumentError, types::Types};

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
        let any_field = Field::UNDECLARED;
        for (name, value) in given() {
            let undeclared = || (self.is_open && !self.is_taken(name)).then_some(&any_field);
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
            if multipart.as_ref().map_or(form.len(), Multipart::parts) > MAX_ITEMS {
                let reason = "makes the form longer than 10,000 fields";
                return Err(ArgumentError::invalid(&self.argument_name(name), reason));
            }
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
