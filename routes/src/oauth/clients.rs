//! The programs that ask for tokens.

use std::time::{Duration, SystemTime};

use http::HeaderMap;
use percent_encoding::percent_decode;
use portico_oauth::hashed;
use portico_protocol::{printable, random_id};
use portico_store::{Change, Store, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    documents,
    error::{OAuthError, OAuthResult},
    grants,
    parameters::Parameters,
    redirect::Destination,
};

pub const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];
const MAX_URI_BYTES: usize = 2048;
const MAX_URIS: usize = 10;
const MAX_NAME_LENGTH: usize = 80;
/// How long a registration lasts if nobody signs in with it.
const UNUSED_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A registration outlasts its grants, so that a client whose grant has expired is told only to sign in again.
const USED_LIFETIME: Duration = grants::IDLE_LIFETIME.saturating_mul(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Client {
    /// What the client calls itself, made safe to show. It may be empty, or a lie.
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub secret_hash: Option<String>,
}

impl Client {
    /// Reads the members of RFC 7591 that matter here.
    pub fn from_metadata(metadata: &Value) -> OAuthResult<Self> {
        let invalid_uri = |why| OAuthError::new("invalid_redirect_uri", why);
        let uris = Vec::<String>::deserialize(&metadata["redirect_uris"]).unwrap_or_default();
        if !(1..=MAX_URIS).contains(&uris.len()) || uris.concat().len() > MAX_URI_BYTES {
            let why = format!(
                "redirect_uris must list 1 to {MAX_URIS} URIs, of {MAX_URI_BYTES} bytes at most in all"
            );
            return Err(invalid_uri(why));
        }
        if let Some(rule) = uris.iter().find_map(|uri| Destination::of(uri).err()) {
            return Err(invalid_uri(format!("A redirect URI must {rule}")));
        }
        for (member, needed) in [("grant_types", "authorization_code"), ("response_types", "code")] {
            if metadata[member].as_array().is_some_and(|listed| !listed.contains(&needed.into())) {
                let why = format_args!("{member} must include {needed}");
                return Err(OAuthError::new("invalid_client_metadata", why));
            }
        }
        let name = printable(metadata["client_name"].as_str().unwrap_or_default().trim(), MAX_NAME_LENGTH);
        Ok(Self { name: name.to_string(), redirect_uris: uris, secret_hash: None })
    }
}

/// The clients that have registered.
pub struct Clients(Table<Client>);

impl Clients {
    pub fn new(store: &Store) -> Self {
        Self(store.table("clients"))
    }

    /// Stores a client, and returns its new id.
    pub async fn add(&self, client: &Client) -> OAuthResult<String> {
        let id = random_id();
        self.0.put(&id, client, Some(SystemTime::now() + UNUSED_LIFETIME)).await?;
        Ok(id)
    }

    pub async fn get(&self, id: &str) -> OAuthResult<Client> {
        let why = "The client is not registered here, or its registration has expired; remove the connection and add it again";
        self.0.get(id).await?.ok_or_else(|| OAuthError::new("invalid_client", why))
    }

    pub async fn is_known(&self, id: &str) -> OAuthResult<bool> {
        Ok(self.0.get(id).await?.is_some())
    }

    /// Puts off a client's expiry. One with a metadata document instead of a registration gets an empty record.
    pub async fn mark_used(&self, id: &str) -> OAuthResult<()> {
        let renew = |found: Option<_>| match found.or_else(|| documents::is_url(id).then(Client::default)) {
            Some(client) => (Change::Put(client, Some(SystemTime::now() + USED_LIFETIME)), ()),
            None => (Change::Keep, ()),
        };
        Ok(self.0.update(id, renew).await?)
    }

    /// The id of the client that a request is from. One with a secret may send it in either way.
    pub async fn authenticate(&self, headers: &HeaderMap, form: &Parameters) -> OAuthResult<String> {
        let refused = |why| OAuthError::new("invalid_client", why);
        let basic = basic_credentials(headers);
        let (id, secret) = match (&basic, form.get("client_id")) {
            (Some((id, _)), Some(named)) if named != id => {
                return Err(refused("The header and the body name different clients"));
            }
            (Some((id, secret)), _) => (id.as_str(), Some(secret.as_str())),
            (None, Some(id)) => (id, form.get("client_secret")),
            (None, None) => return Err(refused("The request names no client")),
        };
        // A client that has only a document has no secret. Digests of random secrets need no constant time.
        if !documents::is_url(id)
            && self.get(id).await?.secret_hash.is_some_and(|known| Some(known) != secret.map(hashed))
        {
            return Err(refused("The client's secret is wrong or missing"));
        }
        Ok(id.to_owned())
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let pair = portico_oauth::decode_basic(headers)?;
    // No secret that the gateway gives out has a colon, while an id that is a URL does.
    let mut parts =
        pair.rsplitn(2, |byte| *byte == b':').map(|it| percent_decode(it).decode_utf8_lossy().into());
    let secret = parts.next()?;
    Some((parts.next()?, secret))
}
