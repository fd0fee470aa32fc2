//! The programs that ask for tokens.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, header};
use percent_encoding::percent_decode;
use portico_protocol::{printable, random_id};
use portico_store::{Change, Store, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{documents, fault::Fault, grants, hashed, parameters::Parameters, redirect::Destination};

pub const AUTH_METHODS: [&str; 3] = ["none", "client_secret_basic", "client_secret_post"];
const MAX_URI_BYTES: usize = 2048;
const MAX_URIS: usize = 10;
const LONGEST_NAME: usize = 80;
/// How long a registration lasts if nobody signs in with it.
const UNUSED: Duration = Duration::from_secs(24 * 3600);
/// It outlasts its grants, so that a client with a dead one is told just that.
const USED: Duration = grants::IDLE.saturating_mul(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Client {
    /// What it calls itself, made safe to show. It may be empty, or a lie.
    pub name: String,
    pub redirect_uris: Vec<String>,
    pub secret_hash: Option<String>,
}

impl Client {
    /// Reads the members of RFC 7591 that matter here.
    pub fn described(metadata: &Value) -> Result<Self, Fault> {
        let uris = metadata["redirect_uris"].as_array().filter(|uris| (1..=MAX_URIS).contains(&uris.len()));
        let uris = uris.and_then(|uris| {
            uris.iter().map(|uri| uri.as_str().map(str::to_owned)).collect::<Option<Vec<_>>>()
        });
        let redirect_uris = uris.filter(|uris| uris.concat().len() <= MAX_URI_BYTES).ok_or_else(|| {
            let why = format!(
                "redirect_uris must list 1 to {MAX_URIS} URIs, of {MAX_URI_BYTES} bytes at most in all"
            );
            Fault::new("invalid_redirect_uri", why)
        })?;
        if let Some(rule) = redirect_uris.iter().find_map(|uri| Destination::of(uri).err()) {
            return Err(Fault::new("invalid_redirect_uri", format_args!("A redirect URI must {rule}")));
        }
        for (member, needed) in [("grant_types", "authorization_code"), ("response_types", "code")] {
            if metadata[member].as_array().is_some_and(|listed| !listed.contains(&needed.into())) {
                return Err(Fault::new(
                    "invalid_client_metadata",
                    format_args!("{member} must include {needed}"),
                ));
            }
        }
        let name =
            printable(metadata["client_name"].as_str().unwrap_or_default().trim(), LONGEST_NAME).to_string();
        Ok(Self { name, redirect_uris, secret_hash: None })
    }
}

/// Those that have registered.
pub struct Clients(Table<Client>);

impl Clients {
    pub fn new(store: &Store) -> Self {
        Self(store.table("clients"))
    }

    /// Returns its new id.
    pub async fn add(&self, client: &Client) -> Result<String, Fault> {
        let id = random_id();
        self.0.put(&id, client, Some(SystemTime::now() + UNUSED)).await?;
        Ok(id)
    }

    pub async fn get(&self, id: &str) -> Result<Client, Fault> {
        let unknown = || {
            let why = "The client is not registered here, or its registration has expired; remove the connection and add it again";
            Fault::new("invalid_client", why)
        };
        self.0.get(id).await?.ok_or_else(unknown)
    }

    pub async fn is_known(&self, id: &str) -> Result<bool, Fault> {
        Ok(self.0.get(id).await?.is_some())
    }

    /// Puts off its expiry. One that has a document instead of a registration gets an empty record.
    pub async fn mark_used(&self, id: &str) -> Result<(), Fault> {
        let renew = |found: Option<_>| match found.or_else(|| documents::is_url(id).then(Client::default)) {
            Some(client) => (Change::Put(client, Some(SystemTime::now() + USED)), ()),
            None => (Change::Keep, ()),
        };
        Ok(self.0.update(id, renew).await?)
    }

    /// The id of the client that a request is from. One with a secret may send it in either way.
    pub async fn authenticate(&self, headers: &HeaderMap, form: &Parameters) -> Result<String, Fault> {
        let refused = |why| Fault::new("invalid_client", why);
        let basic = basic_credentials(headers);
        let (id, secret) = match &basic {
            Some((id, _)) if form.get("client_id").is_some_and(|named| named != id) => {
                return Err(refused("The header and the body name different clients"));
            }
            Some((id, secret)) => (id.as_str(), Some(secret.as_str())),
            None => (
                form.get("client_id").ok_or_else(|| refused("The request names no client"))?,
                form.get("client_secret"),
            ),
        };
        // A client that has only a document has no secret. Digests of random secrets may be compared in any time.
        if !documents::is_url(id)
            && self.get(id).await?.secret_hash.is_some_and(|known| Some(known) != secret.map(hashed))
        {
            return Err(refused("The client's secret is wrong or missing"));
        }
        Ok(id.to_owned())
    }
}

fn basic_credentials(headers: &HeaderMap) -> Option<(String, String)> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair =
        BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    // No secret of ours has a colon, while an id that is a URL does.
    let mut parts = pair
        .rsplitn(2, |byte| *byte == b':')
        .map(|part| percent_decode(part).decode_utf8_lossy().into_owned());
    let secret = parts.next()?;
    Some((parts.next()?, secret))
}
