//! Rewrites the response's head on its way to the client.

use http::{HeaderMap, HeaderValue, StatusCode, header};
use portico_config::is_loopback;
use portico_protocol::{FailureReason, forwarding::remove_hop_by_hop};
use url::{Position, Url};

use super::{Mount, is_own_cookie};

/// Headers with which a response would speak for the gateway's whole origin.
const ORIGIN_WIDE: &[&str] = &[
    "alt-svc",
    "clear-site-data",
    "nel",
    "refresh",
    "report-to",
    "service-worker-allowed",
    "strict-transport-security",
];

/// `request_path` is what the target was asked for. An error says why the response cannot be passed on.
pub fn rewrite(
    status: StatusCode,
    headers: &mut HeaderMap,
    request_path: &str,
    mount: &Mount,
) -> Result<(), (FailureReason, &'static str)> {
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        let why = "is behind a proxy that wants credentials; check those in HTTP_PROXY";
        return Err((FailureReason::Unauthorized, why));
    }
    // git takes a 401 to mean that the token it sent is wrong, and erases it.
    if status == StatusCode::UNAUTHORIZED && mount.owns_credentials {
        let why = "refused the relay's credentials; check its relay_headers";
        return Err((FailureReason::Unauthorized, why));
    }
    remove_hop_by_hop(headers);
    if let Some(location) = headers.remove(header::LOCATION) {
        let inside =
            str::from_utf8(location.as_bytes()).ok().and_then(|text| relayed_link(text, request_path, mount));
        match inside.and_then(|path| path.try_into().ok()) {
            Some(location) => drop(headers.insert(header::LOCATION, location)),
            // git would follow it, and take the gateway's token along.
            None if status.is_redirection() => {
                return Err((FailureReason::BadResponse, "redirected to a place outside the relay"));
            }
            None => {}
        }
    }
    remove_where(headers, |_, value| mount.is_credential_in(value.as_bytes()));
    let cookies = headers.get_all(header::SET_COOKIE).iter();
    let cookies: Vec<_> = cookies.filter_map(|cookie| scoped_cookie(cookie, mount)).collect();
    remove_where(headers, |name, _| {
        name == "set-cookie" || name.starts_with("access-control-") || ORIGIN_WIDE.contains(&name)
    });
    cookies.into_iter().for_each(|cookie| _ = headers.append(header::SET_COOKIE, cookie));
    // A page gets an origin of its own and no scripts. Policies add up, so the target's cannot loosen this.
    headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(())
}

pub fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&str, &HeaderValue) -> bool) {
    let unwanted = headers.iter().filter(|(name, value)| is_unwanted(name.as_str(), value));
    let names: Vec<_> = unwanted.map(|(name, _)| name.clone()).collect();
    names.iter().for_each(|name| drop(headers.remove(name)));
}

/// A path at the target as the client would reach it.
fn gateway_path(path: &str, mount: &Mount) -> Option<String> {
    let rest = path
        .strip_prefix(mount.base())
        .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))?;
    Some(format!("{}{rest}", mount.path))
}

/// The path at the gateway for a link that the target wrote, unless the link leads outside the relay.
pub fn relayed_link(location: &str, request_path: &str, mount: &Mount) -> Option<String> {
    let target = &mount.relay.url;
    let request_path =
        Url::parse(&format!("{}{request_path}", target.origin().ascii_serialization())).ok()?;
    let location = request_path.join(location).ok()?;
    let is_local = |url: &Url| url.host_str().is_some_and(is_loopback);
    let is_target = location.origin() == target.origin()
        || is_local(&location) && is_local(target) && location.port() == target.port();
    gateway_path(&location[Position::BeforePath..], mount).filter(|_| is_target)
}

/// The cookie for this relay's paths alone, unless it would pass for one of the gateway's.
fn scoped_cookie(cookie: &HeaderValue, mount: &Mount) -> Option<HeaderValue> {
    let mut parts = cookie.to_str().ok()?.split(';').map(str::trim);
    // A cookie with no name is sent back as its bare value, which may look like any name.
    let pair = parts.next().filter(|pair| !is_own_cookie(pair.trim_start_matches(['=', ' ']).as_bytes()))?;
    let mut kept = vec![pair];
    let mut path = None;
    for attribute in parts {
        match attribute.split_once('=') {
            Some((name, value)) if name.trim().eq_ignore_ascii_case("path") => {
                path = gateway_path(value.trim(), mount)
            }
            Some((name, _)) if name.trim().eq_ignore_ascii_case("domain") => {}
            _ => kept.push(attribute),
        }
    }
    format!("{}; Path={}", kept.join("; "), path.as_ref().unwrap_or(&mount.path)).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rewrite::tests::mount;

    fn after(status: u16, name: &'static str, value: &'static str) -> Result<Option<String>, FailureReason> {
        let mut headers =
            HeaderMap::from_iter([(http::HeaderName::from_static(name), HeaderValue::from_static(value))]);
        rewrite(
            status.try_into().unwrap(),
            &mut headers,
            "/repos/a/info/refs?x",
            &mount("http://127.0.0.1:4610/repos"),
        )
        .map_err(|(reason, _)| reason)?;
        Ok(headers.get(name).map(|value| value.to_str().unwrap().to_owned()))
    }

    #[test]
    fn a_redirect_stays_inside_the_relay_or_is_refused() {
        for location in [
            "/repos/b?y#z",
            "../../b?y#z",
            "http://127.0.0.1:4610/repos/b?y#z",
            "http://localhost:4610/repos/b?y#z",
        ] {
            assert_eq!(after(302, "location", location), Ok(Some("/gw/git/http/b?y#z".into())), "{location}");
        }
        for location in
            ["/repos/../admin", "/reposx", "//example.com/repos/b", "http://127.0.0.1:4611/repos/b"]
        {
            assert_eq!(after(302, "location", location), Err(FailureReason::BadResponse), "{location}");
        }
        assert_eq!(after(201, "location", "/elsewhere"), Ok(None));
    }

    #[test]
    fn a_response_cannot_speak_for_the_gateways_origin() {
        let cookie = |value| after(200, "set-cookie", value).unwrap();
        assert_eq!(
            cookie("a=1; Path=/; Domain=example.com; HttpOnly").unwrap(),
            "a=1; HttpOnly; Path=/gw/git/http"
        );
        assert_eq!(cookie("a=1; path=/repos/x").unwrap(), "a=1; Path=/gw/git/http/x");
        assert_eq!([cookie("portico_admin=1"), cookie("=portico_admin=1")], [None, None]);
        assert_eq!(cookie("__Host-portico_browser=1"), None);
        assert_eq!(after(200, "clear-site-data", "\"*\""), Ok(None));
        assert_eq!(after(401, "www-authenticate", "Basic"), Err(FailureReason::Unauthorized));
    }
}
