//! The parameters of a query or a form.

use std::collections::HashMap;

use axum::extract::{FromRequest, Request};
use http::{Method, header};
use portico_protocol::{headers::is_media_type, printable};
use url::form_urlencoded;

use super::error::{OAuthError, OAuthResult};
use crate::body::read_body;

const FORM: &str = "application/x-www-form-urlencoded";
const MAX_BODY: usize = 32 << 10;

/// Parameters as RFC 6749 reads them: an empty one is absent, and none may come twice but `resource` (RFC 8707).
#[derive(Default)]
pub struct Parameters {
    single: HashMap<String, String>,
    pub resources: Vec<String>,
}

impl Parameters {
    fn parse(encoded: &[u8]) -> OAuthResult<Self> {
        let mut single = HashMap::new();
        let mut resources = Vec::new();
        for (name, value) in form_urlencoded::parse(encoded).filter(|(_, value)| !value.is_empty()) {
            if name == "resource" {
                resources.push(value.into_owned());
            } else if single.insert(name.to_string(), value.into_owned()).is_some() {
                let name = printable(&name, 40);
                return Err(OAuthError::invalid_request(format_args!("The parameter {name} is repeated")));
            }
        }
        Ok(Self { single, resources })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.single.get(name).map(String::as_str)
    }

    pub fn required(&self, name: &str) -> OAuthResult<&str> {
        self.get(name)
            .ok_or_else(|| OAuthError::invalid_request(format_args!("The parameter {name} is missing")))
    }
}

/// The parameters of a POST are read from its body alone, which keeps secrets out of URLs.
impl<S: Sync> FromRequest<S> for Parameters {
    type Rejection = OAuthError;

    async fn from_request(request: Request, _: &S) -> OAuthResult<Self> {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Self::parse(head.uri.query().unwrap_or_default().as_bytes());
        }
        let body = read_body(&head.headers, body, MAX_BODY).await?;
        if !is_media_type(head.headers.get(header::CONTENT_TYPE), FORM) {
            return Err(OAuthError::invalid_request(format_args!("Content-Type must be {FORM}")));
        }
        Self::parse(&body)
    }
}
