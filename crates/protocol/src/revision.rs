//! The revisions of MCP.

use std::fmt;

/// One side of the break that 2026-07-28 made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Era {
    /// A handshake, sessions, and requests in both directions.
    Legacy,
    /// Requests that stand alone, sent by the client only.
    Modern,
}

impl Era {
    /// Both eras, each at the index that `as usize` gives it.
    pub const BOTH: [Self; 2] = [Self::Legacy, Self::Modern];

    /// The other era.
    #[must_use]
    pub fn other(self) -> Self {
        if self == Self::Legacy { Self::Modern } else { Self::Legacy }
    }
}

/// A revision that the gateway speaks, ordered by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Revision {
    /// The first, with the HTTP+SSE transport.
    V2024_11_05,
    /// Brought Streamable HTTP, audio and batches.
    V2025_03_26,
    /// Brought elicitation, structured output and resource links, and took batches away.
    V2025_06_18,
    /// The last with a handshake.
    V2025_11_25,
    /// The stateless one.
    V2026_07_28,
}

impl Revision {
    /// Every revision, newest first.
    pub const ALL: [Self; 5] =
        [Self::V2026_07_28, Self::V2025_11_25, Self::V2025_06_18, Self::V2025_03_26, Self::V2024_11_05];
    /// What the gateway proposes in, and falls back to after, `initialize`.
    pub const LAST_LEGACY: Self = Self::V2025_11_25;
    /// The revision of the modern era.
    pub const MODERN: Self = Self::V2026_07_28;

    /// The revision with this name.
    pub fn parse(name: &str) -> Option<Self> {
        // Early TypeScript peers still announce the first revision's draft.
        let name = if name == "2024-10-07" { "2024-11-05" } else { name };
        Self::ALL.into_iter().find(|revision| revision.name() == name)
    }

    /// The name used on the wire.
    pub const fn name(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// The era that it belongs to.
    pub fn era(self) -> Era {
        if self > Self::LAST_LEGACY { Era::Modern } else { Era::Legacy }
    }

    /// Whether a client may send an array of messages.
    pub fn allows_batches(self) -> bool {
        self == Self::V2025_03_26
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
