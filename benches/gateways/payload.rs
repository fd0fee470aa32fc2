//! The large results.

use serde_json::{Value, json};

pub const MIB: usize = 1 << 20;
const LINE: &str = "The quick brown fox, whom everyone calls \"Renée\", jumps over the lazy dog's kennel.\n";

/// The kinds of large result. Each is 1 MiB of JSON, except the last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LargeResult {
    /// Text with quotes, line breaks and accents.
    Prose,
    /// That text with each accent as a `\u` escape, as Python's `json` writes it.
    Escaped,
    /// Records as JSON within text, as most tools return them.
    Nested,
    /// The same records as `structuredContent`.
    Structured,
    TenMibOfProse,
}

impl LargeResult {
    pub const ALL: [Self; 5] =
        [Self::Prose, Self::Escaped, Self::Nested, Self::Structured, Self::TenMibOfProse];

    /// The JSON pointer to the large value within a result.
    pub fn pointer(self) -> &'static str {
        if self == Self::Structured { "/structuredContent" } else { "/content/1/text" }
    }

    pub fn value(self) -> Value {
        const SAMPLE: usize = 1000;
        let size = if self == Self::TenMibOfProse { 10 * MIB } else { MIB };
        self.of_length(size * SAMPLE / self.to_json(&self.of_length(SAMPLE)).len())
    }

    /// All of a response that follows its first block of content.
    pub fn rest(self) -> String {
        match (self, self.to_json(&self.value())) {
            (Self::Structured, records) => format!(r#"],"structuredContent":{records}}}}}"#),
            (_, text) => format!(r#",{{"type":"text","text":{text}}}]}}}}"#),
        }
    }

    /// The value with `count` lines or records.
    fn of_length(self, count: usize) -> Value {
        let records = || json!({"issues": (0..count).map(record).collect::<Value>()});
        match self {
            Self::Nested => records().to_string().into(),
            Self::Structured => records(),
            Self::Prose | Self::Escaped | Self::TenMibOfProse => LINE.repeat(count).into(),
        }
    }

    fn to_json(self, value: &Value) -> String {
        let json = value.to_string();
        if self == Self::Escaped { json.replace('é', r"\u00e9") } else { json }
    }
}

pub fn record(number: usize) -> Value {
    let state = if number.is_multiple_of(3) { "open" } else { "closed" };
    let user = json!({"login": format!("user{}", number % 997), "admin": number.is_multiple_of(7)});
    json!({"id": 100_000 + number, "state": state, "labels": ["bug", "help wanted"], "user": user, "body": LINE})
}
