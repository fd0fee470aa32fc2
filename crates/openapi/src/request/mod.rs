//! Writing values into the parts of a request. An error that is a `String` is a phrase whose subject is the
//! argument.

mod body;
mod field;
mod file;
mod multipart;
mod parameter;
mod path;
mod style;
mod value;

pub use self::{
    body::{Body, Format, Layout},
    field::Field,
    file::file_schema,
    parameter::{Location, Parameter, RequestHead},
    path::{PathTemplate, Routes},
    style::{Encoding, Style},
    value::loose_name,
};
