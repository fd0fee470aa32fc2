//! Tokens that clients hold for the gateway and cannot alter.

use std::time::SystemTime;

use aws_lc_rs::{constant_time::verify_slices_are_equal, hmac};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Serialize, de::DeserializeOwned};

/// A time in seconds since 1970, as tokens have it.
pub fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Signs and checks tokens. Any gateway with the same key accepts them.
pub struct Signer(hmac::Key);

impl Signer {
    /// A signer with this secret.
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    /// A token that holds `claims`, readable by anyone, and is valid only in the same `context`.
    pub(crate) fn sign(&self, context: &[&str], claims: &impl Serialize) -> String {
        let body = BASE64_URL_SAFE_NO_PAD.encode(portico_protocol::Json::of(claims).text());
        format!("{body}.{}", self.signature(context, &body))
    }

    pub(crate) fn verify<T: DeserializeOwned>(&self, context: &[&str], token: &str) -> Option<T> {
        let (body, signature) = token.split_once('.')?;
        verify_slices_are_equal(self.signature(context, body).as_bytes(), signature.as_bytes()).ok()?;
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(body).ok()?).ok()
    }

    fn signature(&self, context: &[&str], body: &str) -> String {
        let mut mac = hmac::Context::with_key(&self.0);
        for part in context.iter().chain([&body]) {
            // With its length first, no part can lend characters to its neighbour.
            mac.update(&(part.len() as u64).to_be_bytes());
            mac.update(part.as_bytes());
        }
        BASE64_URL_SAFE_NO_PAD.encode(mac.sign())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_with_its_key_its_context_and_all_its_characters() {
        let signer = Signer::new(b"one");
        let token = signer.sign(&["ab", "c"], &7);
        assert_eq!(signer.verify(&["ab", "c"], &token), Some(7));
        assert_eq!(signer.verify::<u8>(&["a", "bc"], &token), None);
        assert_eq!(Signer::new(b"two").verify::<u8>(&["ab", "c"], &token), None);
        for position in 0..token.len() {
            let mut altered = token.clone();
            altered.replace_range(
                position..=position,
                if &token[position..=position] == "A" { "B" } else { "A" },
            );
            assert_eq!(signer.verify::<u8>(&["ab", "c"], &altered), None, "{altered}");
        }
    }
}
