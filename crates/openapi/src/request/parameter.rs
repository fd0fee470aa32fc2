//! Parameters, and the URL and headers that they fill.

use std::collections::HashSet;

use http::{HeaderMap, HeaderName, HeaderValue, header::COOKIE};
use portico_protocol::Json;
use url::{Url, form_urlencoded};

use super::{
    path::{PathTemplate, Routes},
    style::Encoding,
    value::{escape_for_cookie, escape_for_url, loose_name, unescaped},
};
use crate::error::ArgumentError;

/// An `http::Uri` holds a little more than this.
const MAX_URL_BYTES: usize = 65_000;

#[derive(Debug, PartialEq, Eq)]
pub enum Location {
    /// The position among the path's variables.
    Path(usize),
    Query,
    Header(HeaderName),
    Cookie,
}

#[derive(Debug)]
pub struct Parameter {
    /// Its name in the request, which the argument's name may differ from.
    pub name: String,
    pub location: Location,
    pub encoding: Encoding,
    pub is_required: bool,
    /// The [loose names](loose_name) that belong to other parameters or to credentials, if it may be an object.
    pub taken_names: HashSet<String>,
}

/// A request's URL and headers while they are put together.
pub struct RequestHead<'a> {
    base: &'a Url,
    path: &'a PathTemplate,
    path_values: Vec<String>,
    /// It begins with the queries of the base URL and of the path, which no argument may override.
    query: String,
    fixed_names: Vec<String>,
    cookies: Vec<String>,
    headers: HeaderMap,
}

impl<'a> RequestHead<'a> {
    pub fn new(base: &'a Url, path: &'a PathTemplate) -> Self {
        let mut query = base.query().unwrap_or_default().to_owned();
        if !query.is_empty() && !path.query.is_empty() {
            query.push('&');
        }
        query += &path.query;
        Self {
            base,
            path,
            path_values: vec![String::new(); path.variables.len()],
            fixed_names: form_urlencoded::parse(query.as_bytes()).map(|(name, _)| name.into()).collect(),
            query,
            cookies: Vec::new(),
            headers: HeaderMap::new(),
        }
    }

    /// Whether the parameter has its value from the base URL or the path.
    pub fn is_fixed(&self, parameter: &Parameter) -> bool {
        parameter.location == Location::Query && self.has_fixed(&parameter.name)
    }

    fn has_fixed(&self, name: &str) -> bool {
        // `page[size]` and `page[number]` are two parameters, but either would replace `page`.
        self.fixed_names.iter().any(|fixed| match fixed.contains('[') && name.contains('[') {
            true => fixed.eq_ignore_ascii_case(name),
            false => loose_name(fixed) == loose_name(name),
        })
    }

    pub fn add(&mut self, parameter: &Parameter, value: &Json) -> Result<(), String> {
        let Parameter { name, encoding, .. } = parameter;
        let is_taken = |member: &str| parameter.taken_names.contains(&loose_name(member));
        match &parameter.location {
            Location::Path(position) => {
                self.path_values[*position] = encoding.text(name, value, escape_for_url)?
            }
            Location::Query => {
                for (name, text) in encoding.pairs(name, value, escape_for_url, &is_taken)? {
                    if self.has_fixed(&name) {
                        return Err("would replace a parameter that the gateway sets".into());
                    }
                    let separator = if self.query.is_empty() { "" } else { "&" };
                    self.query.extend([separator, &escape_for_url(&name), "=", &text]);
                }
            }
            Location::Header(header) => {
                let text = encoding.text(name, value, unescaped)?;
                // A server would trim the spaces, and so read a value that no rule has seen.
                let value = HeaderValue::from_bytes(text.as_bytes()).ok().filter(|_| text.trim() == text);
                let value = value.ok_or("cannot have control characters, or spaces at either end")?;
                self.headers.insert(header, value);
            }
            Location::Cookie => {
                let pairs = encoding.pairs(name, value, escape_for_cookie, &is_taken)?;
                self.cookies
                    .extend(pairs.iter().map(|(name, text)| format!("{}={text}", escape_for_url(name))));
            }
        }
        Ok(())
    }

    /// `argument_of` names the argument of one of the path's variables.
    pub fn finish<'n>(
        mut self,
        routes: &Routes,
        argument_of: impl Fn(usize) -> &'n str,
    ) -> Result<(Url, HeaderMap), ArgumentError> {
        if self.query.len() + self.path_values.iter().map(String::len).sum::<usize>() > MAX_URL_BYTES {
            return Err(ArgumentError::UrlTooLong);
        }
        let path = self.path.fill(&self.path_values, routes);
        let path =
            path.map_err(|(variable, reason)| ArgumentError::invalid(argument_of(variable), reason))?;
        let mut url = self.base.clone();
        url.set_fragment(None);
        url.set_query(None);
        url.set_path(&[self.base.path().trim_end_matches('/'), &path].concat());
        url.set_query(Some(&*self.query).filter(|query| !query.is_empty()));
        if url.as_str().len() > MAX_URL_BYTES {
            return Err(ArgumentError::UrlTooLong);
        }
        if !self.cookies.is_empty() {
            let cookies = HeaderValue::try_from(self.cookies.join("; "));
            self.headers.insert(COOKIE, cookies.expect("cookies are escaped"));
        }
        Ok((url, self.headers))
    }
}
