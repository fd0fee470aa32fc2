//! The bridge as an MCP server on standard input and output.

mod exposition;
mod methods;
mod session;
mod toolbox;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use portico_protocol::{
    Packet, ParseError, RpcError,
    framing::{Frame, LineDecoder},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
    task::JoinSet,
};

use self::{session::Session, toolbox::Toolbox};
use super::Settings;

const MAX_MESSAGE: usize = 64 << 20;
/// Messages that may wait for the agent to read them.
const BACKLOG: usize = 16;
/// How long calls in flight get once the input has ended, for the sake of scripts that pipe requests in.
const LAST_CALLS: Duration = Duration::from_secs(5);

/// Serves until either stream is closed. Dropping the future cancels every call.
pub async fn serve(settings: Settings) -> anyhow::Result<()> {
    let toolbox = Toolbox::new(settings)?;
    let (output, lines) = mpsc::channel(BACKLOG);
    let mut writing = std::pin::pin!(write(lines));
    let mut tasks = JoinSet::new();
    {
        let session = Arc::new(Session::new(toolbox, output));
        tokio::select! {
            read = read(&session, &mut tasks) => read?,
            () = session.announce_changes() => {}
            () = &mut writing => return Ok(()),
        }
        session.ended.cancel();
    }
    // The writer ends with the last task that has something to say.
    _ = tokio::time::timeout(LAST_CALLS, writing).await;
    Ok(())
}

async fn read(session: &Arc<Session>, tasks: &mut JoinSet<()>) -> io::Result<()> {
    let (mut input, mut decoder) = (BufReader::new(tokio::io::stdin()), LineDecoder::new(MAX_MESSAGE));
    let mut accept = async |frame| {
        while tasks.try_join_next().is_some() {}
        // The session refuses calls long before this. Only an agent that has stopped reading gets here.
        if tasks.len() >= 2 * session::MAX_IN_FLIGHT {
            tasks.join_next().await;
        }
        tasks.spawn(session.accept(parse(frame)));
    };
    while let mut chunk @ [_, ..] = input.fill_buf().await? {
        let length = chunk.len();
        while let Some(frame) = decoder.next(&mut chunk) {
            accept(frame).await;
        }
        input.consume(length);
    }
    if let Some(frame) = decoder.finish() {
        accept(frame).await;
    }
    Ok(())
}

fn parse(frame: Frame) -> Result<Packet, ParseError> {
    match frame {
        Frame::Whole(line) => line.parse(),
        Frame::Oversized(summary) => {
            let error =
                RpcError::invalid_request(format_args!("The message is larger than {MAX_MESSAGE} bytes"));
            Err(ParseError { error, summary })
        }
    }
}

async fn write(mut lines: mpsc::Receiver<Bytes>) {
    let mut output = tokio::io::stdout();
    while let Some(line) = lines.recv().await
        && output.write_all(&line).await.is_ok()
        && output.flush().await.is_ok()
    {}
}
