//! An authorization request, from its checks to its answer.

use std::time::{Duration, SystemTime};

use portico_config::{Area, Paths};
use serde::{Deserialize, Serialize};
use url::{Url, form_urlencoded};

use super::{
    AuthServer, documents,
    error::{OAuthError, OAuthResult},
    parameters::Parameters,
    redirect,
};
use crate::signer::seconds;

const REQUEST_LIFETIME: Duration = Duration::from_secs(15 * 60);
const MAX_STATE_LENGTH: usize = 2048;

/// The client that gets the answer, at one of its own redirect URIs.
#[derive(Clone, Serialize, Deserialize)]
pub struct Recipient {
    pub client_id: String,
    pub client_name: String,
    pub redirect_uri: String,
    state: Option<String>,
}

impl Recipient {
    pub async fn of(server: &AuthServer, query: &Parameters) -> OAuthResult<Self> {
        let id = query.required("client_id")?;
        let client = if documents::is_url(id) {
            server.documents.client(id, server.clients.is_known(id).await?).await
        } else {
            server.clients.get(id).await
        }?;
        let redirect_uri = match (query.get("redirect_uri"), &client.redirect_uris[..]) {
            (None, [only]) => only,
            _ => query.required("redirect_uri")?,
        };
        if !client.redirect_uris.iter().any(|registered| redirect::matches(registered, redirect_uri)) {
            let why = "The redirect URI is not one that the client has registered";
            return Err(OAuthError::invalid_request(why));
        }
        if query.get("state").is_some_and(|state| state.len() > MAX_STATE_LENGTH) {
            let why = format_args!("The state is longer than {MAX_STATE_LENGTH} bytes");
            return Err(OAuthError::invalid_request(why));
        }
        Ok(Self {
            client_id: id.to_owned(),
            client_name: client.name,
            redirect_uri: redirect_uri.to_owned(),
            state: query.get("state").map(str::to_owned),
        })
    }

    /// The redirect URI with a code or an error on it, and with who is answering (RFC 9207).
    pub fn answer(&self, server: &AuthServer, outcome: Result<&str, &OAuthError>) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        match outcome {
            Ok(code) => query.append_pair("code", code),
            Err(error) => {
                query.extend_pairs([("error", error.code), ("error_description", &error.ascii_description())])
            }
        };
        query.extend_pairs(self.state.iter().map(|state| ("state", state)));
        query.append_pair("iss", &server.oauth.issuer);
        let separator = if self.redirect_uri.contains('?') { '&' } else { '?' };
        format!("{}{separator}{}", self.redirect_uri, query.finish())
    }
}

/// A request that has passed every check, and waits for a person.
#[derive(Clone, Serialize, Deserialize)]
pub struct AuthRequest {
    pub recipient: Recipient,
    pub challenge: String,
    pub resource: String,
    expires: u64,
}

/// How far a request has come.
#[derive(Clone, Copy)]
pub enum AuthStage {
    /// The person is on the consent page.
    Asking,
    /// The person has consented, and gone to the provider.
    AtProvider,
}

impl AuthStage {
    fn context(self, browser: &str) -> [&str; 2] {
        match self {
            Self::Asking => ["authorization request", browser],
            Self::AtProvider => ["consented request", browser],
        }
    }
}

impl AuthRequest {
    pub fn new(server: &AuthServer, recipient: Recipient, query: &Parameters) -> OAuthResult<Self> {
        if query.required("response_type")? != "code" {
            return Err(OAuthError::new("unsupported_response_type", "The response_type must be code"));
        }
        let is_digest = |text: &str| {
            text.len() == 43 && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let is_s256 = query.get("code_challenge_method") == Some("S256");
        let Some(challenge) = query.get("code_challenge").filter(|text| is_s256 && is_digest(text)) else {
            return Err(OAuthError::invalid_request("PKCE is required, with the code_challenge_method S256"));
        };
        Ok(Self {
            recipient,
            challenge: challenge.to_owned(),
            resource: resource(server, query)?.unwrap_or_else(|| server.oauth.resource_of(None)),
            expires: seconds(SystemTime::now() + REQUEST_LIFETIME),
        })
    }

    /// The request as a token for this browser to bring back.
    pub fn sign(&self, server: &AuthServer, stage: AuthStage, browser: &str) -> String {
        server.gateway.signer.sign(&stage.context(browser), self)
    }

    /// The request in a token from [`sign`](Self::sign), if that is for this browser and stage and has not expired.
    pub fn verify(
        server: &AuthServer,
        stage: AuthStage,
        browser: Option<&str>,
        signed: Option<&str>,
    ) -> OAuthResult<Self> {
        let verify =
            |(browser, signed)| server.gateway.signer.verify::<Self>(&stage.context(browser), signed);
        let request = browser.zip(signed).and_then(verify);
        let foreign = "This sign-in was not begun in this browser, or the browser does not keep cookies";
        let request = request.ok_or_else(|| OAuthError::access_denied(foreign))?;
        if request.expires < seconds(SystemTime::now()) {
            return Err(OAuthError::invalid_request("This sign-in has expired"));
        }
        Ok(request)
    }

    /// The one upstream that the request is for, unless it is for all.
    pub fn upstream(&self, server: &AuthServer) -> Option<&str> {
        self.resource.strip_prefix(server.oauth.resource.as_str())?.strip_prefix('/')
    }
}

/// The `resource` parameter (RFC 8707) as an audience. Any upstream's name passes, so strangers learn of none.
pub fn resource(server: &AuthServer, parameters: &Parameters) -> OAuthResult<Option<String>> {
    let audience = |asked: &str| {
        let asked = Url::parse(asked).ok()?;
        match asked.as_str().strip_prefix(&server.oauth.issuer)?.trim_end_matches('/') {
            "" | "/mcp" => Some(server.oauth.resource_of(None)),
            path => match Paths::default().area(path) {
                Area::Endpoint(upstream) => Some(server.oauth.resource_of(Some(upstream))),
                _ => None,
            },
        }
    };
    let invalid = |why: &str| OAuthError::new("invalid_target", why);
    let unknown = || {
        invalid(&format!("The resource must be {}, or one upstream's URL below it", server.oauth.resource))
    };
    let audiences = parameters.resources.iter().map(|asked| audience(asked).ok_or_else(unknown));
    let mut audiences = audiences.collect::<Result<Vec<_>, _>>()?;
    // Codex sends the same one twice.
    audiences.dedup();
    if audiences.len() > 1 {
        return Err(invalid("A token is for one resource, and the request names several"));
    }
    Ok(audiences.pop())
}
