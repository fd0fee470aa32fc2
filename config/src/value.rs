//! Parsers for single values. An error completes the sentence "it must be ...".

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use argon2::PasswordHash;
use bytesize::ByteSize;
use url::{Position, Url};

pub type Parsed<T> = Result<T, &'static str>;

/// The longest duration, and what a timeout that is off becomes. Deadlines made from it cannot overflow.
pub const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
pub const LONGEST_NAME: usize = 64;

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let choice = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        choice.map(|&(_, value)| value).ok_or_else(|| format!("one of: {}", words(choices).join(", ")))
    }
}

pub fn words<'a, T>(choices: &[(&'a str, T)]) -> Vec<&'a str> {
    choices.iter().map(|(word, _)| *word).collect()
}

pub fn text(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub fn boolean(text: &str) -> Parsed<bool> {
    text.to_ascii_lowercase().parse().map_err(|_| "true or false")
}

pub fn count(text: &str) -> Parsed<u32> {
    text.parse().map_err(|_| "a whole number from 0 to 4294967295")
}

pub fn length(text: &str) -> Parsed<usize> {
    count(text).map(|count| count as usize)
}

pub fn positive(text: &str) -> Parsed<usize> {
    length(text).ok().filter(|&count| count > 0).ok_or("a whole number from 1 to 4294967295")
}

/// A count of which 0 means no limit.
pub fn cap(text: &str) -> Parsed<Option<usize>> {
    length(text).map(|count| (count > 0).then_some(count))
}

/// A short spelling for the defaults of durations.
pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn timeout(text: &str) -> Parsed<Duration> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(YEAR),
        Ok(duration) if duration <= YEAR => Ok(duration),
        _ => Err("a duration with a unit, such as 90s or 10m, up to 365d; or 0 for no limit"),
    }
}

pub fn delay(text: &str) -> Parsed<Duration> {
    let duration = humantime::parse_duration(text).ok();
    let in_range = duration.filter(|duration| (Duration::from_millis(1)..=YEAR).contains(duration));
    in_range.ok_or("a duration with a unit, such as 500ms or 30s, from 1ms to 365d")
}

pub fn wait(text: &str) -> Parsed<Duration> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) { Ok(Duration::ZERO) } else { delay(text) }
}

pub fn size(text: &str) -> Parsed<usize> {
    let bytes = text.parse().ok().and_then(|ByteSize(bytes)| usize::try_from(bytes).ok());
    bytes.filter(|bytes| (1..=1 << 30).contains(bytes)).ok_or("a size such as 32MiB, from 1 byte to 1GiB")
}

pub fn address(text: &str) -> Parsed<SocketAddr> {
    let address = match text.split_once(':') {
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => {
            port.parse().ok().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into())
        }
        _ => text.parse().ok(),
    };
    address.ok_or("an IP address or localhost with a port, such as 127.0.0.1:3500")
}

pub fn http_url(text: &str) -> Parsed<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or("a URL that begins with http:// or https://")
}

pub fn redis_url(text: &str) -> Parsed<Url> {
    let is_sound = |url: &Url| {
        let database = url.path().trim_matches('/');
        matches!(url.scheme(), "redis" | "rediss" | "valkey" | "valkeys")
            && url.has_host()
            && (database.is_empty() || database.parse::<u16>().is_ok())
            && url.query().is_none()
            && url.fragment().is_none()
    };
    Url::parse(text).ok().filter(is_sound).ok_or(
        "a URL such as redis://valkey:6379 or, with TLS, rediss://user:password@valkey:6379/0, \
         with any / ? # or % in the password percent-encoded",
    )
}

/// The path of the result ends in `/` and leaves out `mcp`.
pub fn public_url(text: &str) -> Parsed<Url> {
    let mut url = http_url(text)?;
    if !is_plain(&url) {
        return Err("a URL without a user, a query or a fragment");
    }
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!("{}/", path.strip_suffix("/mcp").unwrap_or(path)));
    Ok(url)
}

/// The result is in lower case and has no port.
pub fn host(text: &str) -> Parsed<String> {
    let host = site(&format!("http://{text}")).and_then(|url| url.host_str().map(str::to_owned));
    host.ok_or("a list of host names such as gw.example.com, without schemes or wildcards")
}

/// The result is in the form that browsers send.
pub fn origin(text: &str) -> Parsed<String> {
    // `Url::origin` is opaque for the schemes of browser extensions and editors.
    let origin = site(text).map(|url| url[..Position::AfterPort].to_ascii_lowercase());
    origin.ok_or("a list of origins such as https://app.example.com, without paths or wildcards")
}

fn site(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    (is_plain(&url) && url.has_host() && matches!(url.path(), "" | "/") && !text.contains('*')).then_some(url)
}

fn is_plain(url: &Url) -> bool {
    !url.authority().contains('@') && url.query().is_none() && url.fragment().is_none()
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-')
}

pub fn name(text: &str) -> Parsed<String> {
    let valid = (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(is_name_char);
    valid.then(|| text.to_owned()).ok_or("1 to 64 of the characters A-Z, a-z, 0-9, _ and -")
}

pub fn prefix(text: &str) -> Parsed<String> {
    if text.is_empty() { Ok(String::new()) } else { name(text) }
}

pub fn separator(text: &str) -> Parsed<String> {
    let separator = name(text).ok().filter(|text| (2..=16).contains(&text.len()));
    separator.ok_or("2 to 16 of the characters A-Z, a-z, 0-9, _ and -")
}

pub fn pattern(text: &str) -> Parsed<String> {
    non_empty(text).or(Err("a list of tool names or patterns, none of them empty"))
}

/// The result has a leading `/` and no trailing one.
pub fn route(text: &str) -> Parsed<String> {
    let path = text.trim_matches('/');
    let is_segment =
        |s: &str| !matches!(s, "" | "." | "..") && s.chars().all(|c| is_name_char(c) || c == '.');
    let route = path.split('/').all(is_segment).then(|| format!("/{path}"));
    route.ok_or("a path such as /github, made of A-Z, a-z, 0-9, _, - and dots")
}

pub fn password_hash(text: &str) -> Parsed<String> {
    let is_usable = |hash: PasswordHash| {
        argon2::Algorithm::new(hash.algorithm.as_str()).is_ok()
            && argon2::Params::try_from(&hash).is_ok()
            && hash.hash.is_some()
    };
    let hash = PasswordHash::new(text).is_ok_and(is_usable).then(|| text.to_owned());
    hash.ok_or("an argon2 hash as `portico hash-password` prints it, whole and in quotes")
}

/// Whether a text is one OAuth scope.
pub fn is_scope(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

pub fn scope_name(text: &str) -> Parsed<String> {
    is_scope(text).then(|| text.to_owned()).ok_or("a list of scopes, without spaces or quotes")
}

pub fn non_empty(text: &str) -> Parsed<String> {
    (!text.is_empty()).then(|| text.to_owned()).ok_or("a value, but it is empty")
}
