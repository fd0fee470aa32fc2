//! The `search` key.

use url::Url;

use super::{Table, credentials, declare::declare};
use crate::{Result, debug::debug_only, is_cleartext, value};

declare! {
    /// How tools are found in `lazy` mode.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Search, read from (table) {
        /// An OpenAI-compatible endpoint, with which tools are found by their meaning too.
        embeddings: Option<EmbeddingEndpoint> {
            shape: Nested(EmbeddingEndpoint::KEYS); read: table.nested("embeddings", read_endpoint)?.flatten();
        }
        /// Whether tools are embedded before anyone searches, which is of no use to a command that serves no clients.
        embeds_ahead: bool { read: table.scope.serves; }
    }
}

declare! {
    /// The service that turns texts into vectors.
    #[derive(Clone, PartialEq, Eq)]
    pub struct EmbeddingEndpoint, read from (table) {
        /// The API's base address, to which /embeddings is added, such as `http://127.0.0.1:11434/v1`.
        url: Url { shape: Text; parse: embeddings_url; required: "`search.embeddings` needs a `url`"; }
        /// The name of the embedding model.
        model: String { shape: Text; parse: value::text; required: "`search.embeddings` needs a `model`"; }
        /// The key, which is sent as a bearer token.
        api_key: Option<String> { shape: Text; parse: value::text; }
    }
}

debug_only!(EmbeddingEndpoint { model });

/// Returns `None` in a command that serves no clients and lacks the variables.
fn read_endpoint(table: &Table<'_>) -> Result<Option<EmbeddingEndpoint>> {
    table.every("api_key").try_for_each(credentials::conceal)?;
    for field in &table.fields {
        if !table.scope.serves && !field.expand()?.unset.is_empty() {
            return Ok(None);
        }
    }
    let endpoint = EmbeddingEndpoint::read(table)?;
    table.scope.secrets().consider_text("", endpoint.url.as_str());
    if let Some(address) =
        table.get("url").filter(|_| endpoint.api_key.is_some() && is_cleartext(&endpoint.url))
    {
        table.scope.warn(address.warning("would carry the api_key over plain HTTP; use https"));
    }
    Ok(Some(endpoint))
}

/// Providers document either the base or the whole address, so both are taken.
fn embeddings_url(text: &str) -> value::Parsed<Url> {
    let mut url = value::http_url(text)?;
    let path = url.path().trim_end_matches('/');
    let path = format!("{}/embeddings", path.strip_suffix("/embeddings").unwrap_or(path));
    url.set_path(&path);
    Ok(url)
}
