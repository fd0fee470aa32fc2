//! Checking JSON text and finding where its values end, in one pass and without decoding any of it.

mod findings;
mod prescan;
mod scalar;
pub mod strings;

use std::borrow::Cow;

use bytestring::ByteString;
use serde::de::IgnoredAny;

pub use self::{
    findings::{Escaped, Findings},
    prescan::{Prescan, ValidValues},
};

/// The deepest nesting passed on. Parsers on the far side recurse, and one crash hurts every caller.
pub const MAX_DEPTH: usize = 200;

/// Names that most messages have. Static copies spare the reference count that a slice of the message needs.
const COMMON_NAMES: [&str; 10] = [
    "tools/call",
    "name",
    "arguments",
    "_meta",
    "content",
    "structuredContent",
    "isError",
    "io.modelcontextprotocol/protocolVersion",
    "io.modelcontextprotocol/clientCapabilities",
    "io.modelcontextprotocol/clientInfo",
];

/// Why some text is not what was expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScanError {
    /// It is not JSON.
    Syntax,
    TooDeep,
    /// It may be JSON, but is of no use for this reason.
    Shape(&'static str),
}

impl ScanError {
    /// What to tell whoever sent this text.
    pub fn explain(self, text: &str) -> String {
        match self {
            // The errors of `serde_json` say where, and what was expected there.
            Self::Syntax => serde_json::from_str::<IgnoredAny>(text)
                .err()
                .map_or_else(String::new, |error| error.to_string()),
            Self::TooDeep => format!("it is nested more than {MAX_DEPTH} levels deep"),
            Self::Shape(reason) => reason.to_owned(),
        }
    }
}

/// A position in JSON text, which moves past only what is valid.
pub struct Scanner<'a> {
    source: &'a ByteString,
    bytes: &'a [u8],
    at: usize,
    levels_left: usize,
    /// The values that a prescan of the same bytes has checked, which need no second look.
    pub valid_values: &'a ValidValues,
    /// Whether there has been a line break between tokens.
    pub has_line_break: bool,
    /// What it has noticed in the values that it has skipped since this was last cleared.
    pub findings: Findings,
    /// Whether the source has a charge attached, which every slice of it then shares.
    pub is_charged: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a ByteString, max_depth: usize) -> Self {
        Self {
            source,
            bytes: source.as_bytes(),
            at: 0,
            levels_left: max_depth,
            valid_values: const { &ValidValues::NONE },
            has_line_break: false,
            findings: Findings::NONE,
            is_charged: false,
        }
    }

    /// The first byte of the next token.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        let byte = *self.bytes.get(self.at)?;
        if byte > b' ' { Some(byte) } else { self.peek_past_blanks() }
    }

    fn peek_past_blanks(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.has_line_break = true,
                byte => return Some(byte),
            }
            self.at += 1;
        }
    }

    /// Fails if any token is left.
    pub fn end(&mut self) -> Result<(), ScanError> {
        require(self.peek().is_none())
    }

    /// The source text of the next value.
    pub fn value(&mut self) -> Result<ByteString, ScanError> {
        self.text().map(|text| self.source.slice_ref(text))
    }

    /// The source text of the next value, borrowed.
    pub fn text(&mut self) -> Result<&'a str, ScanError> {
        self.peek();
        let start = self.at;
        match self.valid_values.value_at(start) {
            Some(value) => (self.at, self.findings) = value,
            None => self.skip()?,
        }
        Ok(&self.source[start..self.at])
    }

    /// The next value, which has to be a string, decoded.
    pub fn string(&mut self) -> Result<Cow<'a, str>, ScanError> {
        require(self.peek() == Some(b'"'))?;
        let start = self.at + 1;
        let end = start + strings::plain_prefix(&self.bytes[start..]);
        if self.bytes.get(end) == Some(&b'"') {
            self.at = end + 1;
            return Ok(Cow::Borrowed(&self.source[start..end]));
        }
        self.skip_string()?;
        let decoded = serde_json::from_str(&self.source[start - 1..self.at]);
        decoded.map(Cow::Owned).map_err(|_| ScanError::Shape("a name has half of a surrogate pair"))
    }

    /// Makes one of its strings outlive the scanner.
    pub fn keep(&self, string: Cow<'_, str>) -> ByteString {
        match (COMMON_NAMES.into_iter().find(|name| *name == string), string) {
            (Some(name), _) => ByteString::from_static(name),
            (None, Cow::Borrowed(part)) => self.source.slice_ref(part),
            (None, Cow::Owned(decoded)) => decoded.into(),
        }
    }

    /// Goes through an object. `member` is given each name, and has to move past its value.
    pub fn members(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result<(), ScanError>,
    ) -> Result<(), ScanError> {
        self.between([b'{', b'}'], |scanner| {
            let name = scanner.string()?;
            require(scanner.eat(b':'))?;
            member(scanner, name)
        })
    }

    /// Goes through an array. `item` has to move past one value.
    pub fn items(&mut self, item: impl FnMut(&mut Self) -> Result<(), ScanError>) -> Result<(), ScanError> {
        self.between([b'[', b']'], item)
    }

    /// Moves past the next value. Most values are strings, so that case is inlined.
    #[inline(always)]
    pub fn skip(&mut self) -> Result<(), ScanError> {
        if self.peek() == Some(b'"') { self.skip_string() } else { self.skip_non_string() }
    }

    fn skip_non_string(&mut self) -> Result<(), ScanError> {
        match self.peek() {
            Some(b'{') => self.between([b'{', b'}'], |scanner| {
                require(scanner.peek() == Some(b'"'))?;
                scanner.findings.has_uri |= scanner.bytes[scanner.at..].starts_with(br#""uri""#);
                scanner.skip_string()?;
                require(scanner.eat(b':'))?;
                scanner.skip()
            }),
            Some(b'[') => self.items(Self::skip),
            _ => scalar::length(&self.bytes[self.at..])
                .map(|length| self.at += length)
                .ok_or(ScanError::Syntax),
        }
    }

    fn between(
        &mut self,
        [open, close]: [u8; 2],
        mut element: impl FnMut(&mut Self) -> Result<(), ScanError>,
    ) -> Result<(), ScanError> {
        require(self.eat(open))?;
        self.levels_left = self.levels_left.checked_sub(1).ok_or(ScanError::TooDeep)?;
        let mut is_closed = self.eat(close);
        while !is_closed {
            element(self)?;
            is_closed = self.eat(close);
            require(is_closed || self.eat(b','))?;
        }
        self.levels_left += 1;
        Ok(())
    }

    fn eat(&mut self, token: u8) -> bool {
        let is_there = self.peek() == Some(token);
        // A predicted branch is faster than adding the flag, which would make the next load wait for this one.
        if is_there {
            self.at += 1;
        }
        is_there
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Result<(), ScanError> {
        match strings::short_and_plain(&self.bytes[self.at + 1..]) {
            Some(length) => self.at += length + 2,
            None => self.skip_any_string()?,
        }
        Ok(())
    }

    fn skip_any_string(&mut self) -> Result<(), ScanError> {
        let end = strings::end(self.bytes, self.at).ok_or(ScanError::Syntax)?;
        self.at = end.at;
        self.findings.escaped = self.findings.escaped.max(end.escaped);
        Ok(())
    }
}

fn require(condition: bool) -> Result<(), ScanError> {
    if condition { Ok(()) } else { Err(ScanError::Syntax) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::value::RawValue;

    use super::{strings::BLOCK, *};

    /// The first value of some text, as the scanner and `serde_json` find it.
    fn first_values(text: &str) -> [Option<String>; 2] {
        let ours = Scanner::new(&text.into(), MAX_DEPTH).value().ok().map(|value| value.to_string());
        let theirs: Result<&RawValue, _> =
            serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_str(text));
        [ours, theirs.ok().map(|value| value.get().to_owned())]
    }

    #[test]
    fn whatever_is_in_a_string_is_judged_alike_wherever_it_falls_in_a_block() {
        for piece in [
            r#"\""#, r"\\", r#"\\""#, r#"\\\""#, r"\\n", r"\n", r"\/", r"\u00e9", r"\ud800", r"\u00g9",
            r"\x", r"\é", "\\\n", "\"", "\n", "\u{1f}", "\u{7f}", "é",
        ] {
            for (before, after) in (0..4 * BLOCK).flat_map(|before| [(before, 0), (before, 3 * BLOCK)]) {
                let open = format!("\"{}{piece}{}", "a".repeat(before), "n".repeat(after));
                for text in [format!("{open}\""), open] {
                    let [ours, theirs] = first_values(&text);
                    assert_eq!(ours, theirs, "{text:?}");
                }
            }
        }
    }

    #[test]
    fn nesting_is_refused_just_past_the_limit() {
        let skip = |depth| Scanner::new(&("[".repeat(depth) + &"]".repeat(depth)).into(), MAX_DEPTH).skip();
        assert_eq!([skip(MAX_DEPTH), skip(MAX_DEPTH + 1)], [Ok(()), Err(ScanError::TooDeep)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, ..crate::seeded() })]

        #[test]
        fn tokens_in_any_order_are_judged_as_serde_judges_them(
            text in r#"\[([\[\]{},:] ?|\{"a":|"a"|-?[01]{1,2}|\.5?|[eE][+-]?1?|true|nul|null|\n){0,6}\]"#,
        ) {
            let [ours, theirs] = first_values(&text);
            prop_assert_eq!(ours, theirs);
        }
    }
}
