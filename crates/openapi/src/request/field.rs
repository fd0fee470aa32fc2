//! The fields of a body.

use http::HeaderValue;

use super::style::Encoding;

/// A property of a body that is an object.
#[derive(Debug)]
pub struct Field {
    pub encoding: Encoding,
    pub is_required: bool,
    pub is_file: bool,
    /// The type of its part in a multipart body, if the document gives one.
    pub media_type: Option<HeaderValue>,
}

impl Field {
    /// A field of which the document says nothing.
    pub const UNDECLARED: Self =
        Self { encoding: Encoding::ANY_FIELD, is_required: false, is_file: false, media_type: None };
}
