//! Authenticates each request, and turns away those without a valid credential.
//!
//! A request that passes carries an `Arc<`[`Credential`]`>` among its extensions. With no credentials
//! configured, the layer lets everything through.
//!
//! ```
//! use std::sync::Arc;
//!
//! use http::{Request, Response, StatusCode};
//! use portico_config::{Access, Paths, StaticToken};
//! use portico_middleware::auth::AuthLayer;
//! use portico_protocol::Credential;
//! use portico_store::Store;
//! use tower::{Layer, ServiceExt, service_fn};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), http::Error> {
//! let token = StaticToken { caller: "ci".into(), entry: None, sha256: portico_oauth::sha256(b"secret") };
//! let access = Access { tokens: vec![token], ..Access::default() };
//! let layer = AuthLayer::new(&access, Paths::default(), Store::local("state".as_ref(), None));
//! let service = layer.layer(service_fn(|request: Request<()>| async move {
//!     let credential: &Arc<Credential> = request.extensions().get().unwrap();
//!     Response::builder().body(Vec::from(credential.caller.name()))
//! }));
//!
//! let anonymous = Request::post("/mcp").body(())?;
//! assert_eq!(service.clone().oneshot(anonymous).await?.status(), StatusCode::UNAUTHORIZED);
//!
//! let with_token = Request::post("/mcp").header("authorization", "Bearer secret").body(())?;
//! assert_eq!(service.oneshot(with_token).await?.body(), b"ci");
//! # Ok(())
//! # }
//! ```

mod rejection;
mod tickets;

use std::{
    borrow::Cow,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::{BoxFuture, Either};
use http::{HeaderMap, Request, Response, Uri, header::AUTHORIZATION};
use portico_config::{Access, Area, Paths, StaticToken};
use portico_oauth::{
    Digest, sha256,
    token::{TokenError, Verifier},
};
use portico_protocol::{Caller, CallerDetails, Credential, headers::REQUEST_ID};
use portico_store::{ReplicaId, Store};
use subtle::ConstantTimeEq;
use tower::{Layer, Service, ServiceExt};

use self::tickets::Tickets;

/// Applies [`Auth`].
#[derive(Clone)]
pub struct AuthLayer {
    authenticator: Option<Arc<Authenticator>>,
    store: Store,
}

impl AuthLayer {
    /// A layer that accepts these credentials.
    ///
    /// With OAuth it starts to fetch the issuer's keys, and so needs a runtime.
    pub fn new(access: &Access, paths: Paths, store: Store) -> Self {
        Self { authenticator: None, store }.reconfigured(access, paths)
    }

    /// A layer that accepts these credentials instead. Those that are gone, or whose policy entry
    /// has changed, are revoked, which ends their streams.
    pub fn reconfigured(&self, access: &Access, paths: Paths) -> Self {
        let previous = self.authenticator.as_deref();
        let earlier = previous.map_or(&[][..], |previous| &previous.tokens);
        let credential = |token: &StaticToken| {
            let lasting_name = Some(access.lasting_name(&token.caller)).filter(|name| *name != token.caller);
            let details = CallerDetails { lasting_name, ..CallerDetails::default() };
            let caller = Caller::with_entry(&token.caller, token.entry.as_deref()).with_details(details);
            let same = earlier.iter().find(|(digest, known)| {
                *digest == token.sha256 && known.caller == caller && known.caller.entry() == caller.entry()
            });
            same.map_or_else(|| Arc::new(Credential::without_expiry(caller)), |(_, known)| Arc::clone(known))
        };
        let tokens: Vec<_> = access.tokens.iter().map(|token| (token.sha256, credential(token))).collect();
        let is_kept = |known| tokens.iter().any(|(_, kept)| Arc::ptr_eq(known, kept));
        earlier.iter().filter(|(_, known)| !is_kept(known)).for_each(|(_, known)| known.revoked.cancel());

        let kept = previous.and_then(|previous| previous.jwt.clone()).filter(|jwt| jwt.reconfigure(access));
        let jwt = kept.or_else(|| Verifier::start(access, &self.store));
        let tickets =
            previous.map_or_else(|| Tickets::new(&self.store), |previous| Arc::clone(&previous.tickets));
        let authenticator =
            access.is_required().then(|| Arc::new(Authenticator { tokens, jwt, tickets, paths }));
        Self { authenticator, store: self.store.clone() }
    }

    /// The caller whom this token would admit at `/mcp`, for a page into which a person has typed it.
    pub async fn caller_of(&self, token: &str) -> Result<Caller, TokenError> {
        let authenticator = self.authenticator.as_ref().ok_or(TokenError::Missing)?;
        let verdict = authenticator.check_tokens([token.as_bytes().into()], Area::Gateway);
        let (credential, _) = authenticator.settle(verdict, Area::Gateway).await?;
        Ok(credential.caller.clone())
    }
}

impl<S> Layer<S> for AuthLayer {
    type Service = Auth<S>;

    fn layer(&self, inner: S) -> Auth<S> {
        Auth { inner, authenticator: self.authenticator.clone() }
    }
}

/// Authenticates requests.
#[derive(Clone)]
pub struct Auth<S> {
    inner: S,
    authenticator: Option<Arc<Authenticator>>,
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
        let Some(authenticator) = &self.authenticator else { return Either::Left(self.inner.call(request)) };
        let area = authenticator.paths.area(request.uri().path());
        if area.is_open() {
            return Either::Left(self.inner.call(request));
        }
        let verdict = authenticator.check(&request, area);
        if let Verdict::Admitted(credential, method) = verdict {
            admit(&mut request, credential, method);
            return Either::Left(self.inner.call(request));
        }
        let authenticator = Arc::clone(authenticator);
        let inner = self.inner.clone();
        let path = request.uri().path().to_owned();
        Either::Right(Box::pin(async move {
            let area = authenticator.paths.area(&path);
            match authenticator.settle(verdict, area).await {
                Ok((credential, method)) => admit(&mut request, credential, method),
                Err(error) => {
                    let oauth = authenticator.jwt.as_ref().map(|jwt| &jwt.oauth);
                    return Ok(rejection::respond(&error, oauth, area, request_id(&request)));
                }
            }
            inner.oneshot(request).await
        }))
    }
}

fn request_id<B>(request: &Request<B>) -> &str {
    request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok()).unwrap_or_default()
}

fn admit<B>(request: &mut Request<B>, credential: Arc<Credential>, by: &str) {
    tracing::debug!(request_id = %request_id(request), caller = %credential.caller.name(), by, "the caller is authenticated");
    request.extensions_mut().insert(credential);
}

struct Authenticator {
    tokens: Vec<(Digest, Arc<Credential>)>,
    jwt: Option<Arc<Verifier>>,
    tickets: Arc<Tickets>,
    paths: Paths,
}

/// What can be said of a request without waiting.
enum Verdict {
    /// The credential, and the kind of token that it came from.
    Admitted(Arc<Credential>, &'static str),
    Rejected(TokenError),
    /// A JWT that is not in the cache, and may need the issuer's keys.
    UnverifiedJwt(Arc<Verifier>, String),
    /// A ticket that only another replica can check, and the error if it is not valid.
    RemoteTicket(ReplicaId, String, TokenError),
}

impl Authenticator {
    /// All digests are compared, each in constant time, so timing says nothing of any token's content or length.
    fn static_token(&self, digest: &Digest) -> Option<&Arc<Credential>> {
        let matching = self.tokens.iter().filter(|(known, _)| known.ct_eq(digest).into());
        matching.fold(None, |_, (_, credential)| Some(credential))
    }

    fn check<B>(&self, request: &Request<B>, area: Area<'_>) -> Verdict {
        let error = match self.check_tokens(tokens_in(request.headers()), area) {
            Verdict::Rejected(error) => error,
            verdict => return verdict,
        };
        let in_query = |name| query_parameter(request.uri(), name);
        match area {
            // A browser's EventSource cannot set a header. A JWT is never accepted here: URLs get logged.
            Area::SseStream if let Some(key) = in_query("key") => match self.static_token(&sha256(&key)) {
                Some(credential) => Verdict::Admitted(self.tickets.issue(credential), "key in the URL"),
                None => unknown_token(false),
            },
            Area::SseMessage => {
                let ticket = String::from_utf8_lossy(&in_query("sessionId").unwrap_or_default()).into_owned();
                if let Some(replica) = self.tickets.remote_owner(&ticket) {
                    return Verdict::RemoteTicket(replica, ticket, error);
                }
                let credential = self.tickets.redeem(&ticket);
                credential.map_or(Verdict::Rejected(error), |it| Verdict::Admitted(it, "ticket"))
            }
            _ => Verdict::Rejected(error),
        }
    }

    /// A proxy in front may use `Authorization` for itself, so any one good token will do.
    fn check_tokens<'a>(&self, tokens: impl IntoIterator<Item = Cow<'a, [u8]>>, area: Area<'_>) -> Verdict {
        let mut verdict = Verdict::Rejected(TokenError::Missing);
        for token in tokens {
            let digest = sha256(&token);
            if let Some(credential) = self.static_token(&digest) {
                return Verdict::Admitted(Arc::clone(credential), "static token");
            }
            if let Some(jwt) = &self.jwt
                && memchr::memchr_iter(b'.', &token).count() == 2
                && let Ok(token) = str::from_utf8(&token)
            {
                verdict = match jwt.cached(&digest, area.upstream()) {
                    Some(Ok(credential)) => return Verdict::Admitted(credential, "cached JWT"),
                    Some(Err(error)) => Verdict::Rejected(error),
                    None => Verdict::UnverifiedJwt(Arc::clone(jwt), token.to_owned()),
                };
            } else if matches!(verdict, Verdict::Rejected(TokenError::Missing)) {
                verdict = unknown_token(self.jwt.is_some());
            }
        }
        verdict
    }

    /// Does whatever waiting a verdict needs.
    async fn settle(
        &self,
        verdict: Verdict,
        area: Area<'_>,
    ) -> Result<(Arc<Credential>, &'static str), TokenError> {
        Ok(match verdict {
            Verdict::Admitted(credential, method) => (credential, method),
            Verdict::Rejected(error) => return Err(error),
            Verdict::UnverifiedJwt(jwt, token) => (jwt.verify(&token, area.upstream()).await?, "JWT"),
            Verdict::RemoteTicket(replica, ticket, error) => {
                let caller = self.tickets.redeem_at(replica, ticket).await?.ok_or(error)?;
                // Only static tokens get tickets, and this replica knows the details of their callers too.
                let known = self.tokens.iter().find(|(_, known)| known.caller == caller);
                let caller =
                    caller.with_details(known.map(|(_, it)| it.caller.details().clone()).unwrap_or_default());
                (Arc::new(Credential::without_expiry(caller)), "another replica's ticket")
            }
        })
    }
}

/// The bearer token or Basic password, then the API key.
fn tokens_in(headers: &HeaderMap) -> impl Iterator<Item = Cow<'_, [u8]>> {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| {
        let (scheme, token) = value.as_bytes().split_at_checked("bearer ".len())?;
        scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii().into())
    });
    let password = || {
        let mut pair = portico_oauth::decode_basic(headers)?;
        Some(pair.split_off(memchr::memchr(b':', &pair)? + 1).into())
    };
    bearer.or_else(password).into_iter().chain(headers.get("x-api-key").map(|key| key.as_bytes().into()))
}

/// A query parameter. A `+` is not read as a space, since tokens in base64 are pasted into URLs as they are.
fn query_parameter<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, [u8]>> {
    let value = uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_encoding::percent_decode_str(value).into())
}

fn unknown_token(accepts_jwts: bool) -> Verdict {
    let kind = if accepts_jwts { "neither a configured one nor a JWT" } else { "not a configured one" };
    Verdict::Rejected(TokenError::Invalid(format!("the token is {kind}")))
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

    /// The credential that the service was given, or the status of the rejection.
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
