//! The key that signs session ids and handles.

use std::{
    fs,
    io::{self, ErrorKind, Write},
    path::Path,
};

use portico_config::Config;
use portico_protocol::random_id;
use portico_routes::Signer;
use secrecy::ExposeSecret;

const FILE_NAME: &str = "secret_key";
const MIN_LENGTH: usize = 16;

pub fn signer(config: &Config) -> Signer {
    if let Some(secret) = &config.secret_key {
        return Signer::new(secret.expose_secret().as_bytes());
    }
    // A read-only home must not keep the gateway from serving: clients only have to initialize again.
    let secret = stored(&config.state_dir).unwrap_or_else(|error| {
        let path = config.state_dir.join(FILE_NAME);
        tracing::warn!("sessions will not survive a restart: cannot keep a key in {}: {error}; set state_dir or secret_key", path.display());
        random_id()
    });
    Signer::new(secret.trim().as_bytes())
}

fn stored(folder: &Path) -> io::Result<String> {
    let path = folder.join(FILE_NAME);
    if !path.try_exists()? {
        portico_config::create_private_folder(folder)?;
        // Readable by its owner alone, and whole when it appears. Of two gateways, the first one's stays.
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{}", random_id())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
    }
    let secret = fs::read_to_string(path)?;
    if secret.trim().len() < MIN_LENGTH {
        Err(io::Error::other("the file is too short to be a key"))
    } else {
        Ok(secret)
    }
}
