//! Secrets that are less safe than they look.

use std::path::Path;

use portico_config::{CallerValues, Command, Config, Launch, Loaded};
use portico_protocol::redact::{MIN_IN_RESULTS, is_distinctive};

use super::Finding;

pub fn check(Loaded { config, inputs, .. }: &Loaded) -> Vec<Finding> {
    let with_secrets = inputs.iter().filter(|(_, contents)| {
        let text = String::from_utf8_lossy(contents.as_deref().unwrap_or_default());
        config.secrets.values.iter().any(|secret| text.contains(secret))
    });
    let files = with_secrets.map(|(path, _)| path.as_path()).chain(config.tls_key_files());
    let readable = files.filter(|path| others_can_read(path)).map(|path| {
        let problem = "holds a secret, and other users can read it; run `chmod 600` on it";
        Finding::new("readable_secret", format_args!("{} {problem}", path.display()))
    });
    readable.chain(too_short(config)).collect()
}

#[cfg(unix)]
fn others_can_read(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o044 != 0)
}

#[cfg(not(unix))]
fn others_can_read(_: &Path) -> bool {
    false
}

fn too_short(config: &Config) -> impl Iterator<Item = Finding> {
    let secrets = config.secrets.values.iter().filter(|_| config.secrets.in_results);
    secrets.filter(|secret| !is_distinctive(secret)).map(|secret| {
        let setting = setting_of(secret, config).unwrap_or_else(|| "the config".into());
        let message = format!(
            "a secret in {setting} has under {MIN_IN_RESULTS} characters, so results have it redacted at most \
             after its name or as a URL's password; use a longer one"
        );
        Finding::new("short_secret", message)
    })
}

/// Names the setting that holds a secret, since the secret itself cannot be quoted.
fn setting_of(secret: &str, config: &Config) -> Option<String> {
    let holds = |value: Option<&str>| value.is_some_and(|value| value.contains(secret));
    config.upstreams.iter().find_map(|upstream| {
        let key = match &upstream.launch {
            Launch::Command(command) => {
                let Command { env, args, .. } = command.fill(CallerValues::as_written());
                match env.iter().find(|(_, value)| *value == secret) {
                    Some((name, _)) => format!("env.{}", name.display()),
                    None => {
                        args.iter().any(|argument| holds(argument.to_str())).then(|| "args".to_owned())?
                    }
                }
            }
            Launch::Remote(remote) => {
                format!("headers.{}", remote.headers.iter().find(|(_, value)| holds(value.to_str().ok()))?.0)
            }
            Launch::RelayOnly | Launch::Blocked(_) => return None,
        };
        Some(format!("`{key}` of upstream `{}`", upstream.name))
    })
}
