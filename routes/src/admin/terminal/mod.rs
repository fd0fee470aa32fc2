//! The Terminal page. The screen is kept here, and the page is sent the rows that change.

mod screen;
mod shell;

use std::{sync::Arc, time::Duration};

use askama::Template;
use axum::{
    Router,
    extract::{
        Query, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    response::Response,
    routing::get,
};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Semaphore,
    task::spawn_blocking,
    time::{Instant, MissedTickBehavior, interval, sleep, timeout},
};

use self::{
    screen::{Frame, Screen, Size},
    shell::{Event, Shell},
};
use super::{Admin, AdminState, Login, Page, html};

const MAX_TERMINALS: usize = 8;
/// This is enough for any input, since the page cuts a paste into pieces.
const MAX_MESSAGE_BYTES: usize = 32 << 10;
const FRAME_INTERVAL: Duration = Duration::from_millis(25);
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// How long a page may go without reading, or without answering a ping.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSED: &str = "The connection was closed.";

static TERMINALS: Semaphore = Semaphore::const_new(MAX_TERMINALS);

pub fn routes() -> Router<Arc<Admin>> {
    Router::new().route("/terminal", get(page)).route("/terminal/socket", get(socket))
}

#[derive(Template)]
#[template(path = "admin/terminal.html")]
struct TerminalPage {
    page: Page,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum FromPage {
    Input(String),
    Size(Size),
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum ToPage {
    Frame(Frame),
    Ended(String),
}

async fn page(page: Page) -> Response {
    html(&TerminalPage { page })
}

async fn socket(
    admin: AdminState,
    login: Login,
    Query(size): Query<Size>,
    upgrade: WebSocketUpgrade,
) -> Response {
    // A page cannot see why a handshake failed, so it is told of a refusal afterwards.
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    upgrade.on_upgrade(async move |mut socket| {
        let reason = serve(&admin, &login, size, &mut socket).await;
        let closing = async {
            let ended = serde_json::to_string(&ToPage::Ended(reason)).ok()?;
            socket.send(Message::text(ended)).await.ok()?;
            socket.send(Message::Close(None)).await.ok()
        };
        _ = timeout(CLOSE_TIMEOUT, closing).await;
    })
}

/// Runs one terminal, and returns why it ended. Its shell is being killed by then.
async fn serve(admin: &Admin, login: &Login, size: Size, socket: &mut WebSocket) -> String {
    let Ok(_permit) = TERMINALS.try_acquire() else {
        return format!("There are already {MAX_TERMINALS} terminals open. Close one first.");
    };
    let shell = match Shell::start(&admin.config().shell, size) {
        Ok(shell) => shell,
        Err(error) => return admin.redacted(&format!("The shell could not be started: {error}")),
    };
    login.record("", "opened a terminal");
    // This runs even if the task is dropped, as it is when the gateway stops.
    scopeguard::defer!(login.record("", "closed a terminal"));
    tokio::select! {
        biased;
        () = login.ended() => "The login has ended, or the gateway is stopping.".to_owned(),
        Err(reason) = relay(shell, Screen::new(size), socket) => reason,
    }
}

/// Carries input to the shell and frames to the page, until it fails with the reason why the terminal has ended.
async fn relay(mut shell: Shell, mut screen: Screen, socket: &mut WebSocket) -> Result<(), String> {
    let mut pings = interval(PING_INTERVAL);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut last_heard = Instant::now();
    let mut next_frame = Box::pin(sleep(Duration::ZERO));
    let mut is_stale = true;
    loop {
        tokio::select! {
            event = shell.next() => {
                screen = on_event(event, &mut shell, screen, socket).await?;
                is_stale = true;
            }
            message = socket.recv() => {
                last_heard = Instant::now();
                is_stale |= on_message(message.and_then(Result::ok), &shell, &mut screen)?;
            }
            () = &mut next_frame, if is_stale => {
                screen = paint(screen, socket).await?;
                next_frame.as_mut().reset(Instant::now() + FRAME_INTERVAL);
                is_stale = false;
            }
            _ = pings.tick() => match last_heard.elapsed() > PAGE_TIMEOUT {
                true => return Err(CLOSED.into()),
                false => deliver(socket, Message::Ping(Default::default())).await?,
            },
        }
    }
}

async fn on_event(
    event: Event,
    shell: &mut Shell,
    screen: Screen,
    socket: &mut WebSocket,
) -> Result<Screen, String> {
    match event {
        Event::Output(bytes) => {
            // A few bytes can ask for a great deal of work.
            let mut screen = spawn_blocking(move || screen.with_output(&bytes)).await.map_err(|_| CLOSED)?;
            // A program that queries the terminal and does not read the replies loses the later ones.
            _ = shell.write(screen.take_replies());
            Ok(screen)
        }
        Event::Exit(reason) => {
            paint(screen, socket).await?;
            Err(reason)
        }
    }
}

/// Acts on a message from the page, and returns whether it has changed the screen.
fn on_message(message: Option<Message>, shell: &Shell, screen: &mut Screen) -> Result<bool, &'static str> {
    let text = match message {
        Some(Message::Text(text)) => text,
        Some(Message::Ping(_) | Message::Pong(_)) => return Ok(false),
        _ => return Err(CLOSED),
    };
    match serde_json::from_str(&text).map_err(|_| "The page sent something that is not understood.")? {
        // Going on without a part of the input could run a command that nobody typed.
        FromPage::Input(text) => shell.write(text).then_some(false).ok_or("The shell has stopped reading."),
        FromPage::Size(size) => {
            screen.resize(size);
            shell.resize(size);
            Ok(true)
        }
    }
}

/// Sends what has changed. That may be a thousand rows, so they are gathered off the runtime.
async fn paint(mut screen: Screen, socket: &mut WebSocket) -> Result<Screen, &'static str> {
    let gathering = spawn_blocking(move || {
        let text = serde_json::to_string(&ToPage::Frame(screen.frame()));
        (screen, text)
    });
    let (screen, text) = gathering.await.map_err(|_| CLOSED)?;
    deliver(socket, Message::text(text.map_err(|_| CLOSED)?)).await?;
    Ok(screen)
}

async fn deliver(socket: &mut WebSocket, message: Message) -> Result<(), &'static str> {
    timeout(PAGE_TIMEOUT, socket.send(message)).await.ok().and_then(Result::ok).ok_or(CLOSED)
}
