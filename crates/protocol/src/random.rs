//! Values that cannot be guessed.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

/// 192 random bits, as text that is safe in a URL.
pub fn random_id() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the system provides random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}
