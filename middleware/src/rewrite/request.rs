//! Rewrites the request on its way to the target.

use std::borrow::Cow;

use http::{HeaderValue, Method, header};
use percent_encoding::percent_decode;
use portico_protocol::{
    CallError, Relayed,
    forwarding::{list_items, remove_hop_by_hop},
};

use super::{CREDENTIAL_HEADERS, Mount, is_own_cookie, response::remove_where};

/// How many layers of percent-encoding are looked through. A path with more is refused.
const MAX_DECODINGS: usize = 4;

pub fn rewrite(request: &mut Relayed, mount: &Mount) -> Result<(), CallError> {
    if could_escape_base(request.path.split('?').next().unwrap_or_default()) {
        return Err(CallError::invalid_params("The path must not hold \"..\", however it is spelt"));
    }
    // The answer to TRACE is the request, with the target's credentials in it.
    if request.method == Method::CONNECT || request.method == Method::TRACE && !mount.relay.headers.is_empty()
    {
        return Err(CallError::invalid_params(format_args!("{} is not relayed", request.method)));
    }
    request.path.insert_str(0, mount.base());
    if !request.path.starts_with('/') {
        request.path.insert(0, '/');
    }

    let headers = &mut request.headers;
    remove_hop_by_hop(headers);
    // The listener answers `Expect` when the body is first read, and the HTTP client sets the target's `Host`.
    let credentials = CREDENTIAL_HEADERS.into_iter().filter(|_| mount.owns_credentials);
    credentials.chain(["expect", "host"]).for_each(|name| drop(headers.remove(name)));
    let cookies = list_items(headers, header::COOKIE, b';');
    let kept = cookies.filter(|cookie| !is_own_cookie(cookie)).collect::<Vec<_>>().join(&b"; "[..]);
    headers.remove(header::COOKIE);
    if let Some(kept) = HeaderValue::from_bytes(&kept).ok().filter(|kept| !kept.is_empty()) {
        headers.insert(header::COOKIE, kept);
    }
    // CGI programs and many frameworks cannot tell `X_User` from `X-User`.
    let skeleton = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    remove_where(headers, |name, _| {
        mount
            .relay
            .headers
            .keys()
            .any(|own| own.as_str().bytes().map(skeleton).eq(name.bytes().map(skeleton)))
    });
    headers.extend(mount.relay.headers.clone());
    Ok(())
}

/// Whether any server might read a path as leaving its base. Some decode twice, some take a backslash for
/// a slash, and some ignore what follows a semicolon.
fn could_escape_base(path: &str) -> bool {
    let mut path = Cow::Borrowed(path.as_bytes());
    for _ in 0..MAX_DECODINGS {
        let Cow::Owned(decoded) = Cow::from(percent_decode(&path)) else {
            let mut segments = path.split(|byte| b"/\\".contains(byte));
            return segments.any(|segment| {
                let name = segment.split(|byte| b";\0".contains(byte)).next().unwrap_or_default();
                name.trim_ascii() == b".."
            });
        };
        path = decoded.into();
    }
    true
}

#[cfg(test)]
mod tests {
    use portico_protocol::Transfer;

    use super::*;
    use crate::rewrite::tests::mount;

    fn rewritten(mount: &Mount, path: &str, headers: &[(&'static str, &'static str)]) -> Option<Relayed> {
        let headers = headers
            .iter()
            .map(|(name, value)| (name.parse().unwrap(), HeaderValue::from_static(value)))
            .collect();
        let mut request = Relayed {
            method: Method::GET,
            path: path.into(),
            headers,
            git: None,
            transfer: Transfer::new(Default::default()),
        };
        rewrite(&mut request, mount).ok().map(|()| request)
    }

    #[test]
    fn a_path_is_put_below_the_base_as_it_is_unless_it_could_escape() {
        let root = mount("http://h");
        let below = mount("http://h/repos/");
        let path = |mount, path| rewritten(mount, path, &[]).map(|request| request.path);
        assert_eq!(path(&below, "/a%2Fb//c..d/./?x=../y").unwrap(), "/repos/a%2Fb//c..d/./?x=../y");
        assert_eq!([path(&root, "?q").unwrap(), path(&below, "").unwrap()], ["/?q", "/repos"]);
        for escaping in [
            "/..",
            "/a/../../b",
            "/%2e%2E/",
            "/..%2fx",
            "/a\\..\\b",
            "/%252e%252e/",
            "/..;x/",
            "/..%00/",
            "/%25252525252e",
        ] {
            assert_eq!(path(&below, escaping), None, "{escaping}");
        }
    }

    #[test]
    fn the_gateways_credentials_and_cookies_give_way_to_the_targets() {
        let mut mount = mount("http://h");
        mount.relay.headers.insert("x-token", HeaderValue::from_static("theirs"));
        let sent = [
            ("authorization", "Bearer ours"),
            ("x-api-key", "ours"),
            ("x-token", "forged"),
            ("x_token", "forged"),
            ("cookie", "a=1; portico_admin=2"),
            ("cookie", "__Host-portico_known=4; b=3"),
            ("connection", "x-hop, x-token"),
            ("x-hop", "1"),
            ("git-protocol", "version=2"),
        ];
        let headers = rewritten(&mount, "/", &sent).unwrap().headers;
        let mut lines: Vec<_> =
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
        lines.sort();
        assert_eq!(lines, ["cookie: a=1; b=3", "git-protocol: version=2", "x-token: theirs"]);
    }
}
