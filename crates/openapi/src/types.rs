//! Sets of JSON types.

use std::{fmt, ops::BitOrAssign};

use portico_protocol::Json;

/// The types, apart from `null`, that a schema names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Types(u8);

impl Types {
    pub const NONE: Self = Self(0);
    pub const STRING: Self = Self(1);
    pub const NUMBER: Self = Self(2);
    pub const BOOLEAN: Self = Self(4);
    pub const ARRAY: Self = Self(8);
    pub const OBJECT: Self = Self(16);
    pub const SCALARS: Self = Self(7);
    pub const ALL: Self = Self(31);

    pub fn named(name: &str) -> Self {
        match name {
            "string" => Self::STRING,
            "integer" | "number" => Self::NUMBER,
            "boolean" => Self::BOOLEAN,
            "array" => Self::ARRAY,
            "object" => Self::OBJECT,
            _ => Self::NONE,
        }
    }

    pub fn of(value: &Json) -> Self {
        match value.text().as_bytes().first() {
            Some(b'"') => Self::STRING,
            Some(b't' | b'f') => Self::BOOLEAN,
            Some(b'[') => Self::ARRAY,
            Some(b'{') => Self::OBJECT,
            Some(b'n') | None => Self::NONE,
            Some(_) => Self::NUMBER,
        }
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// These types, or the fallback if there are none.
    pub fn or(self, fallback: Self) -> Self {
        if self == Self::NONE { fallback } else { self }
    }
}

impl BitOrAssign for Types {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl fmt::Display for Types {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = [
            (Self::STRING, "a string"),
            (Self::NUMBER, "a number"),
            (Self::BOOLEAN, "a boolean"),
            (Self::ARRAY, "an array"),
            (Self::OBJECT, "an object"),
        ];
        let held = words.into_iter().filter(|(one, _)| self.overlaps(*one));
        f.write_str(&held.map(|(_, word)| word).collect::<Vec<_>>().join(" or "))
    }
}
