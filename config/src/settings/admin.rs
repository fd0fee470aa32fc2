//! The `admin` key, and the variables that override it.

use secrecy::{ExposeSecret, SecretString};

use super::{Table, credentials, declare::declare, environment};
use crate::{ConfigError, Result, Transport, Warning, report::Location, value};

const SHORTEST_GOOD_PASSWORD: usize = 8;

declare! {
    /// Who may log in at `/admin`, and what they find there.
    #[derive(Clone, Debug)]
    pub struct Admin, read from (table) {
        /// Whether it is served.
        enabled { shape: Switch; }
        /// The name to log in with; admin by default.
        username: String { shape: Text; read: username(table)?; default: "admin".into(); }
        /// What `portico hash-password` prints.
        password_hash { shape: Text; part_of: password; }
        /// The password itself, in place of password_hash.
        password: Password { shape: Text; read: password(table)?; }
        /// Whether it has a shell.
        terminal: bool { shape: Switch; parse: value::boolean; default: false; }
    }
}

/// A password in the form in which it was configured.
#[derive(Clone, Debug)]
pub enum Password {
    /// Its text.
    Plain(SecretString),
    /// Its argon2 hash.
    Hash(SecretString),
}

impl Password {
    /// The text or the hash.
    pub fn expose(&self) -> &str {
        let (Self::Plain(secret) | Self::Hash(secret)) = self;
        secret.expose_secret()
    }
}

/// The settings, if the UI is on and there is a listener to serve it.
pub(super) fn read(gateway: &Table<'_>, transport: Transport) -> Result<Option<Admin>> {
    let table = gateway.table("admin")?;
    table.refuse_unknown(Admin::KEYS)?;
    for field in ["password", "password_hash"].into_iter().filter_map(|key| table.get(key)) {
        credentials::conceal(field)?;
    }
    let is_served = table.scope.serves && transport == Transport::Http && is_enabled(&table)?;
    is_served.then(|| Admin::read(&table)).transpose()
}

fn username(table: &Table<'_>) -> Result<Option<String>> {
    match table.scope.variables.non_empty("ADMIN_USERNAME") {
        Some(name) => Ok(Some(name.trim().to_owned())),
        None => table.parse("username", value::text),
    }
}

fn is_enabled(table: &Table<'_>) -> Result<bool> {
    match table.scope.variables.non_empty("ENABLE_ADMIN_UI") {
        Some(text) => environment::switch("ENABLE_ADMIN_UI", text),
        None => Ok(table.parse("enabled", value::boolean)?.unwrap_or(false)),
    }
}

fn password(table: &Table<'_>) -> Result<Password> {
    let missing = || {
        ConfigError::new(
            "the admin UI is on but has no password; set admin.password_hash to what `portico hash-password` \
             prints, or set ADMIN_PASSWORD",
        )
    };
    let text = match (table.scope.variables.non_empty("ADMIN_PASSWORD"), table.get("password")) {
        (Some(text), _) => text.to_owned(),
        (None, Some(field)) if table.get("password_hash").is_some() => {
            return Err(field.error("cannot go with `password_hash`"));
        }
        (None, Some(field)) => field.text()?,
        (None, None) => {
            let hash = table.parse("password_hash", value::password_hash)?;
            return hash.map(|hash| Password::Hash(hash.into())).ok_or_else(missing);
        }
    };
    if text.trim().is_empty() {
        return Err(missing());
    }
    environment::refuse_unexpanded(&Location::Setting("the admin password"), &text)?;
    if text.chars().count() < SHORTEST_GOOD_PASSWORD {
        table.scope.warn(Warning::new(format_args!(
            "the admin password has fewer than {SHORTEST_GOOD_PASSWORD} characters, and whoever guesses it can run commands"
        )));
    }
    table.scope.secrets().add(&text);
    Ok(Password::Plain(text.into()))
}
