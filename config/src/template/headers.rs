//! The headers of an upstream or a relay that differ from caller to caller.

use http::{HeaderMap, HeaderName, HeaderValue};
use portico_protocol::Caller;
use url::Url;

use super::{FillError, PersonalValues, SecretValues, Setting, Template, Variable};
use crate::debug::debug_only;

/// Every `${caller.jwt}` begins with this, which is `{"kid":"portico-caller-1` in base64.
pub const CALLER_JWT_PREFIX: &str = "eyJraWQiOiJwb3J0aWNvLWNhbGxlci0x";

/// The issuer of `${caller.jwt}` at a gateway that has no `public_url`.
const DEFAULT_ISSUER: &str = "portico";

/// Headers whose values hold `${caller.*}` variables.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct HeaderTemplates {
    headers: Vec<(HeaderName, Template)>,
    jwt: Option<JwtParties>,
}

/// Who a `${caller.jwt}` is from, and who it is for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct JwtParties {
    /// Its `iss`: the gateway's `public_url`.
    pub issuer: String,
    /// Its `aud`: the URL to which it is sent.
    pub audience: String,
    /// Its `upstream`, which tells apart two upstreams that have one URL.
    pub upstream: String,
}

debug_only!(HeaderTemplates {});

impl HeaderTemplates {
    /// The headers for requests to `upstream` at `url`, from a gateway at `public_url`.
    pub(crate) fn new(
        headers: Vec<(HeaderName, Template)>,
        upstream: &str,
        url: &Url,
        public_url: Option<&Url>,
    ) -> Self {
        let has_jwt = headers.iter().any(|(_, value)| value.variables().any(|it| *it == Variable::Jwt));
        let jwt = has_jwt.then(|| JwtParties {
            issuer: public_url.map_or(DEFAULT_ISSUER, |url| url.as_str().trim_end_matches('/')).to_owned(),
            audience: match (url.path(), url.query()) {
                ("/", None) => url.origin().ascii_serialization(),
                _ => url[..url::Position::AfterQuery].to_owned(),
            },
            upstream: upstream.to_owned(),
        });
        Self { headers, jwt }
    }

    /// Whether every caller's requests have the same headers.
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty()
    }

    /// The headers' names.
    pub fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.headers.iter().map(|(name, _)| name)
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = (&Template, Setting)> {
        self.headers.iter().map(|(_, value)| (value, Setting::Header))
    }

    /// The names of the caller's secrets that they hold.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flat_map(|(_, value)| value.variables()).filter_map(Variable::secret)
    }

    /// Whether one of them holds a caller's secret or JWT.
    pub(crate) fn hold_credential(&self) -> bool {
        self.jwt.is_some() || self.secrets().next().is_some()
    }

    /// What `${caller.jwt}` has to say, if a header holds it.
    pub fn jwt(&self) -> Option<&JwtParties> {
        self.jwt.as_ref()
    }

    /// The headers of one caller's request. The values are marked sensitive.
    pub fn fill(
        &self,
        caller: &Caller,
        secrets: &SecretValues,
        jwt: Option<&str>,
    ) -> Result<HeaderMap, FillError> {
        let values = PersonalValues { caller, secrets, jwt };
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let unfit =
                || FillError::Unfit { variable: name.to_string(), reason: "does not fit in a header" };
            let text = template.for_caller(values, Setting::Header)?.to_string();
            let mut value = HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| unfit())?;
            value.set_sensitive(true);
            headers.try_insert(name, value).map_err(|_| unfit())?;
        }
        Ok(headers)
    }
}
