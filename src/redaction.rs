//! Tells the redactor which secrets to look for: those of the configuration, and the gateway's own keys.

use std::{fs, sync::Arc, time::Duration};

use portico_config::{Config, Secrets};
use portico_protocol::{
    Target,
    redact::{Redactor, is_distinctive},
};
use portico_store::Store;

const KEY_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A redactor for the secrets of a configuration.
pub fn redactor(config: &Config) -> anyhow::Result<Redactor> {
    let Secrets { values, suspects, patterns, in_results, .. } = &config.secrets;
    Ok(Redactor::with_named(values, suspects, patterns, *in_results, config.secrets.by_name())?)
}

/// Has the keys that the gateway keeps in files redacted, since a file server among the upstreams can read them.
pub fn learn_key_files(config: &Config, redactor: &Redactor) {
    let files =
        [config.state_dir.join("secret_key")].into_iter().chain(config.tls_key_files().map(Into::into));
    let keys: Vec<_> =
        files.filter(|path| path.is_file()).filter_map(|path| fs::read_to_string(path).ok()).collect();
    if !keys.is_empty() {
        redactor.learn(Target::GATEWAY, keys.iter().map(|key| key.trim()).filter(|key| is_distinctive(key)));
    }
}

/// If the `secret_key` file cannot be written yet, as on a full disk, has it redacted once it has been.
pub fn learn_key_once_stored(config: Arc<Config>, store: Store, redactor: Arc<Redactor>) {
    if store.key("check").is_err() {
        tokio::spawn(async move {
            while store.key("check").is_err() {
                tokio::time::sleep(KEY_RETRY_INTERVAL).await;
            }
            learn_key_files(&config, &redactor);
        });
    }
}
