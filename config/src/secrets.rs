//! Which configured values are secrets.

use std::{fmt, path::Path};

use percent_encoding::percent_decode_str;

/// A variable this long is kept out of logs whatever its name.
pub(crate) const LONG: usize = 20;

/// A name that has one of these as a whole segment says that its value is a secret.
const SECRET: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "AUTHORIZATION",
    "BEARER",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "JWT",
];
/// These say so only at the end: `DB_PASS` does, `PASS_THROUGH` does not.
const SECRET_AT_END: &[&str] = &["KEY", "KEYS", "PASS", "PWD", "PAT", "AUTH", "SIG", "SIGNATURE"];
/// A name that ends in one of these says something about a secret, and does not hold it.
const ABOUT: &[&str] = &[
    "FILE", "PATH", "DIR", "FOLDER", "URL", "URI", "ENDPOINT", "HOST", "MODE", "TYPE", "NAME", "HEADER",
    "LIMIT", "LENGTH", "TTL", "TIMEOUT", "EXPIRY", "ENABLED", "SCOPE", "SCOPES", "STORE", "HELPER",
    "COMMAND",
];
/// Kinds of key that open nothing.
const PLAIN_KEYS: &[&str] =
    &["PUBLIC", "PRIMARY", "FOREIGN", "SORT", "PARTITION", "PROJECT", "SPACE", "CACHE"];

/// What must not appear in the gateway's output.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secrets {
    /// Credentials of the gateway and its upstreams.
    pub values: Vec<String>,
    /// Long values of variables. They may or may not be secret, so they are never touched in results.
    pub suspects: Vec<String>,
    /// Regular expressions, known to be valid.
    pub patterns: Vec<String>,
    /// Whether content for clients is redacted, and not only logs and errors.
    pub in_results: bool,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl Secrets {
    pub(crate) fn add(&mut self, value: &str) {
        let value = value.trim();
        if !value.is_empty() && !self.values.iter().any(|known| known == value) {
            self.values.push(value.to_owned());
        }
    }

    /// Takes in a variable, an `env` entry, a header or a flag.
    pub(crate) fn consider(&mut self, name: &str, value: &str) {
        let value = value.trim();
        if !says_secret(name) || is_ordinary(value) {
            return self.consider_text(value);
        }
        match value.split_once(' ') {
            Some((scheme, token))
                if ["bearer", "basic", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) =>
            {
                self.add(token)
            }
            _ => self.add(value),
        }
        if name.to_ascii_lowercase().contains("cookie") {
            let cookies = value.split(';').filter_map(|cookie| Some(cookie.split_once('=')?.1));
            cookies.filter(|cookie| cookie.len() >= 8).for_each(|cookie| self.add(cookie));
        }
    }

    /// Takes in the value that a variable was expanded to.
    pub(crate) fn consider_variable(&mut self, name: &str, value: &str) {
        self.consider(name, value);
        if value.len() >= LONG && !is_ordinary(value) && !self.suspects.iter().any(|known| known == value) {
            self.suspects.push(value.to_owned());
        }
    }

    /// Takes in a command line: `--token x`, `--token=x`, `TOKEN=x` and `Authorization: x`.
    pub(crate) fn consider_arguments(&mut self, arguments: &[String]) {
        for (position, argument) in arguments.iter().enumerate() {
            let flag = position
                .checked_sub(1)
                .map(|before| &arguments[before])
                .filter(|flag| flag.starts_with('-') && !flag.contains('='));
            let flag = flag.filter(|_| {
                !argument.starts_with('-') && !flag.is_some_and(|flag| flag.starts_with("--no-"))
            });
            self.consider(flag.map_or("", String::as_str), argument);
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
    pub(crate) fn consider_text(&mut self, text: &str) {
        for word in text.split(|c: char| c.is_whitespace() || c == '"' || c == '\'') {
            let user = word
                .split_once("://")
                .and_then(|(_, rest)| Some(rest.split(['/', '?']).next()?.rsplit_once('@')?.0));
            // A token often stands in the user's place, with no password.
            let password = user.and_then(|user| {
                user.split_once(':')
                    .map(|(_, password)| password)
                    .or(Some(user).filter(|user| user.len() >= LONG))
            });
            let pairs = word.split(['?', '&', ';']).filter_map(|pair| pair.split_once('='));
            let named = pairs
                .filter(|(name, value)| says_secret(name) && !is_ordinary(value))
                .map(|(_, value)| value);
            for secret in password.into_iter().chain(named) {
                self.add(secret);
                self.add(&percent_decode_str(secret).decode_utf8_lossy());
            }
        }
    }
}

/// Whether a name says that its value is a secret. It is split at punctuation and at the humps of `apiKey`.
pub(crate) fn says_secret(name: &str) -> bool {
    let mut spaced = String::new();
    for (previous, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_uppercase());
    }
    let segments: Vec<_> =
        spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|segment| !segment.is_empty()).collect();
    match segments[..] {
        [] | ["PWD"] => false,
        [.., last] if ABOUT.contains(&last) => false,
        [.., kind, "KEY"] if PLAIN_KEYS.contains(&kind) => false,
        [.., last] => {
            SECRET_AT_END.contains(&last)
                || last.ends_with("PASSWORD")
                || segments.iter().any(|segment| SECRET.contains(segment))
                || segments.windows(2).any(|pair| pair == ["API", "KEY"])
        }
    }
}

/// A switch or a path stays as it is under any name.
fn is_ordinary(value: &str) -> bool {
    let is_switch = ["true", "false", "yes", "no", "on", "off", "none", "0", "1"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    is_switch
        || value.starts_with('$') && !value[1..].contains(|c: char| !c.is_ascii_uppercase() && c != '_')
        || Path::new(value).is_absolute() && Path::new(value).exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_secret_only_by_whole_segments() {
        let secret = "GITHUB_TOKEN api_key X-Api-Key clientSecret PGPASSWORD Authorization Cookie OPENAI_KEY DB_PASS MYSQL_PWD --access-token \
                      API_KEY_2 API_KEY_PROD";
        let plain = "GIT_AUTHOR_EMAIL AUTH_MODE KEY_FILE PWD HOME TOKEN_URL MAX_TOKENS TOKENIZER PUBLIC_KEY KEYBOARD PASSWORD_FILE PATH";
        assert_eq!(secret.split_whitespace().find(|name| !says_secret(name)), None);
        assert_eq!(plain.split_whitespace().find(|name| says_secret(name)), None);
    }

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
            "curl -u $TOKEN --password=$PASSWORD",
        ];
        let mut secrets = Secrets::default();
        secrets.consider_arguments(&arguments.map(String::from));
        assert_eq!(secrets.values, ["p%40ss", "p@ss", "one", "two", "three", "four", "five", "six"]);
    }

    #[test]
    fn a_path_or_a_switch_is_no_secret_whatever_it_is_called() {
        let mut secrets = Secrets::default();
        secrets.consider_variable("GOOGLE_APPLICATION_CREDENTIALS", env!("CARGO_MANIFEST_DIR"));
        secrets.consider_variable("USE_TOKEN", "true");
        assert!(secrets == Secrets::default());
    }
}
