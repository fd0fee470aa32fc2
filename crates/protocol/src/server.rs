//! The part of an MCP server that does not depend on what it serves. The gateway and the bridge both use it.

use std::{collections::BTreeMap, fmt::Display};

use bytes::Bytes;
use bytestring::ByteString;
use futures_util::future::AbortHandle;

use crate::{
    Capabilities, Client, Era, Id, Json, Message, Object, Packet, ParseError, Request, Revision, RpcError,
    code,
    framing::{Frame, Framing},
    meta, printable, translate,
};

/// A client's name and version are cut to this many characters, since every session id repeats them.
const MAX_INFO_LENGTH: usize = 100;

/// A client's request, in the same form for both eras.
pub struct ClientRequest {
    /// The JSON-RPC id.
    pub id: Id,
    /// The method's name.
    pub method: ByteString,
    /// The parameters, without `_meta`.
    pub params: Object,
    /// The members of `_meta` that have not been read into another field.
    pub meta: Object,
    /// The token under which the client wants progress notifications.
    pub progress_token: Option<Json>,
    /// What the request says of its client.
    pub client: Client,
}

impl ClientRequest {
    /// Reads a request, or returns the error response to it.
    ///
    /// A request is modern if it says so, whatever came before it. One that names no revision has the `assumed`
    /// one. `missing` makes the error for a required member that is absent, from the method and the member's key.
    pub fn read(
        Request { id, method, mut params }: Request,
        assumed: Revision,
        missing: fn(&str, &str) -> RpcError,
    ) -> Result<Self, Box<Message>> {
        let mut meta = params.take_object("_meta");
        let declared = meta.take(meta::REVISION);
        let declared = declared.as_ref().and_then(Json::string);
        let capabilities = meta.take(meta::CLIENT_CAPABILITIES);
        let info = meta.take(meta::CLIENT_INFO).filter(Json::is_object);
        let progress_token = meta.take(meta::PROGRESS_TOKEN).filter(|token| *token != Json::NULL);
        let must_be_modern =
            assumed == Revision::MODERN || method == "server/discover" || method == "subscriptions/listen";
        let client = match declared.map(|name| (Revision::parse(&name), name)) {
            Some((Some(Revision::MODERN), _)) => match capabilities.as_ref().and_then(Json::object) {
                Some(capabilities) => Ok(client(Revision::MODERN, &capabilities, info)),
                None => Err(missing(&method, meta::CLIENT_CAPABILITIES)),
            },
            Some((known, name)) if known.is_none() || must_be_modern => {
                Err(unsupported_revision(&name, &[Revision::MODERN]))
            }
            None if must_be_modern => Err(missing(&method, meta::REVISION)),
            _ if method == "initialize" => {
                initializing_client(&params).ok_or_else(|| missing(&method, "protocolVersion"))
            }
            _ => Ok(Client::bare(assumed)),
        };
        match client {
            Ok(client) => Ok(Self { id, method, params, meta, progress_token, client }),
            Err(error) => Err(Box::new(Message::response(id, Err(error)))),
        }
    }

    /// The era in which it must be answered.
    pub fn era(&self) -> Era {
        self.client.revision.era()
    }

    /// Whether it is the handshake of the legacy era.
    pub fn is_initialize(&self) -> bool {
        self.era() == Era::Legacy && self.method == "initialize"
    }

    /// The response, in the form that the client's era requires.
    pub fn response(&self, mut outcome: Result<Object, RpcError>) -> Message {
        if let (Ok(result), Era::Modern) = (&mut outcome, self.era()) {
            translate::to_modern(result);
        }
        Message::response(self.id.clone(), outcome)
    }

    /// The result of `initialize` or `server/discover`, for a server with these capabilities.
    pub fn introduction(&self, capabilities: impl Into<Json>) -> Object {
        let mut result = Object::new();
        if self.era() == Era::Legacy {
            result.set("protocolVersion", self.client.revision.name());
            result.set("serverInfo", meta::IDENTITY);
        } else {
            result.set("supportedVersions", Json::array([Revision::MODERN.name().into()]));
            translate::fill_cache_fields(&mut result);
        }
        result.with("capabilities", capabilities)
    }

    /// The notifications that a `subscriptions/listen` asks for.
    pub fn listen_filter(&self) -> Result<Object, RpcError> {
        let filter = self.params.object("notifications");
        filter.ok_or_else(|| RpcError::invalid_params("subscriptions/listen needs \"notifications\""))
    }

    /// The first message of a `subscriptions/listen`, which says what part of its filter will be delivered.
    pub fn acknowledgement(&self, honoured: Object) -> Message {
        let params = self.tag(Object::new().with("notifications", honoured));
        Message::notification("notifications/subscriptions/acknowledged", params)
    }

    /// Marks a notification's parameters, or a result, as belonging to this `subscriptions/listen`.
    pub fn tag(&self, mut params: Object) -> Object {
        translate::set_meta(&mut params, meta::SUBSCRIPTION_ID, self.id.clone());
        params
    }
}

fn client(revision: Revision, capabilities: &Object, info: Option<Json>) -> Client {
    Client { capabilities: Capabilities::parse(capabilities), info, ..Client::bare(revision) }
}

/// The client of an `initialize` request, with the revision that it will be answered in.
fn initializing_client(params: &Object) -> Option<Client> {
    let proposed = Revision::parse(&params.string("protocolVersion")?);
    let revision = proposed.unwrap_or(Revision::LAST_LEGACY).min(Revision::LAST_LEGACY);
    let info = params.object("clientInfo").map(|info| {
        let short = |key| {
            let text = printable(&info.string(key).unwrap_or_default(), MAX_INFO_LENGTH).to_string();
            text.chars().take(MAX_INFO_LENGTH).collect::<String>()
        };
        Object::new().with("name", short("name")).with("version", short("version")).into()
    });
    Some(client(revision, &params.object("capabilities").unwrap_or_default(), info))
}

/// The error for a revision that the server does not speak.
pub fn unsupported_revision(requested: &str, supported: &[Revision]) -> RpcError {
    let requested = printable(requested, 100).to_string();
    let supported = Json::array(supported.iter().map(|revision| revision.name().into()));
    RpcError::new(code::UNSUPPORTED_REVISION, format_args!("Unsupported protocol version: {requested}"))
        .with_data(Object::new().with("supported", supported).with("requested", requested))
}

/// Parses a line of the stdio transport. `limit` is how the error for an oversized line names the limit.
pub fn parse_line(frame: Frame, limit: impl Display) -> Result<Packet, ParseError> {
    match frame {
        Frame::Whole(line) => line.parse(),
        Frame::Oversized(summary) => {
            let error = RpcError::invalid_request(format_args!("The message is larger than {limit}"));
            Err(ParseError { error, summary })
        }
    }
}

/// The id of the request that a message cancels, if it is a cancellation.
pub fn cancelled_id(message: &Message) -> Option<Id> {
    let Message::Notification { method, params } = message else { return None };
    params.get("requestId").filter(|_| method == "notifications/cancelled").and_then(Id::new)
}

/// One client's requests in flight. Each has a key, because some clients reuse an id that is still in flight.
#[derive(Default)]
pub struct InFlight {
    requests: BTreeMap<u64, (Id, AbortHandle)>,
    last_key: u64,
}

impl InFlight {
    /// Adds a request and returns its key, unless there are `limit` requests already.
    pub fn insert(&mut self, id: Id, abort: AbortHandle, limit: usize) -> Result<u64, Id> {
        if self.requests.len() >= limit {
            return Err(id);
        }
        self.last_key += 1;
        self.requests.insert(self.last_key, (id, abort));
        Ok(self.last_key)
    }

    /// Forgets a request that has ended.
    pub fn remove(&mut self, key: u64) {
        self.requests.remove(&key);
    }

    /// How many requests have this id.
    pub fn count(&self, id: &Id) -> usize {
        self.requests.values().filter(|(other, _)| other == id).count()
    }

    /// Cancels the request with this id. If two have it, neither is cancelled, since one is still wanted.
    pub fn cancel(&self, id: &Id) {
        let mut matching = self.requests.values().filter(|(other, _)| other == id);
        if let (Some((_, abort)), None) = (matching.next(), matching.next()) {
            abort.abort();
        }
    }

    /// Cancels every request.
    pub fn cancel_all(&self) {
        self.requests.values().for_each(|(_, abort)| abort.abort());
    }
}

/// What a server sends in one piece.
pub enum Outbound {
    /// One message.
    One(Message),
    /// The responses to a batch.
    Batch(Vec<Message>),
}

impl Outbound {
    /// Whether it ends a request or a batch.
    pub fn is_response(&self) -> bool {
        matches!(self, Self::One(Message::Response { .. }) | Self::Batch(_))
    }

    /// Serialises it for a transport.
    pub fn encode(&self, framing: Framing) -> Bytes {
        match self {
            Self::One(message) => framing.one(message),
            Self::Batch(messages) => framing.batch(messages),
        }
    }
}
