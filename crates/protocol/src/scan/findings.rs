//! What the scanner notices on its way, which spares later readers a search of a large value.

/// What one value may hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Findings {
    pub escaped: Escaped,
    /// Whether an object in it may have a member named `uri`.
    pub has_uri: bool,
}

impl Findings {
    pub const NONE: Self = Self { escaped: Escaped::Nothing, has_uri: false };
    /// What has to be assumed of a value that was not scanned.
    pub const ALL: Self = Self { escaped: Escaped::Anything, has_uri: true };
}

/// Which characters some JSON may write with the optional escapes, `\u` and `\/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Escaped {
    Nothing,
    NonAscii,
    Anything,
}

impl Escaped {
    /// The kind of escape that these bytes begin with.
    pub(super) fn first_in(bytes: &[u8]) -> Self {
        match bytes {
            [b'\\', b'/', ..] | [b'\\', b'u', b'0', b'0', b'0'..=b'7', ..] => Self::Anything,
            [b'\\', b'u', ..] => Self::NonAscii,
            _ => Self::Nothing,
        }
    }
}
