//! A message's bytes before it is parsed.
//!
//! A large one arrives in pieces, with waits between them. Whatever can be checked of a piece by itself is
//! checked then, while it is in the processor's cache, which leaves little to do after the last.

use std::ops::Deref;

use bytes::Bytes;
use bytestring::ByteString;
use simdutf8::compat::{Utf8Error, from_utf8};

use crate::scan::Survey;

/// What has been checked of some bytes.
#[derive(Debug, Default)]
struct Checked {
    /// So many at the start are whole UTF-8 characters.
    text: usize,
    survey: Survey,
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
        if unchecked.len() >= Survey::WORTH_MAKING {
            self.checked.text += from_utf8(unchecked).map_or_else(|error| error.valid_up_to(), str::len);
            self.checked.survey.extend(&self.bytes);
        }
    }

    /// How many more bytes fit before it has to grow.
    pub fn room(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    /// Makes room for so many more.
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
    pub(crate) is_charged: bool,
}

impl Unparsed {
    /// The same bytes, which keep a charge, or a place for one, for as long as any slice of them lives.
    #[must_use]
    pub fn holding(self, charge: impl Send + 'static) -> Self {
        Self { bytes: with_guard(self.bytes, charge), is_charged: true, ..self }
    }

    /// The bytes as text, if they are UTF-8, with what is known of it.
    #[expect(unsafe_code, reason = "the safe conversion would check again, and several times more slowly")]
    pub(crate) fn into_text(self) -> Result<(ByteString, Option<Survey>), (Utf8Error, Bytes)> {
        let (text, survey) = self.checked.map_or((0, None), |checked| (checked.text, Some(checked.survey)));
        // An error should say where in the whole it is.
        if let Err(error) = from_utf8(&self.bytes[text..]).or_else(|_| from_utf8(&self.bytes)) {
            return Err((error, self.bytes));
        }
        // SAFETY: both parts have been checked, and nothing outside this file can change or swap the bytes.
        Ok((unsafe { ByteString::from_bytes_unchecked(self.bytes) }, survey))
    }
}

impl From<MessageBuffer> for Unparsed {
    fn from(MessageBuffer { bytes, checked }: MessageBuffer) -> Self {
        Self {
            bytes: bytes.into(),
            checked: (checked.text > 0).then(|| Box::new(checked)),
            is_charged: false,
        }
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

/// The same bytes, which keep `guard` alive for as long as any slice of them lives.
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

        /// The lengths put oddities at the edges of stretches and of pieces.
        #[test]
        fn a_message_that_came_in_pieces_reads_as_it_would_whole(
            start in prop::sample::select(&["", " ", "\u{feff}"][..]),
            runs in prop::collection::vec((1..4usize, 0..9usize, prop::sample::select(&ODDITIES[..])), 1..5),
            piece in prop_oneof![1020..1029usize, 4092..4101usize, Just(usize::MAX)],
        ) {
            let mut whole = format!(r#"{start}{{"jsonrpc":"2.0","id":1,"result":{{"a":[""#).into_bytes();
            for (stretches, back, oddity) in runs {
                whole.resize((whole.len() / 1024 + 2 * stretches) * 1024 + 4 - back, b'n');
                whole.extend(oddity);
            }
            whole.extend([b'n'; 3000].iter().chain(br#""]}}"#));
            let mut gathering = MessageBuffer::default();
            whole.chunks(piece).for_each(|piece| gathering.push(piece));
            let text = str::from_utf8(&whole).map(|text| text.trim_start_matches('\u{feff}'));
            let is_json = text.is_ok_and(|text| crate::Json::parse(text).is_some());
            let [gathered, at_once] = [gathering.into(), Bytes::from(whole).into()].map(Unparsed::parse);
            prop_assert_eq!(gathered.is_ok(), is_json);
            prop_assert_eq!(format!("{gathered:?}"), format!("{at_once:?}"));
        }
    }

    #[test]
    fn a_message_that_ends_inside_a_string_is_refused_however_many_blanks_follow() {
        for blanks in [0, 1, 100, 5000] {
            let mut gathering = MessageBuffer::default();
            gathering
                .push(format!("{:<8192}", format!(r#"{{"a":"{}"#, "n".repeat(8186 - blanks))).as_bytes());
            assert_eq!(Unparsed::from(gathering).parse().unwrap_err().error.code(), crate::code::PARSE_ERROR);
        }
    }

    #[test]
    fn what_a_large_message_carries_is_not_read_again_once_it_has_come() {
        let (list, mut gathering) = (format!("[{}1]", r#""€\n","#.repeat(10_000)), MessageBuffer::default());
        let message = format!("{{\"result\":{{\"a\":{list}}}}}\r\n");
        message.as_bytes().chunks(5000).for_each(|piece| gathering.push(piece));
        assert!(gathering.checked.text >= 80_000 - 2, "{}", gathering.checked.text);
        let vouched = gathering.checked.survey.finish(message.trim().as_bytes());
        assert_eq!(vouched.value_at(15).map(|(end, _)| &message[15..end]), Some(&*list));
    }
}
