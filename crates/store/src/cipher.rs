//! Authenticated encryption. Bytes decrypt only with the same `context`, such as the key that they are stored under.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use portico_protocol::random_bytes;

use crate::{Error, Result};

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Result<Self> {
        UnboundKey::new(&AES_256_GCM, key).map(LessSafeKey::new).map(Self).map_err(Error::other)
    }

    pub fn encrypt(&self, context: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        // The nonce comes from the system, because AWS-LC's own generator takes tens of milliseconds to seed.
        let nonce: [u8; NONCE_LEN] = random_bytes();
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(context), &mut bytes)
            .map_err(Error::other)?;
        bytes.extend(nonce);
        Ok(bytes)
    }

    /// Encrypts a copy that has room for the tag and the nonce, so that a large one is not copied again as it grows.
    pub fn encrypt_copy(&self, context: &str, bytes: &[u8]) -> Result<Vec<u8>> {
        let mut copy = Vec::with_capacity(bytes.len() + AES_256_GCM.tag_len() + NONCE_LEN);
        copy.extend_from_slice(bytes);
        self.encrypt(context, copy)
    }

    pub fn decrypt(&self, context: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let (encrypted, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(context), encrypted);
        let length = plain.ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_encryption_has_its_own_nonce() {
        let cipher = Cipher::new(&[7; 32]).unwrap();
        let [first, second] = [(); 2].map(|()| cipher.encrypt("key", b"value".into()).unwrap());
        assert_ne!(first, second);
        assert_eq!(cipher.decrypt("key", first).unwrap(), b"value");
        assert_eq!(cipher.decrypt("another key", second), None);
    }
}
