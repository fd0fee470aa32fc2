//! `within` and `host`. A rule may use either to allow or to forbid, so neither guesses: where programs would read a
//! path or a URL in different ways, the result is an error, and the call is refused.

use icu_normalizer::DecomposingNormalizerBorrowed;
use url::{Host, Url};

/// Whether a path is a folder or lies inside it, by their text alone.
pub fn within(path: &str, folder: &str) -> Result<bool, &'static str> {
    // Some servers trim these from the ends, which would turn `.. ` into `..`.
    let is_trimmed =
        |character: char| character.is_whitespace() || matches!(character, '"' | '\'' | '\u{feff}');
    if path.contains(char::is_control) || path.starts_with(is_trimmed) || path.ends_with(is_trimmed) {
        return Err("the path has a control character, or begins or ends with a space or a quote");
    }
    // A server may take a backslash for a slash. Windows always does, and never minds case.
    let is_windows = has_drive(folder);
    let separators: &[&[char]] = if is_windows { &[&['/', '\\']] } else { &[&['/'], &['/', '\\']] };
    let is_same = if is_windows { str::eq_ignore_ascii_case } else { str::eq };
    let plain = is_inside(path, folder, separators[0], is_same)?;
    let agrees = |separators: &&[char]| {
        [is_same, are_alike]
            .into_iter()
            .all(|is_same| is_inside(path, folder, separators, is_same) == Ok(plain))
    };
    match separators.iter().all(agrees) {
        true => Ok(plain),
        false => Err("the answer depends on how backslashes, accents or upper and lower case are read"),
    }
}

/// Whether a file system or a server could take one name for the other. Some ignore case, and some ignore whether an
/// accent is a character of its own.
fn are_alike(one: &str, other: &str) -> bool {
    let decomposed = |name| DecomposingNormalizerBorrowed::new_nfd().normalize(name);
    unicase::eq(&*decomposed(one), &*decomposed(other))
}

fn has_drive(path: &str) -> bool {
    matches!(path.as_bytes(), [letter, b':', b'/' | b'\\', ..] if letter.is_ascii_alphabetic())
}

fn is_inside(
    path: &str,
    folder: &str,
    separators: &[char],
    is_same: impl Fn(&str, &str) -> bool,
) -> Result<bool, &'static str> {
    let (root, parts) = normalise(path, separators)?;
    let (folder_root, folder_parts) = normalise(folder, separators)?;
    if root.is_empty() != folder_root.is_empty() || root.len() != folder_root.len() {
        return Err("the path is relative and the folder absolute, or the other way round");
    }
    let begins_alike = folder_parts.iter().zip(&parts).all(|(wanted, part)| is_same(wanted, part));
    Ok(is_same(root, folder_root) && parts.len() >= folder_parts.len() && begins_alike)
}

/// A path's root, which is a drive, a slash or nothing, and its parts without `.` and `..`.
fn normalise<'a>(path: &'a str, separators: &[char]) -> Result<(&'a str, Vec<&'a str>), &'static str> {
    let (root, rest) = match path.strip_prefix(separators) {
        Some(rest) => ("/", rest),
        None if has_drive(path) => path.split_at("C:".len()),
        None if path.starts_with('~') => {
            return Err("the path begins with ~, which only its server can resolve");
        }
        None => ("", path),
    };
    let mut parts = Vec::new();
    for part in rest.split(separators) {
        match part {
            "" | "." => {}
            ".." if parts.pop().is_none() && root.is_empty() => {
                return Err("the path is relative, and leaves the folder that it starts in");
            }
            ".." => {}
            name => parts.push(name),
        }
    }
    Ok((root, parts))
}

/// A URL's host in lower case, without its port or a last dot. An IP address is in its usual form.
pub fn host(url: &str) -> Result<String, &'static str> {
    // Browsers and Node.js take a backslash for a slash and drop tabs. Python and Go do not.
    if url.contains(|character: char| character == '\\' || character.is_control()) {
        return Err("the URL has a backslash or a control character");
    }
    let parsed = Url::parse(url).ok();
    // Under a scheme such as `ssh`, the URL's parser leaves the host as it was written.
    let host = parsed.as_ref().and_then(Url::host_str).and_then(|written| Host::parse(written).ok());
    Ok(host.ok_or("the text is not a URL with a host")?.to_string().trim_end_matches('.').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_within_a_folder_by_whole_names_once_its_dots_are_resolved() {
        for (path, folder, expected) in [
            ("/srv/docs", "/srv/docs", true),
            ("/srv/docs/a b/c.txt", "/srv/docs/", true),
            ("//srv/./docs/a/../b", "/srv/docs", true),
            ("/../srv/docs/a", "/srv/docs", true),
            (r"/srv/docs/a\b", "/srv/docs", true),
            ("/etc", "/", true),
            ("/srv/docs-private/a", "/srv/docs", false),
            ("/srv/docs/../private", "/srv/docs", false),
            ("/srv/docs/..", "/srv/docs", false),
            ("/srv", "/srv/docs", false),
            ("./docs/a.md", "docs", true),
            ("docs/../src/a.rs", "docs", false),
            (r"c:\SRV\docs/a", r"C:\srv\docs", true),
            (r"C:\srv\docs\..\a", r"C:\srv\docs", false),
            (r"D:\srv\docs\a", r"C:\srv\docs", false),
        ] {
            assert_eq!(within(path, folder), Ok(expected), "{path} in {folder}");
        }
    }

    #[test]
    fn a_path_that_servers_would_read_in_different_ways_is_neither_inside_nor_outside() {
        for path in [
            "",
            "docs/a",
            "~/a",
            "file:///srv/docs/a",
            "/SRV/docs/a",
            r"/srv/docs/..\private",
            r"/srv/private\..\docs/a",
            r"/srv/docs/..\DOCS/a",
            r"\srv\docs",
            "/srv/docs/.. ",
            "/srv/docs/..\"",
            " /srv/docs/a",
            "/srv/docs/..\0/a",
        ] {
            assert!(within(path, "/srv/docs").is_err(), "{path:?}");
        }
        assert!(within("/docs/a", "docs").is_err() && within("../repo/docs/a", "docs").is_err());
        assert!(within(r"\srv\a", r"C:\srv").is_err());
        for folder in ["/caf\u{e9}", "C:/caf\u{e9}"] {
            assert_eq!(within(&format!("{folder}/e\u{301}"), folder), Ok(true));
            assert!(within(&folder.replace('\u{e9}', "e\u{301}"), folder).is_err());
            assert!(within(&folder.replace('\u{e9}', "\u{c9}"), folder).is_err());
        }
    }

    #[test]
    fn a_host_is_the_one_that_would_be_connected_to() {
        for (url, expected) in [
            ("https://Example.COM.:8443/a?b=@evil.test", "example.com"),
            ("https://example.com@evil.test/", "evil.test"),
            ("https://evil.test#@example.com", "evil.test"),
            ("http://0x7f.1/", "127.0.0.1"),
            ("http://[0:0::1]/", "[::1]"),
            ("https://bücher.example/", "xn--bcher-kva.example"),
            ("ssh://git@Forge.test/repo", "forge.test"),
            ("ssh://f%6Frge.test/", "forge.test"),
            ("git://0x7f.1/", "127.0.0.1"),
        ] {
            assert_eq!(host(url).as_deref(), Ok(expected), "{url}");
        }
        for url in [r"https://example.com\@evil.test/", "https://exam\tple.com", "example.com", "file:///etc"]
        {
            assert!(host(url).is_err(), "{url}");
        }
    }
}
