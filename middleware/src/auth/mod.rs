//! Finds out who is calling, and turns away those who cannot say.
//!
//! A request that passes carries an `Arc<`[`Credential`]`>` among its extensions. With no credentials
//! configured, the layer lets everything through.
//!
//! ```
//! use portico_middleware::auth::AuthLayer;
//! use tower::ServiceBuilder;
//!
//! let store = portico_store::Store::local("state".as_ref(), None);
//! let stack = ServiceBuilder::new().layer(AuthLayer::new(&Default::default(), Default::default(), store));
//! ```

mod claims;
mod denial;
mod issuer;
mod jwt;
mod own;
mod presented;
mod revocation;
mod tickets;

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::{BoxFuture, Either};
use http::{Request, Response};
use portico_config::{Access, Area, Paths, StaticToken};
use portico_protocol::{Caller, Credential};
use portico_store::{ReplicaId, Store};
use subtle::ConstantTimeEq;
use tower::{Layer, Service, ServiceExt};

pub use self::{
    claims::Claims,
    issuer::Issuer,
    own::{AccessToken, TokenKey},
    revocation::revoke_tokens,
};
use self::{denial::Denial, jwt::Verifier, tickets::Tickets};

type Digest = [u8; 32];

/// Applies [`Auth`].
#[derive(Clone)]
pub struct AuthLayer {
    gatekeeper: Option<Arc<Gatekeeper>>,
    store: Store,
}

impl AuthLayer {
    /// A layer that accepts these credentials.
    ///
    /// With OAuth it starts to fetch the issuer's keys, and so needs a runtime.
    pub fn new(access: &Access, paths: Paths, store: Store) -> Self {
        Self { gatekeeper: None, store }.reconfigured(access, paths)
    }

    /// A layer that accepts these credentials instead. Those that are gone, or have another policy entry
    /// now, are revoked, which ends their streams.
    pub fn reconfigured(&self, access: &Access, paths: Paths) -> Self {
        let previous = self.gatekeeper.as_deref();
        let earlier = previous.map_or(&[][..], |previous| &previous.tokens);
        let credential = |token: &StaticToken| {
            let caller = Caller::with_entry(&token.caller, token.entry.as_deref());
            let same = earlier.iter().find(|(digest, known)| {
                *digest == token.sha256 && known.caller == caller && known.caller.entry() == caller.entry()
            });
            (
                token.sha256,
                same.map_or_else(
                    || Arc::new(Credential::without_expiry(caller)),
                    |(_, known)| Arc::clone(known),
                ),
            )
        };
        let tokens: Vec<_> = access.tokens.iter().map(credential).collect();
        let gone =
            earlier.iter().filter(|(_, known)| !tokens.iter().any(|(_, kept)| Arc::ptr_eq(known, kept)));
        gone.for_each(|(_, known)| known.revoked.cancel());

        let kept = previous.and_then(|previous| previous.jwt.clone()).filter(|jwt| jwt.reconfigure(access));
        let jwt = kept.or_else(|| Verifier::start(access, &self.store));
        let tickets =
            previous.map_or_else(|| Tickets::new(&self.store), |previous| Arc::clone(&previous.tickets));
        let gatekeeper = access.is_required().then(|| Arc::new(Gatekeeper { tokens, jwt, tickets, paths }));
        Self { gatekeeper, store: self.store.clone() }
    }
}

impl<S> Layer<S> for AuthLayer {
    type Service = Auth<S>;

    fn layer(&self, inner: S) -> Auth<S> {
        Auth { inner, gatekeeper: self.gatekeeper.clone() }
    }
}

/// Authenticates requests.
#[derive(Clone)]
pub struct Auth<S> {
    inner: S,
    gatekeeper: Option<Arc<Gatekeeper>>,
}

impl<S, In, Out> Service<Request<In>> for Auth<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: From<Vec<u8>>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = Either<S::Future, BoxFuture<'static, Result<Response<Out>, S::Error>>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let Some(gatekeeper) = &self.gatekeeper else { return Either::Left(self.inner.call(request)) };
        let area = gatekeeper.paths.area(request.uri().path());
        if matches!(area, Area::Admin | Area::Probe | Area::Discovery | Area::SignIn) {
            return Either::Left(self.inner.call(request));
        }
        let verdict = gatekeeper.recognise(&request, area);
        if let Verdict::Decided(Ok(credential)) = verdict {
            request.extensions_mut().insert(credential);
            return Either::Left(self.inner.call(request));
        }
        let (gatekeeper, inner, path) =
            (Arc::clone(gatekeeper), self.inner.clone(), request.uri().path().to_owned());
        Either::Right(Box::pin(async move {
            let area = gatekeeper.paths.area(&path);
            let decided = match verdict {
                Verdict::Decided(decided) => decided,
                Verdict::Unverified(jwt, token) => {
                    jwt.verify(&token, sha256(token.as_bytes()), area.upstream()).await
                }
                Verdict::Ticket(home, ticket, denial) => {
                    gatekeeper.tickets.redeem_at(home, ticket, denial).await
                }
            };
            match decided {
                Ok(credential) => drop(request.extensions_mut().insert(credential)),
                Err(denial) => {
                    return Ok(denial.respond(gatekeeper.jwt.as_ref().map(|jwt| &jwt.oauth), area));
                }
            }
            inner.oneshot(request).await
        }))
    }
}

struct Gatekeeper {
    tokens: Vec<(Digest, Arc<Credential>)>,
    jwt: Option<Arc<Verifier>>,
    tickets: Arc<Tickets>,
    paths: Paths,
}

enum Verdict {
    Decided(Result<Arc<Credential>, Denial>),
    /// A JWT that has not been seen before, and may need the issuer's keys.
    Unverified(Arc<Verifier>, String),
    /// A ticket that only another replica can vouch for, and the denial if it does not.
    Ticket(ReplicaId, String, Denial),
}

fn sha256(bytes: &[u8]) -> Digest {
    let mut sum = Digest::default();
    sum.copy_from_slice(digest(&SHA256, bytes).as_ref());
    sum
}

impl Gatekeeper {
    /// Digests are compared, all of them and in constant time, so timing says nothing of any token's
    /// content or length.
    fn static_token(&self, digest: &Digest) -> Option<&Arc<Credential>> {
        self.tokens.iter().fold(
            None,
            |found, (known, credential)| if known.ct_eq(digest).into() { Some(credential) } else { found },
        )
    }

    fn recognise<B>(&self, request: &Request<B>, area: Area<'_>) -> Verdict {
        let mut verdict = Verdict::Decided(Err(Denial::Anonymous));
        // A proxy in front may use `Authorization` for itself, so any one good credential will do.
        for token in presented::in_headers(request.headers()) {
            let digest = sha256(&token);
            if let Some(credential) = self.static_token(&digest) {
                return Verdict::Decided(Ok(Arc::clone(credential)));
            }
            let jwt = self
                .jwt
                .as_ref()
                .zip(str::from_utf8(&token).ok())
                .filter(|_| memchr::memchr_iter(b'.', &token).count() == 2);
            verdict = match (jwt, verdict) {
                (Some((jwt, token)), _) => match jwt.remembered(&digest, area.upstream()) {
                    Some(Ok(credential)) => return Verdict::Decided(Ok(credential)),
                    Some(denied) => Verdict::Decided(denied),
                    None => Verdict::Unverified(Arc::clone(jwt), token.to_owned()),
                },
                (None, Verdict::Decided(Err(Denial::Anonymous))) => {
                    Verdict::Decided(Err(Denial::unknown_token(self.jwt.is_some())))
                }
                (None, earlier) => earlier,
            };
        }
        let in_query = |name| presented::in_query(request.uri(), name);
        let by_query = match area {
            // A browser's EventSource cannot set a header. A JWT is never accepted here: URLs get logged.
            Area::SseStream => in_query("key").map(|key| {
                self.static_token(&sha256(&key))
                    .map(|credential| self.tickets.issue(credential))
                    .ok_or(Denial::unknown_token(false))
            }),
            Area::SseMessage => {
                let ticket = String::from_utf8_lossy(&in_query("sessionId").unwrap_or_default()).into_owned();
                if let (Some(home), Verdict::Decided(Err(denial))) =
                    (self.tickets.elsewhere(&ticket), &verdict)
                {
                    return Verdict::Ticket(home, ticket, denial.clone());
                }
                self.tickets.redeem(&ticket).map(Ok)
            }
            _ => None,
        };
        match (by_query, verdict) {
            (Some(decided), Verdict::Decided(Err(_))) => Verdict::Decided(decided),
            (_, verdict) => verdict,
        }
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;
    use tower::service_fn;

    use super::*;

    fn layer() -> AuthLayer {
        let token = StaticToken { caller: "ci".into(), entry: None, sha256: sha256(b"a+b/c") };
        AuthLayer::new(
            &Access { tokens: vec![token], ..Access::default() },
            Paths { prefix: "/gw".into(), ..Paths::default() },
            Store::local("unused".as_ref(), None),
        )
    }

    /// The credential that the service was given, or the status of the refusal.
    async fn attempt(
        layer: &AuthLayer,
        uri: &str,
        headers: &[(&str, &str)],
    ) -> Result<Option<Arc<Credential>>, StatusCode> {
        let stub = service_fn(|request: Request<()>| async {
            Ok::<_, ()>(Response::from_parts(Response::new(()).into_parts().0, Vec::new())).map(
                |mut response| {
                    *response.extensions_mut() = request.into_parts().0.extensions;
                    response
                },
            )
        });
        let request =
            headers.iter().fold(Request::get(uri), |request, (name, value)| request.header(*name, *value));
        let mut response = layer.layer(stub).oneshot(request.body(()).unwrap()).await.unwrap();
        if response.status().is_success() {
            Ok(response.extensions_mut().remove())
        } else {
            Err(response.status())
        }
    }

    #[tokio::test]
    async fn a_token_is_taken_from_any_of_three_headers() {
        let proxy = ("authorization", "Basic cHJveHk6cHc=");
        for headers in [
            &[("authorization", "bearer  a+b/c")][..],
            &[("authorization", "Basic Z2l0OmErYi9j")],
            &[proxy, ("x-api-key", "a+b/c")],
        ] {
            assert_eq!(
                attempt(&layer(), "/mcp", headers).await.unwrap().unwrap().caller.name(),
                "ci",
                "{headers:?}"
            );
        }
        for wrong in ["Bearer a+b/", "Bearer a+b/cd", "Bearer ", "a+b/c", "Basic YStiL2M6"] {
            assert_eq!(
                attempt(&layer(), "/mcp", &[("authorization", wrong)]).await.unwrap_err(),
                401,
                "{wrong}"
            );
        }
    }

    #[tokio::test]
    async fn only_the_probes_and_the_metadata_are_open() {
        for open in ["/healthz", "/gw/readyz", "/.well-known/oauth-protected-resource/mcp"] {
            assert!(attempt(&layer(), open, &[]).await.unwrap().is_none(), "{open}");
        }
        for closed in [
            "/",
            "/metrics",
            "/healthz/../mcp",
            "/gwhealthz",
            "/mcp/healthz",
            "/mcp?key=a+b/c",
            "/message?key=a+b/c",
        ] {
            assert_eq!(attempt(&layer(), closed, &[]).await.unwrap_err(), 401, "{closed}");
        }
    }

    #[tokio::test]
    async fn a_key_opens_a_stream_whose_ticket_posts_to_it_until_it_ends() {
        let layer = layer();
        let stream = attempt(&layer, "/sse?x=1&key=a+b%2Fc", &[]).await.unwrap().unwrap();
        let query = format!("?sessionId={}", stream.ticket.as_ref().unwrap());
        assert!(attempt(&layer, &format!("/message{query}"), &[]).await.is_ok());
        assert!(attempt(&layer, &format!("/mcp{query}"), &[]).await.is_err());
        drop(stream);
        assert!(attempt(&layer, &format!("/message{query}"), &[]).await.is_err());
    }
}
