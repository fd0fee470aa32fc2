//! Encrypting bytes so that they can be read only with the secret key, and only in their own place.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};

use crate::{Error, Result};

pub struct Seal(RandomizedNonceKey);

impl Seal {
    pub fn new(key: &[u8; 32]) -> Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, key).map(Self).map_err(Error::new)
    }

    pub fn close(&self, place: &str, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = self.0.seal_in_place_append_tag(Aad::from(place), &mut bytes).map_err(Error::new)?;
        bytes.extend(nonce.as_ref());
        Ok(bytes)
    }

    pub fn open(&self, place: &str, mut bytes: Vec<u8>) -> Option<Vec<u8>> {
        let (sealed, nonce) = bytes.split_last_chunk_mut::<NONCE_LEN>()?;
        let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(place), sealed);
        let length = plain.ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }
}
