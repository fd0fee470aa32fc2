//! The terminal's socket. `tests/interop` has the page.

use futures_util::{SinkExt, StreamExt};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async,
    tungstenite::{Error, Message, client::IntoClientRequest},
};

use super::{Browser, PASSWORD, between};
use crate::harness::{Gateway, Launch, assert_mentions, is_running, until, within};

fn launch(terminal: bool) -> Launch {
    let admin = json!({"enabled": true, "password": PASSWORD, "terminal": terminal});
    Launch::new(json!({"admin": admin, "env_isolation": "inherit"})).env("SHELL", "/bin/sh")
}

async fn started() -> (Gateway, Browser) {
    let gateway = launch(true).env("SOME_TOKEN", "not for the shell").start().await;
    let browser = Browser::logged_in(&gateway).await;
    (gateway, browser)
}

struct Terminal {
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    rows: Vec<String>,
    ended: Option<String>,
}

impl Terminal {
    /// Opens the terminal's socket, or returns the status with which the handshake was refused.
    async fn from(browser: &Browser, origin: Option<&str>) -> Result<Self, u16> {
        let url = format!("{}/terminal/socket?csrf={}&rows=24&cols=200", browser.base, browser.csrf);
        let mut request = url.replacen("http", "ws", 1).into_client_request().unwrap();
        request.headers_mut().insert("cookie", browser.cookies.parse().unwrap());
        request.headers_mut().extend(origin.map(|origin| (http::header::ORIGIN, origin.parse().unwrap())));
        match connect_async(request).await {
            Ok((socket, _)) => Ok(Self { socket, rows: Vec::new(), ended: None }),
            Err(Error::Http(response)) => Err(response.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn open(browser: &Browser) -> Result<Self, u16> {
        Self::from(browser, browser.base.strip_suffix("/admin")).await
    }

    async fn send(&mut self, message: Value) {
        self.socket.send(Message::text(message.to_string())).await.unwrap();
    }

    async fn enter(&mut self, line: &str) {
        self.send(json!({"input": format!("{line}\r")})).await;
    }

    async fn receive(&mut self) {
        let Message::Text(text) = self.socket.next().await.unwrap().unwrap() else { return };
        let message: Value = serde_json::from_str(&text).unwrap();
        self.ended = message["ended"].as_str().map(String::from);
        let Some(height) = message["frame"]["height"].as_u64() else { return };
        self.rows.resize(height as usize, String::new());
        for change in message["frame"]["changed"].as_array().unwrap() {
            let runs = change[1].as_array().unwrap().iter();
            self.rows[change[0].as_u64().unwrap() as usize] =
                runs.map(|run| run["text"].as_str().unwrap()).collect();
        }
    }

    /// Waits until the screen has this text, and returns the screen.
    async fn shows(&mut self, text: &str) -> String {
        within(text, async {
            while !self.rows.iter().any(|row| row.contains(text)) {
                self.receive().await;
            }
        })
        .await;
        self.rows.join("\n")
    }

    async fn end(&mut self) -> String {
        within("the terminal to end", async {
            while self.ended.is_none() {
                self.receive().await;
            }
        })
        .await;
        self.ended.clone().unwrap()
    }

    /// The shell, and a job of it that ignores a hang-up.
    async fn with_a_job(&mut self) -> Vec<i32> {
        self.enter(r#"sh -c 'trap "" HUP; echo "ids"=$PPID,$$,"done"; exec sleep 600' &"#).await;
        between(&self.shows(",done").await, "ids=", ",done")
            .split(',')
            .map(|id| id.parse().unwrap())
            .collect()
    }
}

#[tokio::test]
async fn it_opens_only_when_enabled_and_only_for_the_uis_own_page() {
    let (gateway, browser) = started().await;
    for origin in [None, Some("http://elsewhere.example"), Some("http://127.0.0.1:1"), Some("null")] {
        assert_eq!(Terminal::from(&browser, origin).await.err(), Some(403), "{origin:?}");
    }
    assert_eq!(Terminal::open(&Browser { csrf: "wrong".into(), ..browser.clone() }).await.err(), Some(403));
    assert_eq!(Terminal::open(&Browser::at(&gateway)).await.err(), Some(401));

    let gateway = launch(false).start().await;
    assert_eq!(Terminal::open(&Browser::logged_in(&gateway).await).await.err(), Some(404));
}

#[tokio::test]
async fn the_shell_is_isolated_resized_interrupted_and_journaled() {
    let (gateway, browser) = started().await;
    let mut terminal = Terminal::open(&browser).await.unwrap();
    terminal.send(json!({"size": {"rows": 30, "cols": 100_000}})).await;
    terminal.enter("echo [$SOME_TOKEN] $TERM $(stty size) $(ls *.yaml)").await;
    terminal.shows("[] xterm-256color 30 500 portico.yaml").await;

    terminal.enter("yes flood$((1 + 1))").await;
    terminal.shows("flood2").await;
    terminal.send(json!({"input": "\x03"})).await;
    terminal.enter("echo last$((1 + 1)); exit 3").await;
    assert_eq!(terminal.end().await, "The shell has exited with status 3.");
    assert_mentions(terminal.rows.join("\n"), "last2");
    gateway.reported("admin_action", "opened a terminal").await;
    gateway.reported("admin_action", "closed a terminal").await;
}

#[tokio::test]
async fn the_shell_and_its_jobs_end_with_the_socket_the_login_or_the_gateway() {
    for cause in ["socket", "exit", "logout", "stop"] {
        let launch = launch(true);
        let mut gateway = launch.start().await;
        let browser = Browser::logged_in(&gateway).await;
        let mut terminal = Terminal::open(&browser).await.unwrap();
        let processes = terminal.with_a_job().await;
        if cause == "exit" {
            terminal.enter("exit").await;
        } else {
            terminal.send(json!({"input": "> half$((1 + 1))"})).await;
            terminal.shows("> half").await;
        }
        match cause {
            "socket" => drop(terminal),
            "logout" => drop(browser.post("/logout", &[]).await),
            "stop" => gateway.stop().await,
            _ => {}
        }
        until(cause, async || !processes.iter().any(|&id| is_running(id))).await;
        assert!(!launch.path("half2").exists(), "a half-typed command ran after {cause}");
    }
}

#[tokio::test]
async fn the_shell_ends_with_a_gateway_that_is_killed() {
    let (gateway, browser) = started().await;
    let mut terminal = Terminal::open(&browser).await.unwrap();
    terminal.enter(r#"trap "" HUP; echo "id"=$$,"done"; exec sleep 600"#).await;
    let shell = between(&terminal.shows(",done").await, "id=", ",done").parse().unwrap();
    gateway.signal(Signal::KILL);
    until("the shell to end", async || !is_running(shell)).await;
}

#[tokio::test]
async fn eight_terminals_fit_and_a_bad_message_ends_only_its_own() {
    let (_gateway, browser) = started().await;
    let mut terminals = Vec::new();
    for _ in 0..8 {
        let mut terminal = Terminal::open(&browser).await.unwrap();
        terminal.shows("").await;
        terminals.push(terminal);
    }
    assert_mentions(Terminal::open(&browser).await.unwrap().end().await, "already 8 terminals");
    terminals[0].send(json!({"size": {"rows": -1}})).await;
    assert_mentions(terminals[0].end().await, "not understood");
    let mut next = Terminal::open(&browser).await.unwrap();
    next.enter("echo room$((1 + 1))").await;
    next.shows("room2").await;
}
