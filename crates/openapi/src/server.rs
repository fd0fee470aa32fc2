//! Where a document says that its API is.

use url::{ParseError, Url};

use crate::{
    document::{Document, Node, Version},
    error::{DocumentError, quoted},
};

const MAX_URL_BYTES: usize = 8 << 10;

/// The first server's URL, which may be relative, or else the reason why it has none.
#[derive(Debug)]
pub struct Server(Result<String, String>);

impl Server {
    pub fn first(document: &Document<'_>) -> Self {
        Self(match document.root.items_of("servers").first() {
            _ if document.version == Version::Swagger2 => Ok(swagger_url(document.root)),
            Some(server) => with_default_variables(server),
            None => Ok("/".into()),
        })
    }

    pub fn url(&self, document_url: Option<&Url>) -> Result<Url, DocumentError> {
        let text = self.0.as_ref().map_err(|reason| DocumentError::Server(reason.clone()))?;
        let parsed = match document_url {
            None if text.starts_with("//") => Url::parse(&format!("https:{text}")),
            _ => Url::options().base_url(document_url).parse(text),
        };
        let reason = match parsed {
            Ok(mut url) if matches!(url.scheme(), "http" | "https") => {
                url.set_fragment(None);
                return Ok(url);
            }
            Ok(_) => "is not an HTTP URL".into(),
            Err(ParseError::RelativeUrlWithoutBase) => "names no host".into(),
            Err(error) => format!("is not a URL: {error}"),
        };
        Err(DocumentError::Server(format!("{} {reason}", quoted(text))))
    }
}

fn swagger_url(root: &Node<'_>) -> String {
    let path = root.text_of("basePath").unwrap_or_default().trim_start_matches('/');
    let Some(host) = root.text_of("host").filter(|host| !host.is_empty()) else { return format!("/{path}") };
    let is_offered = |scheme: &&str| root.items_of("schemes").iter().any(|one| one.text() == Some(scheme));
    match ["https", "http"].into_iter().find(is_offered) {
        Some(scheme) => format!("{scheme}://{host}/{path}"),
        None => format!("//{host}/{path}"),
    }
}

fn with_default_variables(server: &Node<'_>) -> Result<String, String> {
    let mut rest = server.text_of("url").filter(|url| !url.is_empty()).unwrap_or("/");
    let mut url = String::new();
    while let Some((before, after)) = rest.split_once('{')
        && let Some((name, after)) = after.split_once('}')
    {
        let default = server.get("variables").and_then(|variables| variables.get(name)?.text_of("default"));
        url.extend([before, default.ok_or_else(|| format!("has no default for {}", quoted(name)))?]);
        if url.len() > MAX_URL_BYTES {
            return Err("has a URL of over 8 KiB".into());
        }
        rest = after;
    }
    Ok(url + rest)
}
