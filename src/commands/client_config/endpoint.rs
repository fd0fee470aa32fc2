//! How a client gets to the gateway of one configuration.

use std::{
    net::Ipv4Addr,
    path::{self, Path},
};

use anyhow::{Context, ensure};
use portico_config::{Config, Loaded, Sources, is_loopback};
use reqwest::Url;

use super::client::TOKEN_VARIABLE;
use crate::output;

pub enum Endpoint {
    Stdio { name: String, command: String, args: Vec<String> },
    Http { name: String, url: String, is_local: bool, has_tokens: bool, has_oauth: bool },
}

impl Endpoint {
    pub fn stdio(Loaded { path, inputs, .. }: &Loaded, sources: &Sources) -> anyhow::Result<Self> {
        let path = path.as_deref().unwrap_or(Path::new(""));
        let mut args = vec!["serve".into(), "--stdio".into(), "--config".into(), absolute(path)?];
        // The client starts elsewhere, where it would find only the `.env` beside the config.
        let mut files = sources.env_file.clone();
        if files.is_empty() {
            let read = inputs.iter().filter(|(file, contents)| file.ends_with(".env") && contents.is_some());
            files.extend(read.map(|(file, _)| file.clone()));
            if files == [path.with_file_name(".env")] {
                files.clear();
            }
        }
        for file in files {
            args.extend(["--env-file".into(), absolute(&file)?]);
        }
        args.extend(sources.profile.iter().map(|profile| format!("--profile={profile}")));
        let name = server_name(sources.profile.as_deref());
        Ok(Self::Stdio { name, command: absolute(&std::env::current_exe()?)?, args })
    }

    pub fn http(config: &Config, profile: Option<&str>) -> Self {
        let mut address = config.listen_addr;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let path = profile.map_or("mcp".into(), |profile| format!("mcp/{profile}"));
        let (url, is_local) = match &config.public_url {
            Some(base) => (format!("{base}{path}"), base.host_str().is_some_and(is_loopback)),
            None => (format!("{scheme}://{address}/{path}"), address.ip().is_loopback()),
        };
        Self::over_http(url, is_local, config, profile, false)
    }

    /// The gateway at a URL that was typed, which is either its base or one of its MCP endpoints.
    pub fn at(url: &Url, config: &Config, profile: Option<&str>, with_token: bool) -> anyhow::Result<Self> {
        let mut segments: Vec<_> = url.path().split('/').filter(|segment| !segment.is_empty()).collect();
        if !segments.iter().rev().take(2).any(|segment| *segment == "mcp") {
            segments.push("mcp");
        }
        ensure!(
            profile.is_none() || segments.last() == Some(&"mcp"),
            "--url names an endpoint below /mcp already; leave that part out, or --profile"
        );
        segments.extend(profile);
        let mut endpoint = url.clone();
        endpoint.set_path(&segments.join("/"));
        let is_local = url.host_str().is_some_and(is_loopback);
        Ok(Self::over_http(endpoint.into(), is_local, config, profile, with_token))
    }

    fn over_http(
        url: String,
        is_local: bool,
        config: &Config,
        profile: Option<&str>,
        with_token: bool,
    ) -> Self {
        Self::Http {
            name: server_name(profile),
            url,
            is_local,
            has_tokens: with_token || !config.access.tokens.is_empty(),
            has_oauth: config.access.oauth.is_some(),
        }
    }

    /// What the client calls the server.
    pub fn name(&self) -> &str {
        let (Self::Stdio { name, .. } | Self::Http { name, .. }) = self;
        name
    }

    /// Prints what must be done besides pasting the snippet.
    pub fn advise(&self) {
        let Self::Http { url, has_tokens, .. } = self else {
            return output::warn(
                "the client will not inherit this shell's variables, and may have another PATH; \
                 keep what the config needs in its .env",
            );
        };
        if Url::parse(url).is_ok_and(|url| url.port() == Some(0)) {
            output::warn("port 0 is another port on every start; give `listen_addr` a fixed one");
        }
        if *has_tokens {
            output::remark(format_args!(
                "The token is not shown: `portico token` prints it. Where a snippet names {TOKEN_VARIABLE}, \
                 set that in the client's environment."
            ));
        }
    }
}

/// Reads `--url`. Anything besides a host and a path is refused, since it could be a secret and would be printed.
pub fn parse_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| {
        let has_more = url.authority().contains('@') || url.query().is_some() || url.fragment().is_some();
        matches!(url.scheme(), "http" | "https") && !has_more
    };
    let url = Url::parse(text).ok().filter(is_plain);
    url.ok_or("expected a URL such as https://gw.example.com, with no user, query or fragment")
}

/// Each profile has a name of its own, so that one client can have several.
fn server_name(profile: Option<&str>) -> String {
    profile.map_or("portico".into(), |profile| format!("portico-{profile}"))
}

fn absolute(path: &Path) -> anyhow::Result<String> {
    let path = path::absolute(path)?;
    path.to_str()
        .map(String::from)
        .with_context(|| format!("{path:?} is not UTF-8, so no client can name it"))
}
