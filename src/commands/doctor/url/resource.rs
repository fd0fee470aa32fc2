//! The endpoint's own metadata (RFC 9728), which names its issuer.

use portico_oauth::{Challenge, Metadata, resource_metadata_urls};
use reqwest::Url;

use super::{Probe, Report, Step};

/// Looks where the challenge says, or else in the usual places. A gateway with static tokens alone has none.
pub async fn find(
    Probe { url, .. }: &Probe,
    challenge: &Challenge,
    report: &mut Report,
) -> Result<Option<Metadata>, Step> {
    let Some(named) = &challenge.resource_metadata else {
        let detail = "the 401's challenge has no resource_metadata";
        for location in resource_metadata_urls(url) {
            match Metadata::fetch(&location).await {
                Ok(metadata) => {
                    let fix = format!("It was found at {location}, but not every client looks there.");
                    report.add(Step::warn("challenge", detail, fix));
                    return Ok(Some(metadata));
                }
                Err(error) if error.status.is_some() => {}
                Err(_) => break,
            }
        }
        let fix = "The gateway takes only static tokens. In the connector's Request headers, set Authorization to \
                   Bearer and a token. That section is a beta which not every organization has, and all who use \
                   the connector share the token. Add `login` to the gateway's config to let each person sign in.";
        report.add(Step::warn("challenge", detail, fix));
        report.needs_static_token = true;
        return Ok(None);
    };
    let Some(location) =
        Url::parse(named).ok().filter(|location| matches!(location.scheme(), "http" | "https"))
    else {
        let detail = format!("the challenge's resource_metadata is {named}, which is no URL");
        return Err(Step::fail("challenge", detail, "Have the proxy pass WWW-Authenticate on as it is."));
    };
    report.add(Step::ok("challenge", format_args!("401, which leads to {location}")));
    let metadata = Metadata::fetch(&location).await.map_err(|error| {
        let fix = if location.origin() == url.origin() {
            format!("Have the proxy pass {} to the gateway, with no login of its own.", location.path())
        } else {
            let base = base(url);
            format!("That is where `public_url` leads. Publish the gateway there, or set it to {base}.")
        };
        Step::unanswered("resource", &error, fix)
    })?;
    Ok(Some(metadata))
}

/// The `public_url` of a gateway whose endpoint is `url`.
fn base(url: &Url) -> &str {
    let path = url.path().trim_end_matches('/');
    let prefix = path.strip_suffix("/mcp").or_else(|| Some(path.rsplit_once("/mcp/")?.0)).unwrap_or(path);
    &url.as_str()[..url.as_str().len() - url.path().len() + prefix.len()]
}

pub fn check(url: &Url, metadata: &Metadata) -> Step {
    let Some(resource) = metadata.url("resource") else {
        let fix =
            "Something other than the gateway answers there. Have the proxy pass /.well-known/ on to it.";
        return Step::fail("resource", "the metadata names no resource", fix);
    };
    if resource == *url {
        return Step::ok("resource", "the metadata's resource is this URL");
    }
    let own = base(url);
    let otherwise = format!(", or if {own} is the public one, set `public_url` to it");
    let otherwise = if base(&resource) == own { "" } else { &otherwise };
    let fix = format!("Use exactly {resource} as the connector's URL{otherwise}.");
    Step::fail("resource", format_args!("the metadata's resource is {resource}, not {url}"), fix)
}

/// The first issuer that the metadata lists, which is the only one that clients try.
pub fn issuer(metadata: &Metadata) -> Result<String, Step> {
    let issuers = metadata.list("authorization_servers").unwrap_or_default();
    issuers.first().map(ToString::to_string).ok_or_else(|| {
        let fix = "Add `login` or `oauth` to the gateway's config.";
        Step::fail("issuer", "the metadata lists no authorization_servers", fix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_public_url_is_what_comes_before_the_endpoint() {
        for (url, expected) in [
            ("https://mcp", "https://mcp"),
            ("https://h/mcp/", "https://h"),
            ("https://h/mcp/time", "https://h"),
            ("https://h:8443/tools", "https://h:8443/tools"),
            ("https://h/mcp/mcp", "https://h/mcp"),
        ] {
            assert_eq!(base(&url.parse().unwrap()), expected);
        }
    }
}
