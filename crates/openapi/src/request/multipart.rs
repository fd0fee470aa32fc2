//! A `multipart/form-data` body.

use bytes::Bytes;
use http::HeaderValue;
use portico_protocol::{Json, random_id};

use super::{
    field::Field,
    file::File,
    style::Style,
    value::{self, unescaped},
};
use crate::{error::quoted, types::Types};

/// No value can end its part, because the boundary cannot be guessed.
pub struct Multipart {
    boundary: String,
    bytes: Vec<u8>,
    parts: usize,
}

impl Multipart {
    pub fn new() -> Self {
        Self { boundary: random_id(), bytes: Vec::new(), parts: 0 }
    }

    pub fn add_field(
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
        self.parts += 1;
        if let Some(media_type) = media_type {
            self.bytes.extend([b"\r\nContent-Type: ", media_type.as_bytes()].concat());
        }
        for piece in [b"\r\n\r\n", content, b"\r\n"] {
            self.bytes.extend_from_slice(piece);
        }
        Ok(())
    }

    pub fn parts(&self) -> usize {
        self.parts
    }

    pub fn finish(mut self) -> (HeaderValue, Bytes) {
        self.bytes.extend(format!("--{}--\r\n", self.boundary).bytes());
        let media_type = HeaderValue::try_from(format!("multipart/form-data; boundary={}", self.boundary));
        (media_type.expect("the boundary is plain text"), self.bytes.into())
    }
}
