//! Values that cannot be guessed.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

/// Random bytes from the operating system.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system provides random numbers");
    bytes
}

/// 192 random bits, as text that is safe in a URL.
pub fn random_id() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random_bytes::<24>())
}
