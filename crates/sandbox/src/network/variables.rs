//! The variables that point a child at its proxy, and those that they replace.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    net::{Ipv4Addr, SocketAddrV4},
};

use portico_net::{Proxy, ProxyError};
use url::Url;

type Environment = BTreeMap<OsString, OsString>;

/// Where the child finds the proxy. The port is above those that the kernel hands out, and no server is known for it.
pub const PROXY_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 61128);
/// Some programs read only one spelling. npm's own variables are set too, since they outrank a proxy in `.npmrc`.
const PROXY_VARIABLES: [&str; 6] =
    ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "npm_config_proxy", "npm_config_https_proxy"];
/// The variables that configure a proxy, in lower case and without any `npm_config_` or `pip_` before them.
const REPLACED: [&str; 7] =
    ["http_proxy", "https_proxy", "all_proxy", "ftp_proxy", "no_proxy", "noproxy", "proxy"];
const OWN_LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// The proxy variables that the child would have had without its sandbox. They may hold a password.
pub struct OuterProxy(Environment);

impl OuterProxy {
    /// Takes the variables out of a child's environment.
    pub fn take_from(env: &mut Environment) -> Self {
        Self(env.extract_if(.., |name, _| is_replaced(name)).collect())
    }

    pub fn for_url(&self, url: &Url) -> Result<Option<Proxy>, ProxyError> {
        Proxy::choose(url, |name| self.0.get(OsStr::new(name))?.to_str().map(String::from))
    }
}

fn is_replaced(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_lowercase().replace('-', "_");
    let setting = name.strip_prefix("npm_config_").or(name.strip_prefix("pip_"));
    // A bare `PROXY` is the server's own setting.
    name != "proxy" && REPLACED.contains(&setting.unwrap_or(&name))
}

/// Points a child at its proxy. To the child, `localhost` is its own loopback unless `proxies_loopback`.
pub fn point_at_proxy(env: &mut Environment, proxies_loopback: bool) {
    let url = format!("http://{PROXY_ADDRESS}");
    env.extend(PROXY_VARIABLES.map(|name| (name.into(), url.clone().into())));
    let direct: &[&str] = if proxies_loopback { &[] } else { &OWN_LOOPBACK };
    env.extend(["NO_PROXY", "no_proxy"].map(|name| (name.into(), direct.join(",").into())));
    env.insert("NODE_USE_ENV_PROXY".into(), "1".into());

    // Java reads no proxy variable. Of two options with one name, it takes the last.
    let options = env.entry("JAVA_TOOL_OPTIONS".into()).or_default();
    for scheme in ["http", "https"] {
        options.push(format!(" -D{scheme}.proxyHost={}", PROXY_ADDRESS.ip()));
        options.push(format!(" -D{scheme}.proxyPort={}", PROXY_ADDRESS.port()));
    }
    if proxies_loopback {
        options.push(" -Dhttp.nonProxyHosts=");
    }
}
