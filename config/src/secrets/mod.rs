//! Which configured values are secrets.

pub mod literal;
mod names;
mod unused;
mod values;

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;
use portico_protocol::redact::{MASK, is_marked};
use serde_json::{Map, Value};

use self::{
    names::is_secret,
    values::{is_ordinary, key_in_webhook},
};
pub(crate) use self::{names::says_secret, unused::include_unused};
use crate::{ConfigError, Result, debug::debug_only, report::quoted};

/// A variable this long is kept out of logs whatever its name.
pub(crate) const LONG_VALUE: usize = 20;

/// What must not appear in the gateway's output.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    /// Credentials of the gateway and its upstreams.
    pub values: Vec<String>,
    /// Long values of variables, and what looks like a key. They may or may not be secret, so they are never touched in results.
    pub suspects: Vec<String>,
    /// Regular expressions, known to be valid.
    pub patterns: Vec<String>,
    /// Whether content for clients is redacted, and not only logs and errors.
    pub in_results: bool,
    /// Each secret, after the name of the variable, header or flag that holds it. The name is empty where there is none.
    named: Vec<(String, String)>,
}

debug_only!(Secrets {});

impl Secrets {
    /// Takes in the secrets of another configuration, with their names.
    pub fn include(&mut self, other: &Self) {
        other.values.iter().for_each(|value| push_new(&mut self.values, value.clone()));
        other.suspects.iter().for_each(|value| push_new(&mut self.suspects, value.clone()));
        other.named.iter().for_each(|named| push_new(&mut self.named, named.clone()));
    }

    /// Takes in what was found in values that have a [mark](literal::REFERENCE_MARK) for each personal variable.
    /// What has one in it is no secret of the config's, since each caller supplies that part.
    pub(crate) fn include_unmarked(&mut self, mut found: Self) {
        let is_whole = |text: &String| !text.contains(literal::REFERENCE_MARK);
        found.values.retain(is_whole);
        found.suspects.retain(is_whole);
        found.named.retain(|(_, value)| is_whole(value));
        self.include(&found);
    }

    /// The names of the variables, headers and flags whose values count as secrets, in order.
    pub fn names(&self) -> BTreeSet<&str> {
        self.by_name().map(|(name, _)| name).filter(|name| !name.is_empty()).collect()
    }

    /// Each name with its secret.
    pub fn by_name(&self) -> impl Iterator<Item = (&str, &str)> {
        self.named.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Refuses a credential that anyone could guess, because redaction has left it in the place of the real one.
    pub(crate) fn refuse_redacted(&self) -> Result<()> {
        let Some(value) = self.values.iter().find(|value| is_redacted(value)) else { return Ok(()) };
        let named = self.by_name().find(|(name, secret)| secret == value && !name.is_empty());
        let holder = named.map_or("a token, a password or a key".into(), |(name, _)| quoted(name));
        Err(ConfigError::new(format_args!(
            "{holder} holds what redaction leaves in the place of a secret; put the real value back"
        )))
    }

    fn add_named(&mut self, name: &str, value: &str) {
        if !value.trim().is_empty() {
            push_new(&mut self.named, (name.to_owned(), value.trim().to_owned()));
        }
        self.add(value);
    }

    pub(crate) fn add(&mut self, value: &str) {
        if !value.trim().is_empty() {
            push_new(&mut self.values, value.trim().to_owned());
        }
    }

    /// Takes in any secret in a variable, an `env` entry, a header or a flag, judging by its name and its value.
    pub(crate) fn consider(&mut self, name: &str, value: &str) {
        let value = value.trim();
        let after = |scheme: &str| {
            let (first, token) = value.split_once(' ')?;
            Some(token.trim()).filter(|token| first.eq_ignore_ascii_case(scheme) && !token.contains(' '))
        };
        if let Ok(members) = serde_json::from_str(value) {
            self.consider_members(&members);
        }
        if !is_secret(name, value) {
            if let Some(key) = key_in_webhook(value).filter(|_| name.to_ascii_lowercase().contains("webhook"))
            {
                self.add_named(name, key);
            }
            if let Some(token) = after("bearer").filter(|token| !is_ordinary(token)) {
                self.add_named(name, token);
            }
            return self.consider_text(name, value);
        }
        self.add_named(name, ["bearer", "basic", "token"].into_iter().find_map(after).unwrap_or(value));
        if name.to_ascii_lowercase().contains("cookie") {
            let cookies = value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1));
            cookies.filter(|cookie| cookie.len() >= 8).for_each(|cookie| self.add_named(name, cookie));
        }
    }

    /// Takes in a value such as `{"Authorization": "Bearer x"}`.
    fn consider_members(&mut self, members: &Map<String, Value>) {
        for (name, value) in members {
            match value {
                Value::String(text) => self.consider(name, text),
                Value::Object(inner) => self.consider_members(inner),
                _ => {}
            }
        }
    }

    /// Takes in the value that a variable was expanded to.
    pub(crate) fn consider_variable(&mut self, name: &str, value: &str) {
        self.consider(name, value);
        if value.len() >= LONG_VALUE && !is_ordinary(value) {
            push_new(&mut self.suspects, value.to_owned());
        }
    }

    /// Takes in text that merely looks like a key, so that no error shows what the admin UI's forms hide.
    pub(crate) fn consider_appearance(&mut self, text: &str) {
        self.suspect(literal::secrets_in(text, "", false));
    }

    /// Like [`Self::consider_appearance`], for the value of an `env` entry or a header.
    pub(crate) fn consider_value_appearance(&mut self, value: &str) {
        self.consider_appearance(value);
        self.suspect(literal::opaque_words(value));
    }

    fn suspect(&mut self, found: impl IntoIterator<Item = String>) {
        for text in found.into_iter().filter(|text| text.len() >= literal::MIN_DISTINCTIVE) {
            if !self.values.contains(&text) {
                push_new(&mut self.suspects, text);
            }
        }
    }

    /// Takes in a command line: `--token x`, `--token=x`, `TOKEN=x` and `Authorization: x`.
    pub(crate) fn consider_arguments(&mut self, arguments: &[String]) {
        for (position, argument) in arguments.iter().enumerate() {
            let before = position.checked_sub(1).map_or("", |before| &arguments[before]);
            let takes_value =
                before.starts_with('-') && !before.starts_with("--no-") && !before.contains('=');
            self.consider(if takes_value && !argument.starts_with('-') { before } else { "" }, argument);
            let mut rest = argument.as_str();
            while let Some((name, value)) = rest
                .split_once(['=', ':'])
                .filter(|(name, _)| !name.contains([' ', '/']))
                .filter(|_| rest.len() + 256 > argument.len())
            {
                self.consider(name, value);
                rest = value;
            }
        }
    }

    /// Looks through any text for the passwords in URLs, and for pairs such as `?api_key=x` and `;Password=x`.
    /// `holder` names the variable that the text is in, if any.
    pub(crate) fn consider_text(&mut self, holder: &str, text: &str) {
        for word in text.split(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
            // A token often stands in the user's place, with no password.
            let password = user_of(word).and_then(|user| match user.split_once(':') {
                Some((_, password)) => Some(password),
                None => (user.len() >= LONG_VALUE).then_some(user),
            });
            let pairs = word.split(['?', '&', ';']).filter_map(|pair| pair.split_once('='));
            let named = pairs.filter(|(name, value)| is_secret(name, value));
            for (name, secret) in password.map(|password| (holder, password)).into_iter().chain(named) {
                self.add_named(name, secret);
                self.add_named(name, &percent_decode_str(secret).decode_utf8_lossy());
            }
        }
    }
}

fn push_new<T: PartialEq>(list: &mut Vec<T>, item: T) {
    if !list.contains(&item) {
        list.push(item);
    }
}

/// What stands before the host in a URL, or in a data source name such as `app:pw@tcp(db)/main`.
fn user_of(word: &str) -> Option<&str> {
    let Some((_, rest)) = word.split_once("://") else {
        return word.rsplit_once("@tcp(").or_else(|| word.rsplit_once("@unix(")).map(|(user, _)| user);
    };
    let authority = rest.split(['/', '?']).next()?;
    // What follows a colon is a port or the start of a password, which people often leave unescaped.
    let is_cut_short = !authority.contains(['@', '['])
        && authority
            .split_once(':')
            .is_some_and(|(_, port)| port.parse::<u16>().is_err() && !port.starts_with('$'));
    Some(if is_cut_short { rest } else { authority }.rsplit_once('@')?.0)
}

/// Whether a value is what redaction leaves of a secret, as when an agent has rewritten the file that it is in.
fn is_redacted(value: &str) -> bool {
    let last_word = value.rsplit(' ').next().unwrap_or_default();
    is_marked(value) || last_word.starts_with(MASK) && last_word.chars().all(|c| c == '*')
}

/// A variable's name for an upstream's secret, such as `UPSTREAM_GITHUB_TOKEN`. Its prefix keeps it apart from Portico's settings and a shell's own.
pub(crate) fn variable_for(upstream: &str, label: &str) -> String {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        words.map(str::to_ascii_uppercase).collect::<Vec<_>>()
    };
    let upstream = words(upstream);
    let label = words(if label.is_empty() { "secret" } else { label });
    [&["UPSTREAM".into()], &upstream[..], label.strip_prefix(&upstream[..]).unwrap_or(&label)]
        .concat()
        .join("_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_found_wherever_a_command_line_has_them() {
        let arguments = [
            "postgres://app:p%40ss@db/main",
            "--api-key",
            "one",
            "--token=two",
            "-e",
            "SECRET=three",
            "--header=Authorization: Bearer four",
            "https://example.com/?limit=5&access_token=five",
            "Server=db;Password=six",
            "--no-auth",
            "data.db",
            "--key-file",
            "key.pem",
            "--header=X-Custom: Bearer seven",
            r#"{"headers": {"X-Api-Key": "eight", "Accept": "text/plain"}}"#,
            "postgres://app:ni/ne@db/main",
            "app:ten@tcp(db:3306)/main",
            "https://example.com:8443/@scope/package",
            "curl -u $TOKEN --password=$PASSWORD",
        ];
        let mut secrets = Secrets::default();
        secrets.consider_arguments(&arguments.map(String::from));
        assert_eq!(
            secrets.values,
            [
                "p%40ss", "p@ss", "one", "two", "three", "four", "five", "six", "seven", "eight", "ni/ne",
                "ten"
            ]
        );
    }

    #[test]
    fn the_random_end_of_a_webhook_is_a_secret() {
        let mut secrets = Secrets::default();
        secrets.consider(
            "SLACK_WEBHOOK_URL",
            "https://hooks.example.com/services/T01/B02/a1B2c3D4e5F6g7H8i9J0k1L2",
        );
        secrets.consider("WEBHOOK_URL", "https://app.example.com/hooks/incoming-order-notifications");
        assert_eq!(secrets.values, ["a1B2c3D4e5F6g7H8i9J0k1L2"]);
    }

    #[test]
    fn a_path_or_a_switch_is_no_secret_whatever_it_is_called() {
        let mut secrets = Secrets::default();
        secrets.consider_variable("GOOGLE_APPLICATION_CREDENTIALS", env!("CARGO_MANIFEST_DIR"));
        secrets.consider_variable("CREDENTIALS", concat!(env!("CARGO_MANIFEST_DIR"), "/not/yet/made.json"));
        secrets.consider_variable("SSH_KEY", "~/.ssh/id_ed25519_of_mine");
        secrets.consider_variable("USE_TOKEN", "true");
        assert!(secrets == Secrets::default());
    }
}
