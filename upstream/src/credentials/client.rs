//! Who the gateway is at an issuer.

use http::{Method, StatusCode, header};
use portico_oauth::{Metadata, is_local, read_answer};
use portico_protocol::headers::JSON;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::{
    discovery::{Discovery, ProtectedResource},
    error::{SignInError, describe_error},
    session::Scopes,
};

/// The most that is read of an issuer's answer.
pub const MAX_RESPONSE: usize = 64 << 10;
const METHODS: &str = "token_endpoint_auth_methods_supported";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const NO_REGISTRATION: &str = "the issuer does not let clients register themselves; register one there, and set the \
                               upstream's `oauth.client_id`";

/// A client with the one issuer that it belongs to. Later metadata changes none of it, so a refresh token
/// goes back only to where it came from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    pub issuer: String,
    pub token_endpoint: Url,
    pub revocation_endpoint: Option<Url>,
    /// The `resource` parameter. If it is empty, none is sent.
    pub resource: String,
    /// What a refresh asks for. Where no `resource` is sent, only scopes tell Entra ID what a token is for.
    #[serde(default)]
    pub refresh_scopes: Scopes,
    pub id: String,
    /// The secret that registration gave. A secret from the config is never stored.
    pub secret: Option<String>,
    /// Whether a secret goes in the body rather than in a header.
    pub posts_secret: bool,
}

impl Client {
    /// The client that the config names, or else one that a metadata document describes, or else a new one.
    /// `redirect_uri` is `None` where no person takes part. Each such sign-in registers anew: issuers forget clients,
    /// and say so only to the browser.
    pub async fn obtain(
        resource: &ProtectedResource,
        found: &Discovery,
        redirect_uri: Option<&Url>,
        scopes: &Scopes,
    ) -> Result<Self, SignInError> {
        let client = Self::unregistered(resource, found, scopes)?;
        match redirect_uri {
            _ if !client.id.is_empty() => Ok(client),
            Some(redirect_uri) => client.register(resource, found, redirect_uri, scopes).await,
            None => Err(NO_REGISTRATION.into()),
        }
    }

    /// The client as far as the config and the metadata describe it. Its id is empty if it has to be registered.
    pub fn unregistered(
        resource: &ProtectedResource,
        found: &Discovery,
        scopes: &Scopes,
    ) -> Result<Self, SignInError> {
        let settings = &resource.settings;
        let metadata = &found.metadata;
        // Issuers disagree on whether Basic credentials are form-encoded, while a body can be read in one way only.
        let is_plain =
            |text: &String| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>() == *text;
        let needs_escapes = !settings.client_id.iter().chain(&settings.client_secret).all(is_plain);
        let client = Self {
            issuer: found.issuer.clone(),
            token_endpoint: resource.required_endpoint(metadata, "token_endpoint")?,
            revocation_endpoint: resource.endpoint(metadata, "revocation_endpoint").unwrap_or_default(),
            resource: found.resource.clone(),
            refresh_scopes: if found.resource.is_empty() { scopes.clone() } else { Scopes::default() },
            id: String::new(),
            secret: None,
            posts_secret: metadata.lists(METHODS, POST) && (!metadata.lists(METHODS, BASIC) || needs_escapes),
        };
        let document = settings.client_metadata_url.clone();
        let document = document.filter(|_| metadata.flag("client_id_metadata_document_supported"));
        Ok(Self { id: settings.client_id.clone().or(document).unwrap_or_default(), ..client })
    }

    pub async fn register(
        self,
        resource: &ProtectedResource,
        found: &Discovery,
        redirect_uri: &Url,
        scopes: &Scopes,
    ) -> Result<Self, SignInError> {
        let endpoint =
            &resource.endpoint(&found.metadata, "registration_endpoint")?.ok_or(NO_REGISTRATION)?;
        let mut request = registration_request(&found.metadata, redirect_uri, scopes);
        let (mut status, mut answer) = post(endpoint, &request).await?;
        // Some issuers allow a client only the scopes that it registers, and others refuse a resource's there.
        if status == StatusCode::BAD_REQUEST
            && request.as_object_mut().and_then(|members| members.remove("scope")).is_some()
        {
            (status, answer) = post(endpoint, &request).await?;
        }
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty());
        let Some(id) = text("client_id").filter(|_| status.is_success()) else {
            let said = describe_error(status, &answer);
            let advice = "register a client there, and set the upstream's `oauth.client_id`";
            return Err(format!("the issuer would not register the gateway ({said}); {advice}").into());
        };
        let method = text("token_endpoint_auth_method");
        let secret = text("client_secret").filter(|_| method != Some("none")).map(str::to_owned);
        let posts_secret = method.map_or(self.posts_secret, |method| method == POST);
        Ok(Self { id: id.to_owned(), secret, posts_secret, ..self })
    }
}

async fn post(endpoint: &Url, body: &Value) -> Result<(StatusCode, Value), SignInError> {
    let sent = portico_oauth::send(Method::POST, endpoint, |post| {
        post.header(header::CONTENT_TYPE, JSON).header(header::ACCEPT, JSON).body(body.to_string())
    });
    Ok(read_answer(sent.await?, MAX_RESPONSE).await?)
}

/// An RFC 7591 request that asks for nothing which the issuer says it lacks.
fn registration_request(metadata: &Metadata, redirect_uri: &Url, scopes: &Scopes) -> Value {
    let refreshes =
        metadata.list("grant_types_supported").is_none_or(|grants| grants.contains(&"refresh_token"));
    let grants = &["authorization_code", "refresh_token"][..=usize::from(refreshes)];
    let method = ["none", BASIC, POST].into_iter().find(|method| metadata.lists(METHODS, method));
    // An issuer refuses https on loopback to a native client, and plain http to any other.
    let is_native = is_local(redirect_uri) && redirect_uri.scheme() == "http";
    let mut request = json!({
        "client_name": "Portico",
        "application_type": if is_native { "native" } else { "web" },
        "redirect_uris": [redirect_uri],
        "response_types": ["code"],
        "grant_types": grants,
        "token_endpoint_auth_method": method.unwrap_or(BASIC),
    });
    if !scopes.is_empty() {
        request["scope"] = scopes.joined().into();
    }
    request
}
