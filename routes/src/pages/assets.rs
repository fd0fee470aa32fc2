//! The styles and scripts, which are part of the binary.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::LazyLock,
};

use axum::{
    extract::Path,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header};
use rust_embed::Embed;

#[derive(Embed)]
#[folder = "assets/admin"]
struct Assets;

/// A digest of all assets, which is part of their URL. Scripts can then import each other by relative paths, and
/// browsers can cache them for good.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    let files = Assets::iter().filter_map(|name| Assets::get(&name));
    files.for_each(|file| file.metadata.sha256_hash().hash(&mut hasher));
    format!("{:016x}", hasher.finish())
});

/// Where the pages below `base` find an asset.
pub fn url(base: &str, name: &str) -> String {
    format!("{base}/assets/{}/{name}", *VERSION)
}

/// Serves `<version>/<name>`.
pub async fn serve(path: Option<Path<String>>) -> Response {
    let path = path.map(|Path(path)| path).unwrap_or_default();
    let (version, name) = path.split_once('/').unwrap_or_default();
    let media_type = match name.rsplit('.').next() {
        Some("css") => Some("text/css; charset=utf-8"),
        Some("js") => Some("text/javascript; charset=utf-8"),
        Some("svg") => Some("image/svg+xml"),
        _ => None,
    };
    let Some((media_type, file)) = media_type.zip(Assets::get(name)) else {
        return (StatusCode::NOT_FOUND, "There is no such file.").into_response();
    };
    // During a rollout the page may have come from a replica of another version.
    let caching = if version == *VERSION { "max-age=31536000, immutable" } else { "no-store" };
    ([(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, caching)], file.data).into_response()
}
