//! Digests of secrets, and Basic credentials.

use aws_lc_rs::digest::{SHA256, digest};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use http::{HeaderMap, header::AUTHORIZATION};

/// A SHA-256 digest.
pub type Digest = [u8; 32];

/// The digest by which a token is compared and cached.
pub fn sha256(bytes: &[u8]) -> Digest {
    digest(&SHA256, bytes).as_ref().try_into().expect("SHA-256 has 32 bytes")
}

/// The SHA-256 digest in base64url. It is stored instead of a random secret, and is also PKCE's `S256`.
pub fn hashed(secret: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(sha256(secret.as_bytes()))
}

/// The `user:password` of an `Authorization: Basic` header.
pub fn decode_basic(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked("basic ".len())?;
    BASE64_STANDARD.decode(encoded.trim_ascii()).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))
}
