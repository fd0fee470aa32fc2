//! The cookies of one session with an upstream, by which a balancer finds the server that holds the session.

use std::sync::{Arc, OnceLock};

use cookie_store::{CookieStore, RawCookie};
use dashmap::DashMap;
use http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;
use portico_protocol::Caller;
use url::Url;

const MAX_COOKIES: usize = 50;
/// The limit on one `Set-Cookie` header, with its attributes.
const MAX_COOKIE_BYTES: usize = 4096;
/// The limit on all names and values together. Servers commonly refuse a header of 8 KiB.
const MAX_TOTAL_BYTES: usize = 7000;
const MAX_CALLERS: usize = 16_384;

/// A cookie jar, of which each transport has its own. An upstream's two handshakes run at once and may reach
/// different servers, so in a shared jar the later cookie would lead the earlier session to the wrong server.
#[derive(Default)]
pub struct Cookies(OnceLock<Mutex<CookieStore>>);

impl Cookies {
    /// Whether the upstream has never set a cookie.
    pub fn is_unused(&self) -> bool {
        self.0.get().is_none()
    }

    /// Adds to a request's `Cookie` header. A cookie that the configuration has put there is not replaced.
    pub fn add_to(&self, headers: &mut HeaderMap, url: &Url) {
        let Some(store) = self.0.get() else { return };
        let configured = headers.get(header::COOKIE).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let mut pairs: Vec<_> = configured.iter().map(|pairs| pairs.to_string()).collect();
        let is_configured = |name: &str| {
            let mut pairs = configured.iter().flat_map(|pairs| pairs.split(';'));
            pairs.any(|pair| pair.split('=').next().map(str::trim) == Some(name))
        };
        let store = store.lock();
        let stored = store.get_request_values(url).filter(|(name, _)| !is_configured(name));
        pairs.extend(stored.map(|(name, value)| format!("{name}={value}")));
        let value = HeaderValue::try_from(pairs.join("; ")).ok();
        if let Some(mut value) = value.filter(|value| !value.is_empty()) {
            value.set_sensitive(true);
            headers.insert(header::COOKIE, value);
        }
    }

    /// Takes in a response's `Set-Cookie` headers. When there is no room, the cookies that came first stay.
    pub fn store_from(&self, headers: &HeaderMap, url: &Url) {
        for line in headers.get_all(header::SET_COOKIE).iter().filter(|line| line.len() <= MAX_COOKIE_BYTES) {
            let Ok(Ok(cookie)) = str::from_utf8(line.as_bytes()).map(RawCookie::parse) else { continue };
            let mut store = self.0.get_or_init(Mutex::default).lock();
            // Copying leaves out what has expired, which the store would keep for ever.
            let mut next = CookieStore::default();
            store.iter_unexpired().for_each(|kept| _ = next.insert(kept.clone(), url));
            _ = next.insert_raw(&cookie, url);
            let sizes = || next.iter_unexpired().map(|cookie| cookie.name().len() + cookie.value().len());
            if sizes().count() <= MAX_COOKIES && sizes().sum::<usize>() <= MAX_TOTAL_BYTES {
                *store = next;
            }
        }
    }
}

/// A jar for each caller on a link that they share. A cookie may stand for a caller's state or its sign-in.
#[derive(Default)]
pub struct CallerCookies(DashMap<Caller, Arc<Cookies>, foldhash::fast::RandomState>);

impl CallerCookies {
    pub fn of(&self, caller: &Caller) -> Arc<Cookies> {
        if let Some(jar) = self.0.get(caller) {
            return Arc::clone(&jar);
        }
        if self.0.len() >= MAX_CALLERS {
            let any = self.0.iter().next().map(|jar| jar.key().clone());
            any.inspect(|evicted| _ = self.0.remove(evicted));
        }
        Arc::clone(&self.0.entry(caller.clone()).or_default())
    }

    pub fn forget(&self, is_dropped: impl Fn(&Caller) -> bool) {
        self.0.retain(|caller, _| !is_dropped(caller));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent_after(lines: impl IntoIterator<Item = String>, configured: Option<&'static str>) -> String {
        let cookies = Cookies::default();
        let url = "http://a.test/api/mcp".parse().unwrap();
        let set = lines.into_iter().map(|line| (header::SET_COOKIE, line.parse().unwrap())).collect();
        cookies.store_from(&set, &url);
        let mut headers =
            configured.map(|value| (header::COOKIE, value.parse().unwrap())).into_iter().collect();
        cookies.add_to(&mut headers, &url);
        headers[header::COOKIE].to_str().unwrap().to_owned()
    }

    #[test]
    fn only_cookies_that_are_for_the_url_and_in_date_go_back() {
        let lines = [
            "a=old",
            "a=\"new%20\"",
            "b=1",
            "b=; Max-Age=0",
            "c=1; Path=/other",
            "d=1; Domain=b.test",
            "e=1; Secure",
            "own=theirs",
        ];
        assert_eq!(sent_after(lines.map(String::from), Some("own=ours")), "own=ours; a=\"new%20\"");
    }

    #[test]
    fn a_flood_of_cookies_is_bounded_and_the_first_can_still_change() {
        for size in [1, 3000] {
            let flood = (0..200).map(|number| format!("c{number}={}", "x".repeat(size)));
            let sent = sent_after(["pin=1".into()].into_iter().chain(flood).chain(["pin=2".into()]), None);
            assert!(sent.contains("pin=2") && sent.len() < 8000 && sent.split(';').count() <= MAX_COOKIES);
        }
    }
}
