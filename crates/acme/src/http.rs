//! Requests to the authority, with the same proxies and trusted certificates as the program's others.

use std::{error::Error, pin::Pin, time::Duration};

use bytes::Bytes;
use http::{Request, Response, header::RETRY_AFTER};
use http_body_util::{BodyExt, Limited};
use instant_acme::{BodyWrapper, BytesResponse, HttpClient};
use portico_net::{Proxy, client_builder, explain, tls};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

type BoxError = Box<dyn Error + Send + Sync>;

/// An order takes a dozen requests every few weeks, so no connection is kept between them.
pub struct Http;

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, instant_acme::Error>> + Send>> {
        Box::pin(async {
            let host = request.uri().host().unwrap_or_default().to_owned();
            send(request).await.map_err(|error| {
                instant_acme::Error::Other(format!("cannot reach {host}: {}", explain(&*error)).into())
            })
        })
    }
}

async fn send(request: Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, BoxError> {
    let (head, body) = request.into_parts();
    let request = reqwest::Request::try_from(Request::from_parts(head, body.collect().await?.to_bytes()))?;
    tls::load_trusted_certificates().await;
    let proxy = Proxy::for_url(request.url())?;
    let client = client_builder(proxy.as_ref())?.https_only(true).timeout(REQUEST_TIMEOUT).build()?;

    let (mut parts, body) = Response::from(client.execute(request).await?).into_parts();
    // The library adds this to the present time, and would panic at a huge number. It has its own pauses too.
    parts.headers.remove(RETRY_AFTER);
    let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?.to_bytes();
    Ok(BytesResponse { parts, body: Box::new(body) })
}
