//! The bridge as an MCP server on standard input and output.

mod builtin;
mod exposed;
mod session;
mod toolbox;

use std::{io, sync::Arc, time::Duration};

use bytes::Bytes;
use portico_protocol::{framing::LineDecoder, server::parse_line};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    sync::mpsc,
    task::JoinSet,
};

use self::{session::Session, toolbox::Toolbox};
use crate::settings::Settings;

const MAX_MESSAGE: usize = 64 << 20;
/// How many messages may wait for the agent to read them.
const BACKLOG: usize = 16;
/// How long calls in flight get once the input has ended, for the sake of scripts that pipe requests in.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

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
            () = session.watch_tools() => {}
            () = &mut writing => return Ok(()),
        }
        session.ended.cancel();
    }
    // The writer ends once every request in flight has been answered.
    _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, writing).await;
    Ok(())
}

async fn read(session: &Arc<Session>, tasks: &mut JoinSet<()>) -> io::Result<()> {
    let mut input = BufReader::new(tokio::io::stdin());
    let mut decoder = LineDecoder::new(MAX_MESSAGE);
    let mut accept = async |frame| {
        while tasks.try_join_next().is_some() {}
        // The session refuses calls long before this. Only an agent that has stopped reading gets here.
        if tasks.len() >= 2 * session::MAX_IN_FLIGHT {
            tasks.join_next().await;
        }
        let packet = parse_line(frame, format_args!("{MAX_MESSAGE} bytes"));
        tasks.spawn(session.accept(packet));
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

async fn write(mut lines: mpsc::Receiver<Bytes>) {
    let mut output = tokio::io::stdout();
    while let Some(line) = lines.recv().await
        && output.write_all(&line).await.is_ok()
        && output.flush().await.is_ok()
    {}
}
