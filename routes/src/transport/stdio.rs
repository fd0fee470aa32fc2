//! The stdio transport.

use std::{io, sync::Arc};

use futures_util::{FutureExt, StreamExt};
use portico_protocol::{
    Caller, Client,
    framing::{Framing, LineDecoder},
    server::{ClientRequest, parse_line},
};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};

use super::duplex;
use crate::{
    context::RequestContext,
    gateway::Gateway,
    session::{Connection, Replies, one_reply},
};

const BUFFER: usize = 64 << 10;
/// How many requests may wait for the writer before reading pauses.
const BACKLOG: usize = 256;

/// Serves one client. The first future ends with its input; the second, once all that it asked for has
/// been written. `start_upstreams` is called at its first request, which says what they may be offered.
/// With a `profile`, the client gets what that profile's endpoint has.
pub fn serve(
    gateway: Arc<Gateway>,
    profile: Option<Arc<str>>,
    start_upstreams: impl FnOnce(Caller, Client),
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> (impl Future<Output = io::Result<()>>, impl Future<Output = io::Result<()>>) {
    let context = RequestContext { scope: profile, ..RequestContext::of_stdio(&gateway) };
    let (connection, replies) = duplex::open(context.clone(), BACKLOG);
    (read(input, context, connection, Some(start_upstreams)), write(output, replies))
}

async fn read(
    input: impl AsyncRead + Unpin,
    context: RequestContext,
    connection: Connection,
    mut start_upstreams: Option<impl FnOnce(Caller, Client)>,
) -> io::Result<()> {
    let limit = context.gateway.current().config.body_limit;
    let mut input = BufReader::with_capacity(BUFFER, input);
    let mut decoder = LineDecoder::new(limit);
    let mut on_request = |request: &ClientRequest| {
        if let Some(start) = start_upstreams.take_if(|_| request.method != "ping") {
            start(context.caller().clone(), request.client.clone());
        }
    };
    loop {
        let mut chunk = input.fill_buf().await?;
        let length = chunk.len();
        while let Some(frame) = if length == 0 { decoder.finish() } else { decoder.next(&mut chunk) } {
            let packet = parse_line(frame, format_args!("body_limit ({limit} bytes)"));
            let accepted = duplex::accept(&connection, context.for_message(), packet, &mut on_request).await;
            if let Err(response) = accepted {
                connection.send(one_reply(*response)).await;
            }
        }
        if length == 0 {
            return Ok(());
        }
        input.consume(length);
    }
}

async fn write(output: impl AsyncWrite + Unpin, replies: Replies) -> io::Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER, output);
    let mut replies = replies.fuse();
    while let Some(first) = replies.next().await {
        let mut next = Some(first);
        while let Some(reply) = next {
            output.write_all(&reply.encode(Framing::Lines)).await?;
            next = replies.next().now_or_never().flatten();
        }
        output.flush().await?;
    }
    Ok(())
}
