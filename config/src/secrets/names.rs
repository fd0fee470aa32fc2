//! Which names say that their values are secrets.

use super::values::{is_known_key, is_locator, is_ordinary, is_words};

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
const SECRET_AT_END: &[&str] = &["PASS", "PW", "PWD", "PAT", "AUTH", "SIG", "SIGNATURE"];
/// A name that ends in one of these says something about a secret, and does not hold it.
const ABOUT: &[&str] = &[
    "FILE",
    "PATH",
    "DIR",
    "FOLDER",
    "URL",
    "URI",
    "ENDPOINT",
    "HOST",
    "MODE",
    "TYPE",
    "NAME",
    "HEADER",
    "LIMIT",
    "LENGTH",
    "TTL",
    "TIMEOUT",
    "EXPIRY",
    "ENABLED",
    "SCOPE",
    "SCOPES",
    "STORE",
    "HELPER",
    "COMMAND",
    "DOMAIN",
    "REGION",
    "ISSUER",
    "AUDIENCE",
    "CACHE",
    "ALGORITHM",
    "PROVIDER",
    "PREFIX",
];
/// Kinds of key that are no credentials.
const PLAIN_KEYS: &[&str] = &[
    "PUBLIC",
    "PUBLISHABLE",
    "PRIMARY",
    "FOREIGN",
    "SORT",
    "PARTITION",
    "PROJECT",
    "SPACE",
    "CACHE",
    "OBJECT",
    "ISSUE",
    "IDEMPOTENCY",
];

/// Kinds of key that are always credentials.
const SECRET_KEYS: &[&str] =
    &["API", "SECRET", "ACCESS", "PRIVATE", "MASTER", "SIGNING", "ENCRYPTION", "LICENSE", "LICENCE", "AUTH"];
/// At the end of a name these only tell one secret from another, as in `API_KEY_PROD`.
const VARIANTS: &[&str] = &["PROD", "PRODUCTION", "STAGING", "DEV", "TEST", "LIVE", "OLD", "NEW", "VALUE"];

/// What a name says about its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Plain,
    /// A word for a secret stands before another, which may be what the name is about: `API_TOKEN_OWNER`.
    SecretUnlessWords,
    /// The word also names things that are no credentials: `AWS_S3_KEY`.
    SecretUnlessLocator,
    Secret,
}

/// Whether a name says that its value may be a secret.
pub(crate) fn says_secret(name: &str) -> bool {
    meaning(name) != Meaning::Plain
}

/// Whether a value is a secret. Where its name leaves a doubt, its form decides.
pub(super) fn is_secret(name: &str, value: &str) -> bool {
    match meaning(name) {
        Meaning::Plain => is_known_key(value),
        _ if is_ordinary(value) => false,
        Meaning::SecretUnlessWords => !is_words(value) && !is_locator(value),
        Meaning::SecretUnlessLocator => !is_locator(value),
        Meaning::Secret => true,
    }
}

/// A name is split at punctuation and at the humps of `apiKey`.
fn meaning(name: &str) -> Meaning {
    let mut spaced = String::new();
    for (previous, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_uppercase());
    }
    let mut segments: Vec<_> =
        spaced.split(|c: char| !c.is_ascii_alphabetic()).filter(|segment| !segment.is_empty()).collect();
    while segments.pop_if(|last| VARIANTS.contains(last)).is_some() {}
    let has_any = |words: &[&str]| segments.iter().any(|segment| words.contains(segment));
    match segments[..] {
        [] | ["PWD"] => Meaning::Plain,
        [.., last] if ABOUT.contains(&last) => Meaning::Plain,
        [.., kind, "KEY"] if PLAIN_KEYS.contains(&kind) => Meaning::Plain,
        [.., kind, "KEY" | "KEYS"] if SECRET_KEYS.contains(&kind) => Meaning::Secret,
        [.., "KEY" | "KEYS" | "CREDENTIALS" | "SECRETS"] => Meaning::SecretUnlessLocator,
        [.., last]
            if SECRET.contains(&last)
                || SECRET_AT_END.contains(&last)
                || ["PASSWORD", "TOKEN", "SECRET"].iter().any(|end| last.ends_with(end)) =>
        {
            Meaning::Secret
        }
        // People make passwords out of words.
        _ if has_any(&["PASSWORD", "PASSWD", "PASSPHRASE"]) => Meaning::SecretUnlessLocator,
        _ if has_any(SECRET) || segments.windows(2).any(|pair| pair == ["API", "KEY"]) => {
            Meaning::SecretUnlessWords
        }
        _ => Meaning::Plain,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_says_secret_only_by_whole_segments() {
        let secret = "GITHUB_TOKEN api_key X-Api-Key clientSecret PGPASSWORD Authorization Cookie OPENAI_KEY DB_PASS DB_PW MYSQL_PWD --access-token \
                      API_KEY_2 API_KEY_PROD NGROK_AUTHTOKEN APIToken";
        let plain = "GIT_AUTHOR_EMAIL AUTH_MODE KEY_FILE PWD HOME TOKEN_URL MAX_TOKENS TOKENIZER PUBLIC_KEY KEYBOARD PASSWORD_FILE PATH \
                     COOKIE_DOMAIN JWT_ISSUER TOKEN_CACHE";
        assert_eq!(secret.split_whitespace().find(|name| !says_secret(name)), None);
        assert_eq!(plain.split_whitespace().find(|name| says_secret(name)), None);
    }

    #[test]
    fn where_a_name_leaves_a_doubt_the_value_decides() {
        let plain = "SECRET_MANAGER_PROJECT=acme-production AWS_S3_KEY=reports/latest.csv API_TOKEN_OWNER=ops@example.com \
                     SECRET_ID=prod/db/main TOKEN_BUCKET=nightly_reports_2027 GOOGLE_CREDENTIALS=keys/account.json \
                     PASSWORD_RESET_SENDER=no-reply@example.com KMS_KEY=arn:aws:kms:eu-west-1:123456789012:alias/app \
                     AWS_S3_KEY=reports/Q1_2027_FINAL.csv AWS_S3_KEY=exports/2027Q1/data.parquet SECRET_ID=prod/MyApp/Database \
                     SECRET_MANAGER_PROJECT=acme-prod-4f2a SECRET_NAMESPACE=k8s-production TOKEN_OWNER=JohnSmith+mcp@example.com \
                     PRIVATE_KEY=keys/deploy.pem";
        let secret = "VAULT_SECRET_ID=6a174c20-f6de-a53c-74d2-6018fcceff64 GITHUB_TOKEN_WORK=ghp_a1B2c3D4e5F6g7H8 \
                      AWS_S3_KEY=wJalrXUtnFEMI/K7MDENG/bPxRfiCY API_KEY_PROD=plain-words-only OPENAI_KEY=plain-words-only \
                      DB_PASSWORD_REPORTS=correct-horse-battery API_TOKEN=looks/like.path CREDENTIALS=ops@example.com:swordfish \
                      TOKEN_WORK=xK9mP2vq TOKEN_WORK=live_aBcDeFgHiJkL TOKEN_WORK=ABCD-EFGH-IJKL-MNOP API_KEY=a1B2c3D4e5F6g7H8.key \
                      DB_PASSWORD_REPORTS=reports.xK9mP2";
        assert!(
            is_secret("STRIPE_SK", "sk_live_0a1B2c3D4e5F6g7H8i9J0k")
                && !is_secret("PACKAGE", "sk-learn-model-selection-tools")
        );
        let judged = |pair: &&str| pair.split_once('=').is_some_and(|(name, value)| is_secret(name, value));
        assert_eq!(plain.split_whitespace().find(judged), None);
        assert_eq!(secret.split_whitespace().find(|pair| !judged(pair)), None);
    }
}
