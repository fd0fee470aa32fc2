//! The `openapi` key of an upstream.

use std::{fs, path::PathBuf, time::SystemTime};

use url::Url;

use super::{Field, Table};
use crate::{Result, value};

/// An upstream that is a REST API.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct OpenApi {
    /// What describes it.
    pub document: ApiDocument,
    /// Whether its address is the document's first server. The upstream's URL is then only that of the document.
    pub uses_first_server: bool,
}

/// Where an OpenAPI document is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ApiDocument {
    /// A file, with the time of its last change, by which a reload notices a new version.
    File(PathBuf, Option<SystemTime>),
    /// An `http` or `https` URL.
    Url(Url),
}

/// Also returns the document's own URL.
pub(super) fn read(field: Field<'_>, upstream: &Table<'_>, has_url: bool) -> Result<(OpenApi, Url)> {
    if let Some(other) = upstream.get("kind").or(upstream.get("protocol")) {
        return Err(other.error("cannot go with `openapi`"));
    }
    let text = field.parse(value::non_empty)?;
    let (document, url) = if text.contains("://") {
        let url = field.parse(value::http_url)?;
        field.scope.secrets().consider_text("", url.as_str());
        if url.authority().contains('@') {
            return Err(field.error("cannot hold a user or a password; set `url` and `headers`"));
        }
        (ApiDocument::Url(url.clone()), url)
    } else {
        let path = field.resolve(&text);
        let url = Url::from_file_path(&path).map_err(|()| field.error("must be a file's path or a URL"))?;
        let changed = fs::metadata(&path).and_then(|file| file.modified()).ok();
        (ApiDocument::File(path, changed), url)
    };
    Ok((OpenApi { document, uses_first_server: !has_url }, url))
}
