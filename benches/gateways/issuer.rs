//! An OAuth issuer with one fixed key.

use std::time::SystemTime;

use anyhow::Result;
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

pub const RESOURCE: &str = "https://gw.example.com/mcp";

fn key() -> Result<Ed25519KeyPair> {
    Ok(Ed25519KeyPair::from_seed_unchecked(&[7; 32])?)
}

pub fn keys() -> Result<Value> {
    Ok(
        json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "kid": "k", "x": BASE64_URL_SAFE_NO_PAD.encode(key()?.public_key())}]}),
    )
}

/// Signs a token that is about as long as a real issuer's.
pub fn token(issuer: &str, subject: &str) -> Result<String> {
    let expiry = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs() + 3600;
    let groups: Vec<_> = (0..24).map(|number| format!("group-number-{number}")).collect();
    let claims = json!({"iss": issuer, "aud": RESOURCE, "sub": subject, "exp": expiry, "groups": groups});
    let signed = [json!({"alg": "EdDSA", "kid": "k"}), claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key()?.sign(signed.as_bytes()))))
}
