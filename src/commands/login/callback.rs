//! The loopback listener to which the issuer sends the browser back.

use std::{
    convert::Infallible,
    net::{IpAddr, Ipv4Addr},
    time::Duration,
};

use axum::{
    body::Body,
    response::{Html, IntoResponse, Response},
};
use http::{Request, StatusCode, header};
use portico_upstream::credentials::Pending;
use reqwest::Url;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::listener::{HttpService, LatestService, Listener};

/// How long the last page gets to reach the browser.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Callback {
    redirects: mpsc::Receiver<Redirect>,
    closing: CancellationToken,
    serving: JoinSet<std::io::Result<()>>,
}

/// A request from the browser, which waits to be told whether the sign-in worked.
pub struct Redirect {
    pub query: String,
    pub signed_in: oneshot::Sender<bool>,
}

impl Callback {
    /// Listens if the URI is plain HTTP on loopback, and fills in its port. With any other URI, the person has to
    /// paste the address at which the browser ends.
    pub async fn listen(redirect_uri: &mut Url) -> anyhow::Result<Self> {
        let (sender, redirects) = mpsc::channel(8);
        let mut callback = Self { redirects, closing: CancellationToken::new(), serving: JoinSet::new() };
        let host = redirect_uri.host_str().filter(|host| portico_config::is_loopback(host));
        if let (Some(host), "http") = (host, redirect_uri.scheme()) {
            let address: IpAddr = host.trim_matches(['[', ']']).parse().unwrap_or(Ipv4Addr::LOCALHOST.into());
            let listener = Listener::bind((address, redirect_uri.port().unwrap_or(80)).into(), None).await?;
            _ = redirect_uri.set_port(listener.url()?.parse::<Url>()?.port());
            let service = tower::service_fn(move |request: Request<Body>| {
                let sender = sender.clone();
                let query = request.uri().query().unwrap_or_default().to_owned();
                async move {
                    let (signed_in, outcome) = oneshot::channel();
                    drop(sender.send(Redirect { query, signed_in }).await);
                    Ok::<_, Infallible>(page(outcome.await.ok()))
                }
            });
            let service = LatestService::new(HttpService::new(service));
            callback.serving.spawn(listener.serve(service, callback.closing.clone()));
        }
        Ok(callback)
    }

    /// Waits for the redirect that answers this sign-in. Others are ignored, since any web page can cause them.
    pub async fn redirect(&mut self, pending: &Pending) -> Option<Redirect> {
        loop {
            let redirect = self.redirects.recv().await?;
            if pending.is_answered_by(&redirect.query) {
                return Some(redirect);
            }
        }
    }

    pub async fn close(mut self) {
        drop(self.redirects);
        self.closing.cancel();
        drop(timeout(CLOSE_TIMEOUT, self.serving.join_next()).await);
    }
}

/// The page that the browser is shown. It holds no untrusted text, so nothing needs escaping.
fn page(signed_in: Option<bool>) -> Response {
    let (status, title, text) = match signed_in {
        Some(true) => (StatusCode::OK, "Signed in", "You can close this tab."),
        Some(false) => (StatusCode::BAD_REQUEST, "Not signed in", "The terminal says why."),
        None => (StatusCode::NOT_FOUND, "Not this sign-in", "Open the address that the terminal shows."),
    };
    let html = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=color-scheme content='light dark'>\
         <title>{title} · Portico</title>\
         <body style='font:1rem system-ui;text-align:center;margin-top:30vh'><h1>{title}</h1><p>{text}"
    );
    (status, [(header::CACHE_CONTROL, "no-store"), (header::REFERRER_POLICY, "no-referrer")], Html(html))
        .into_response()
}
