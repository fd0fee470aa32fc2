//! Git LFS's batch API, whose replies tell the client where to send each file and with which headers.
//!
//! A forge puts its own address there, and often repeats the credential that it was sent. Passed on as they are,
//! they would give the caller the relay's credential, and lead git to take the gateway's token to the target.

use bytes::Bytes;
use futures_util::{StreamExt, stream, stream::BoxStream};
use http::{HeaderMap, Method, StatusCode, header};
use http_body::Frame;
use portico_protocol::{
    CallError, Event, RelayPart, Relayed, Reply,
    git::{LFS_MEDIA_TYPE, LFS_PATHS},
    headers::is_media_type,
};
use serde_json::{Map, Value};
use url::{Position, Url};

use super::{Mount, response::relayed_link};

const BATCH_PATH: &str = "/info/lfs/objects/batch";
/// git asks about 100 files at a time, which takes well under 1 MiB.
const MAX_REPLY_BYTES: usize = 4 << 20;

/// A POST, which the target may answer with a batch reply.
pub struct Batch {
    /// The gateway's scheme, host and port as this client knows them.
    origin: String,
    has_batch_path: bool,
}

impl Batch {
    /// Looks at a request before it is rewritten, and keeps the target from compressing a reply that must be read.
    pub fn prepare(request: &mut Relayed, mount: &Mount) -> Option<Self> {
        if request.method != Method::POST {
            return None;
        }
        let path = request.path.split('?').next().unwrap_or_default();
        let has_batch_path = path.ends_with("/lfs/objects/batch");
        let accept = request.headers.get(header::ACCEPT);
        if has_batch_path || is_media_type(accept, LFS_MEDIA_TYPE) {
            request.headers.remove(header::ACCEPT_ENCODING);
        }
        Some(Self { origin: gateway_origin(&request.headers, mount), has_batch_path })
    }

    /// Whether a response is a batch reply. Its media type counts too, since servers accept many spellings of the path.
    pub fn is_answered_by(&self, headers: &HeaderMap) -> bool {
        self.has_batch_path || is_media_type(headers.get(header::CONTENT_TYPE), LFS_MEDIA_TYPE)
    }

    /// Reads the rest of the response and rewrites it. `refuse` makes the error for one that cannot be passed on.
    pub async fn reply(
        &self,
        (status, mut headers): (StatusCode, HeaderMap),
        mut events: BoxStream<'static, Event>,
        request_path: &str,
        mount: &Mount,
        refuse: impl Fn(&str) -> CallError,
    ) -> Result<Reply, CallError> {
        if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            let why = "compressed a Git LFS reply unasked, so it cannot be checked for credentials";
            return Err(refuse(why));
        }
        let mut body = Vec::new();
        let outcome = loop {
            match events.next().await.ok_or(CallError::Cancelled)? {
                Event::Done(outcome) => break outcome?,
                Event::Relayed(part) => {
                    if let RelayPart::Body(frame) = *part {
                        body.extend_from_slice(&frame.into_data().unwrap_or_default());
                    }
                }
                _ => {}
            }
            if body.len() > MAX_REPLY_BYTES {
                let why = "sent a Git LFS reply of more than 4 MiB; lower git's lfs.transfer.batchSize";
                return Err(refuse(why));
            }
        };
        let body = self.rewrite(&body, request_path, mount).unwrap_or(body);
        if mount.is_credential_in(&body) {
            return Err(refuse("put the relay's credential in a Git LFS reply"));
        }
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let parts = [RelayPart::Head(status, headers), RelayPart::Body(Frame::data(Bytes::from(body)))];
        let events =
            parts.map(|part| Event::Relayed(Box::new(part))).into_iter().chain([Event::Done(Ok(outcome))]);
        Ok(Reply::Stream(stream::iter(events).boxed()))
    }

    /// The rewritten body, or `None` if it has no list of objects, like an error or a reply about locks.
    fn rewrite(&self, body: &[u8], request_path: &str, mount: &Mount) -> Option<Vec<u8>> {
        let mut reply: Value = serde_json::from_slice(body).ok()?;
        for object in reply.get_mut("objects")?.as_array_mut()?.iter_mut().filter_map(Value::as_object_mut) {
            // `_links` is the older name for `actions`.
            let groups = object.iter_mut().filter(|(name, _)| matches!(name.as_str(), "actions" | "_links"));
            let actions = groups.filter_map(|(_, group)| group.as_object_mut()).flat_map(Map::values_mut);
            let mut uses_relay = false;
            for action in actions.filter_map(Value::as_object_mut) {
                uses_relay |= self.rewrite_action(action, request_path, mount);
            }
            if uses_relay && mount.owns_credentials {
                // It tells git to add no credentials of its own, and the gateway needs them.
                object.shift_remove("authenticated");
            }
        }
        serde_json::to_vec(&reply).ok()
    }

    /// Returns whether the action now leads through the relay. One at a separate object store does not.
    fn rewrite_action(&self, action: &mut Map<String, Value>, request_path: &str, mount: &Mount) -> bool {
        let href = action.get("href").and_then(Value::as_str).unwrap_or_default();
        let path = relayed_link(href, request_path, mount).or_else(|| {
            relayed_link(&path_behind_public_url(href, request_path, mount)?, request_path, mount)
        });
        if let Some(path) = &path {
            action.insert("href".into(), format!("{}{path}", self.origin).into());
        }
        if let Some(headers) = action.get_mut("header").and_then(Value::as_object_mut) {
            headers.retain(|name, value| {
                let is_replaced = mount.relay.headers.contains_key(name.as_str()) || mount.owns_header(name);
                let value = value.as_str().unwrap_or_default().as_bytes();
                !(path.is_some() && is_replaced || mount.is_echo(name, value))
            });
        }
        path.is_some()
    }
}

/// The path at the target of a link that the target wrote with its public address, such as Gitea's `ROOT_URL`.
///
/// The gateway is not told that address, so such a link is recognised by its form: the repository's path, then a
/// forge's LFS API, and no signed query. The repository's path is not enough, since object stores use it in keys.
fn path_behind_public_url(href: &str, request_path: &str, mount: &Mount) -> Option<String> {
    let repository = request_path.split('?').next()?.strip_suffix(BATCH_PATH)?;
    let below_base = repository.strip_prefix(mount.base())?.to_ascii_lowercase();
    let href = Url::parse(href).ok().filter(|href| href.query().is_none())?;
    let path = href.path().to_ascii_lowercase();
    let start = LFS_PATHS.iter().find_map(|api| path.find(&format!("{below_base}{api}")))?;
    Some(format!("{repository}{}", &href.path()[start + below_base.len()..]))
}

/// The start of each rewritten link, since git takes only absolute ones. The forwarding headers need no check,
/// because they affect only the reply to the client that sent them.
fn gateway_origin(headers: &HeaderMap, mount: &Mount) -> String {
    if let Some(url) = &mount.public_url {
        return url[..Position::BeforePath].to_owned();
    }
    let first = |name| Some(headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let is_secure = first("x-forwarded-proto").map_or(mount.has_tls, |scheme| scheme == "https");
    let host = first("x-forwarded-host").or(first("host")).unwrap_or("localhost");
    format!("{}://{host}", if is_secure { "https" } else { "http" })
}
