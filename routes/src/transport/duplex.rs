//! What stdio and HTTP+SSE share: one connection carries all of a client's replies.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use portico_protocol::{Client, Era, ListKind, Message, Packet, ParseError, Revision, server::ClientRequest};

use crate::{
    context::RequestContext,
    mcp::{self, batch},
    session::{Connection, Replies},
};

/// Opens a connection with a session of its own. See [`Connection::open`].
pub fn open(mut context: RequestContext, backlog: usize) -> (Connection, Replies) {
    let session = mcp::new_session(&context, Client::bare(Revision::LAST_LEGACY), None);
    context.session = Some(Arc::clone(&session));
    Connection::open(context.caller().clone(), session, backlog, Box::pin(context.stream_end()))
}

/// Takes what the client sent. `on_request` sees a request that is not part of a batch before it is answered.
/// An error is the response to input that holds no request to answer.
pub async fn accept(
    connection: &Connection,
    mut context: RequestContext,
    packet: Result<Packet, ParseError>,
    on_request: impl FnOnce(&ClientRequest),
) -> Result<(), Box<Message>> {
    context.session = Some(Arc::clone(&connection.session));
    let replies = match packet.map_err(|malformed| mcp::reject(&context, malformed))? {
        Packet::One(Message::Request(request)) => {
            let answer = |context, request| answer(connection, context, request, on_request);
            Some(mcp::read_then(context, request, answer))
        }
        Packet::One(message) => mcp::accept(&context, message),
        Packet::Batch(messages) => {
            batch::check(&context).map_err(|error| Message::Response { id: None, outcome: Err(error) })?;
            batch::accept(&context, messages)
        }
    };
    if let Some(replies) = replies {
        connection.send(replies).await;
    }
    Ok(())
}

fn answer(
    connection: &Connection,
    context: RequestContext,
    request: ClientRequest,
    on_request: impl FnOnce(&ClientRequest),
) -> Replies {
    let notifications = request.is_initialize().then(|| {
        connection.session.listener.set_client(request.client.clone());
        // The stream opens before the upstreams start, since some ask for roots the moment that they do.
        connection.session.open_stream()
    });
    on_request(&request);
    let is_list = ListKind::ALL.iter().any(|kind| request.method == kind.method());
    let follows_list_changes =
        is_list && request.era() == Era::Legacy && connection.session.listener.has_stream();
    let replies = mcp::answer(context, request);
    if follows_list_changes {
        // A list that has waited for an upstream is ready just as that upstream is announced. Clients may hang up once
        // they have the list, and version 1 of the Python SDK then fails over any message that comes after it.
        let session = Arc::clone(&connection.session);
        return replies
            .flat_map(move |reply| stream::iter(session.take_list_changes().chain([reply])))
            .boxed();
    }
    let Some(notifications) = notifications else { return replies };
    let session = Arc::clone(&connection.session);
    // The client cannot have read a list yet, so it need not hear of the changes so far.
    replies.inspect(move |_| drop(session.take_list_changes())).chain(notifications).boxed()
}
