//! A message's bytes before it is parsed.
//!
//! A large one arrives in pieces, with waits between them. Whatever can be checked of a piece by itself is
//! checked then, while it is in the processor's cache, which leaves little to do after the last.

use std::ops::Deref;

use bytes::Bytes;
use bytestring::ByteString;
use simdutf8::compat::from_utf8;

use crate::{Packet, ParseError, code, scan::Prescan};

/// What has been checked of some bytes.
#[derive(Debug, Default)]
struct Checked {
    /// How many bytes at the start are whole UTF-8 characters.
    text: usize,
    prescan: Prescan,
}

/// A message that is still arriving.
#[derive(Debug, Default)]
pub struct MessageBuffer {
    bytes: Vec<u8>,
    checked: Checked,
}

impl MessageBuffer {
    /// Adds the next piece.
    pub fn push(&mut self, piece: &[u8]) {
        self.bytes.extend_from_slice(piece);
        let unchecked = &self.bytes[self.checked.text..];
        if unchecked.len() >= Prescan::MIN_BYTES {
            self.checked.text += from_utf8(unchecked).map_or_else(|error| error.valid_up_to(), str::len);
            self.checked.prescan.extend(&self.bytes);
        }
    }

    /// How many more bytes fit before it has to grow.
    pub fn spare_capacity(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Makes room for this many more bytes.
    pub fn reserve(&mut self, more: usize) {
        self.bytes.reserve(more);
    }
}

impl Deref for MessageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A message that has arrived.
#[derive(Debug, Default)]
pub struct Unparsed {
    bytes: Bytes,
    checked: Option<Box<Checked>>,
    is_charged: bool,
}

impl Unparsed {
    /// Attaches a charge, which then lasts as long as any slice of the bytes.
    #[must_use]
    pub fn with_charge(self, charge: impl Send + 'static) -> Self {
        Self { bytes: with_guard(self.bytes, charge), is_charged: true, ..self }
    }

    /// Parses the envelope and the top level of `params` or `result`, in one pass and without copying.
    pub fn parse(self) -> Result<Packet, ParseError> {
        let (text, prescan) = self.checked.map_or((0, None), |checked| (checked.text, Some(checked.prescan)));
        // On an error all the bytes are checked again, so that its position counts from the start.
        if let Err(error) = from_utf8(&self.bytes[text..]).or_else(|_| from_utf8(&self.bytes)) {
            let reason = format_args!("Invalid JSON: {error}");
            return Err(ParseError::new(code::PARSE_ERROR, reason, &self.bytes));
        }
        #[expect(
            unsafe_code,
            reason = "the safe conversion would check again, and several times more slowly"
        )]
        // SAFETY: both parts have been checked, and nothing outside this file can change or swap the bytes.
        let source = unsafe { ByteString::from_bytes_unchecked(self.bytes) };
        let trimmed = source.trim_start_matches('\u{feff}').trim_matches([' ', '\t', '\n', '\r']);
        if trimmed.len() == source.len() {
            return Packet::read(&source, prescan, self.is_charged);
        }
        // The positions in a prescan are wrong if the start has been trimmed.
        let prescan = prescan.filter(|_| trimmed.as_ptr() == source.as_ptr());
        Packet::read(&source.slice_ref(trimmed), prescan, self.is_charged)
    }
}

impl From<MessageBuffer> for Unparsed {
    fn from(MessageBuffer { bytes, checked }: MessageBuffer) -> Self {
        let checked = (checked.text > 0).then(|| Box::new(checked));
        Self { bytes: bytes.into(), checked, is_charged: false }
    }
}

impl From<Bytes> for Unparsed {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, checked: None, is_charged: false }
    }
}

impl From<Unparsed> for Bytes {
    fn from(unparsed: Unparsed) -> Self {
        unparsed.bytes
    }
}

impl Deref for Unparsed {
    type Target = Bytes;

    fn deref(&self) -> &Bytes {
        &self.bytes
    }
}

/// Attaches `guard` to the bytes, so that it is dropped with the last slice of them.
pub fn with_guard(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Guarded { bytes, _guard: guard })
}

struct Guarded<G> {
    bytes: Bytes,
    _guard: G,
}

impl<G> AsRef<[u8]> for Guarded<G> {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ODDITIES: [&[u8]; 14] = [
        br"\n",
        br#"\""#,
        br"\\",
        br#"\\",""#,
        br#"",""#,
        br"\u00e9",
        br"\u00",
        br"\x",
        b"\"",
        b"\n",
        b"\\",
        "€".as_bytes(),
        b"\xe2\x82",
        b"\xff",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

        /// The lengths put oddities at the edges of chunks and of pieces.
        #[test]
        fn a_message_that_came_in_pieces_reads_as_it_would_whole(
            start in prop::sample::select(&["", " ", "\u{feff}"][..]),
            runs in prop::collection::vec((1..4usize, 0..9usize, prop::sample::select(&ODDITIES[..])), 1..5),
            piece in prop_oneof![1020..1029usize, 4092..4101usize, Just(usize::MAX)],
        ) {
            let mut whole = format!(r#"{start}{{"jsonrpc":"2.0","id":1,"result":{{"a":[""#).into_bytes();
            for (chunks, back, oddity) in runs {
                whole.resize((whole.len() / 1024 + 2 * chunks) * 1024 + 4 - back, b'n');
                whole.extend(oddity);
            }
            whole.extend([b'n'; 3000].iter().chain(br#""]}}"#));
            let mut buffer = MessageBuffer::default();
            whole.chunks(piece).for_each(|piece| buffer.push(piece));
            let text = str::from_utf8(&whole).map(|text| text.trim_start_matches('\u{feff}'));
            let is_json = text.is_ok_and(|text| crate::Json::parse(text).is_some());
            let [gathered, at_once] = [buffer.into(), Bytes::from(whole).into()].map(Unparsed::parse);
            prop_assert_eq!(gathered.is_ok(), is_json);
            prop_assert_eq!(format!("{gathered:?}"), format!("{at_once:?}"));
        }
    }

    #[test]
    fn a_message_that_ends_inside_a_string_is_refused_however_many_blanks_follow() {
        for blanks in [0, 1, 100, 5000] {
            let mut buffer = MessageBuffer::default();
            buffer.push(format!("{:<8192}", format!(r#"{{"a":"{}"#, "n".repeat(8186 - blanks))).as_bytes());
            assert_eq!(Unparsed::from(buffer).parse().unwrap_err().error.code(), crate::code::PARSE_ERROR);
        }
    }

    #[test]
    fn what_a_large_message_carries_is_not_read_again_once_it_has_come() {
        let list = format!("[{}1]", r#""€\n","#.repeat(10_000));
        let mut buffer = MessageBuffer::default();
        let message = format!("{{\"result\":{{\"a\":{list}}}}}\r\n");
        message.as_bytes().chunks(5000).for_each(|piece| buffer.push(piece));
        assert!(buffer.checked.text >= 80_000 - 2, "{}", buffer.checked.text);
        let valid_values = buffer.checked.prescan.finish(message.trim().as_bytes());
        assert_eq!(valid_values.value_at(15).map(|(end, _)| &message[15..end]), Some(&*list));
    }
}
