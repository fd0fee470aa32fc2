//! One operation: its tool, and the request for a call of it.

use std::{collections::HashSet, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method,
    header::{ACCEPT, CONTENT_TYPE},
};
use indexmap::IndexMap;
use portico_protocol::{Json, Object};
use url::Url;

use crate::{
    error::ArgumentError,
    request::{Body, Layout, Location, Parameter, PathTemplate, RequestHead, Routes},
};

/// An HTTP request that lacks only the gateway's own headers.
#[derive(Clone, Debug)]
pub struct ApiRequest {
    /// The operation's method.
    pub method: Method,
    /// It has the base's origin, and begins with the base's path and query.
    pub url: Url,
    /// `Accept`, the parameters in headers and cookies, and `Content-Type` if there is a body.
    pub headers: HeaderMap,
    /// It is empty if there is no body.
    pub body: Bytes,
}

/// One method on one path.
#[derive(Debug)]
pub struct Operation {
    pub(crate) name: String,
    pub(crate) tool: Json,
    pub(crate) method: Method,
    pub(crate) path: PathTemplate,
    pub(crate) routes: Arc<Routes>,
    pub(crate) accept: HeaderValue,
    /// By the name of the argument.
    pub(crate) parameters: IndexMap<String, Parameter>,
    pub(crate) body: Option<Body>,
}

impl Operation {
    /// The tool's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tool, as an entry of `tools/list`.
    pub fn tool(&self) -> &Json {
        &self.tool
    }

    /// The request for a call with these arguments, which may be `null` if there are none.
    pub fn request(&self, base: &Url, arguments: &Json) -> Result<ApiRequest, ArgumentError> {
        let arguments = match arguments.object() {
            Some(arguments) => arguments,
            None if *arguments == Json::NULL => Object::new(),
            None => return Err(ArgumentError::NotAnObject),
        };
        let mut parameter_values = vec![None; self.parameters.len()];
        let mut body_values = Object::new();
        let mut seen = HashSet::new();
        for (name, value) in arguments.iter() {
            if !seen.insert(name) {
                return Err(ArgumentError::invalid(name, "is given twice"));
            }
            match self.parameters.get_index_of(name) {
                // Models often write `null` for what they mean to leave out.
                Some(position) => {
                    parameter_values[position] = Some(value).filter(|value| **value != Json::NULL)
                }
                None if self.is_body_argument(name) => body_values.push(name, value.clone()),
                None => return Err(ArgumentError::Unknown(name.into())),
            }
        }

        let mut head = RequestHead::new(base, &self.path);
        for ((name, parameter), value) in self.parameters.iter().zip(parameter_values) {
            match value {
                // The schema makes the caller give a value, but the one in the base URL stands.
                _ if parameter.is_required && head.is_fixed(parameter) => {}
                Some(value) => {
                    head.add(parameter, value).map_err(|reason| ArgumentError::invalid(name, reason))?
                }
                None if parameter.is_required => return Err(ArgumentError::Missing(name.clone())),
                None => {}
            }
        }
        let (url, mut headers) = head.finish(&self.routes, |variable| self.path_argument(variable))?;
        headers.insert(ACCEPT, self.accept.clone());

        let written = self.body.as_ref().map(|body| body.write(&body_values)).transpose()?;
        let (media_type, body) = written.flatten().unzip();
        headers.extend(media_type.map(|media_type| (CONTENT_TYPE, media_type)));
        Ok(ApiRequest { method: self.method.clone(), url, headers, body: body.unwrap_or_default() })
    }

    fn is_body_argument(&self, name: &str) -> bool {
        self.body.as_ref().is_some_and(|body| match body.layout {
            Layout::Fields => body.fields.contains_key(name),
            Layout::Whole => name == Body::ARGUMENT,
        })
    }

    fn path_argument(&self, variable: usize) -> &str {
        let found =
            self.parameters.iter().find(|(_, parameter)| parameter.location == Location::Path(variable));
        found.map_or("", |(name, _)| name)
    }
}
