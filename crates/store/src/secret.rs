//! The secret key, from which every key that signs or encrypts is derived.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    sync::OnceLock,
};

use aws_lc_rs::hmac;
use portico_config::{check_folder, create_private_folder};
use portico_protocol::random_id;
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, Result, error::Kind};

pub const FILE_NAME: &str = "secret_key";
const MIN_LENGTH: usize = 16;

pub struct SecretKey {
    folder: PathBuf,
    key: OnceLock<hmac::Key>,
}

fn hmac_key(secret: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.trim().as_bytes())
}

impl SecretKey {
    pub fn new(folder: &Path, configured: Option<SecretString>) -> Self {
        let key = configured.map(|secret| hmac_key(secret.expose_secret()).into()).unwrap_or_default();
        Self { folder: folder.to_owned(), key }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(FILE_NAME)
    }

    fn error(&self, source: io::Error) -> Error {
        Error::new(Kind::KeyFile { path: self.path(), source })
    }

    /// Finds out whether there is a key or one could be generated, and generates none.
    pub fn check(&self) -> Result<()> {
        if self.key.get().is_some() || self.path().exists() {
            return self.derive("check").map(drop);
        }
        check_folder(&self.folder).map_err(|error| self.error(error))
    }

    pub fn derive(&self, purpose: &str) -> Result<[u8; 32]> {
        let Some(key) = self.key.get() else {
            let secret = read_or_generate(&self.folder, &self.path()).map_err(|error| self.error(error))?;
            self.key.get_or_init(|| hmac_key(&secret));
            return self.derive(purpose);
        };
        let tag = hmac::sign(key, purpose.as_bytes());
        Ok(std::array::from_fn(|position| tag.as_ref()[position]))
    }
}

fn read_or_generate(folder: &Path, path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        create_private_folder(folder)?;
        // The file is private, and appears whole. If two gateways race, the first one's file stays.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", random_id())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
    }
    let secret = fs::read_to_string(path)?;
    if secret.trim().len() < MIN_LENGTH {
        Err(io::Error::new(ErrorKind::InvalidData, "the file is too short to be a key"))
    } else {
        Ok(secret)
    }
}
