//! Keeps a caller's value one piece of text, wherever a template puts it.
//!
//! What a character means depends on the text around the variable: `;` ends a cookie, `/` a folder's name, and a
//! space a word of a script. In a name or a claim such characters are percent-encoded, and so is `%`, so that two
//! callers never get the same text. A secret would not work once it is changed, so it is refused instead.

use percent_encoding::percent_encode_byte;

const MAX_VALUE_BYTES: usize = 16 * 1024;

/// The kind of setting that a template is the value of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setting {
    Header,
    Argument,
    /// An argument of a shell or of `ssh`, which may join its arguments and split them again.
    Script,
    Environment,
}

/// What the text around a variable makes of its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Syntax {
    /// A header such as `Bearer VALUE`.
    Header,
    /// A header with members, such as `user=VALUE; role=reader`.
    HeaderMember,
    /// All of an argument or an environment variable, or all that follows `--name=` in an argument.
    Whole,
    Url,
    Path,
    /// Among other words, which may be a script, JSON or a list of options.
    Words,
}

/// Where one variable stands.
#[derive(Clone, Copy)]
pub(super) struct Place {
    setting: Setting,
    syntax: Syntax,
    /// Whether a program could take the value's first character for the start of an argument.
    begins_argument: bool,
}

impl Place {
    /// The place between these two texts, in which other variables are written as `${...}`.
    pub fn between(before: &str, after: &str, setting: Setting) -> Self {
        let ends_word = |c: char| c.is_whitespace() || "\"'".contains(c);
        let word_before = before.rsplit(ends_word).next().unwrap_or_default();
        let word_after = after.split(ends_word).next().unwrap_or_default();
        let around = || before.chars().chain(after.chars());
        let syntax = if setting == Setting::Header {
            if around().any(|c| "=\"';,&".contains(c)) { Syntax::HeaderMember } else { Syntax::Header }
        } else if word_before.contains("://") {
            Syntax::Url
        } else if [word_before, word_after].iter().any(|word| word.contains(['/', '\\']))
            || word_before.contains("${caller.dir}")
        {
            Syntax::Path
        } else if after.is_empty()
            && (before.is_empty() && setting != Setting::Script
                || setting == Setting::Argument && is_flag(before))
        {
            Syntax::Whole
        } else {
            Syntax::Words
        };
        let is_split = match setting {
            Setting::Header => false,
            Setting::Argument | Setting::Script => true,
            Setting::Environment => syntax != Syntax::Whole,
        };
        Self { setting, syntax, begins_argument: is_split && word_before.chars().all(|c| c == '-') }
    }

    /// A name, an address or a claim as it is written here. The items of a list are joined by commas.
    pub fn identity(self, items: &[String], is_list: bool) -> Result<String, &'static str> {
        let encoded = items.iter().map(|item| {
            self.check(item, false)?;
            let is_encoded = |c| !self.keeps(c) || is_list && ",%".contains(c);
            // A server trims a header, which would make one name of "ada " and "ada".
            let is_padded = self.setting == Setting::Header && item.trim() != item;
            Ok(encode(item, |c| is_encoded(c) || is_padded && c == ' '))
        });
        let text = encoded.collect::<Result<Vec<_>, &'static str>>()?.join(",");
        if self.setting != Setting::Header && climbs(&text) {
            return Err("would name another folder");
        }
        bounded(text)
    }

    /// A secret as it is written here.
    pub fn secret(self, value: &str) -> Result<String, &'static str> {
        // A key in PEM or JSON has lines, and an environment variable of its own can hold them.
        self.check(value, self.setting == Setting::Environment && self.syntax == Syntax::Whole)?;
        let is_fit = match self.syntax {
            Syntax::Url if !climbs(value) => return bounded(encode(value, |c| !self.keeps(c))),
            Syntax::Header | Syntax::Whole => true,
            Syntax::HeaderMember | Syntax::Words => value.chars().all(|c| c == '%' || self.keeps(c)),
            Syntax::Url | Syntax::Path => value.chars().all(|c| self.keeps(c)) && !climbs(value),
        };
        if is_fit {
            bounded(value.to_owned())
        } else {
            Err("has a character that would change the text around it")
        }
    }

    fn check(self, value: &str, may_have_lines: bool) -> Result<(), &'static str> {
        if value.contains(|c: char| c.is_control() && !(may_have_lines && "\r\n\t".contains(c))) {
            Err("has a line break or a control character")
        } else if self.begins_argument && value.trim_start().starts_with(['-', '@', '~']) {
            // Many programs read more arguments from the file after `@`, and a shell expands `~`.
            Err("begins with `-`, `@` or `~`, which a program could take for an option or a file")
        } else {
            Ok(())
        }
    }

    /// Whether a character means only itself here.
    fn keeps(self, c: char) -> bool {
        let is_in_header = c.is_ascii() && c != '%';
        match self.syntax {
            Syntax::Header => is_in_header,
            Syntax::HeaderMember => is_in_header && !"\"';,&\\ ".contains(c),
            Syntax::Whole => true,
            Syntax::Url => c.is_ascii_alphanumeric() || "_-.~".contains(c),
            Syntax::Path => c.is_alphanumeric() || "_-.@+".contains(c),
            Syntax::Words => c.is_alphanumeric() || "_-.@+:/=~".contains(c),
        }
    }
}

/// Whether a text is just `-name=` or `--name=`.
fn is_flag(text: &str) -> bool {
    let name = text.strip_prefix('-').and_then(|rest| rest.strip_suffix('='));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)))
}

fn encode(text: &str, is_encoded: impl Fn(char) -> bool) -> String {
    let mut encoded = String::with_capacity(text.len());
    for c in text.chars() {
        if is_encoded(c) {
            encoded.extend(c.encode_utf8(&mut [0; 4]).bytes().map(percent_encode_byte));
        } else {
            encoded.push(c);
        }
    }
    encoded
}

/// Whether a path with this text in it could lead to the folder that it is in, or above that.
fn climbs(text: &str) -> bool {
    text.split(['/', '\\']).any(|step| matches!(step.trim(), "." | ".."))
}

fn bounded(text: String) -> Result<String, &'static str> {
    if text.len() <= MAX_VALUE_BYTES { Ok(text) } else { Err("is longer than 16 KiB") }
}
