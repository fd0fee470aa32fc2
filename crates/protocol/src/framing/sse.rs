//! Server-sent events, as the HTML standard defines them.

use std::time::Duration;

use super::{Collected, Collector, Frame};

/// The longest `event`, `id` or `retry` value that is kept.
const MAX_VALUE: usize = 4096;
/// Longer than any field name, even after a byte order mark.
const MAX_NAME: usize = 16;

/// An event that carried data.
#[derive(Debug)]
pub enum SseEvent {
    /// An event of the default type.
    Message(Frame),
    /// The HTTP+SSE transport's first event, with the URL to post to.
    Endpoint(Frame),
}

/// Decodes an event stream from chunks cut anywhere, with lines that end in LF, CRLF or CR.
#[derive(Debug, Default)]
pub struct SseDecoder {
    position: Position,
    name: Vec<u8>,
    value: Vec<u8>,
    after_cr: bool,
    kind: Kind,
    data: Collector,
    has_data: bool,
    next_id: Option<Vec<u8>>,
    last_id: Vec<u8>,
    retry: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Position {
    #[default]
    Name,
    /// Just past the colon, where one space is dropped.
    ValueStart,
    Value,
}

#[derive(Clone, Copy, Debug, Default)]
enum Kind {
    #[default]
    Message,
    Endpoint,
    Other,
}

impl SseDecoder {
    /// A decoder that keeps no event with more than `limit` bytes of data.
    pub fn new(limit: usize) -> Self {
        Self { data: Collector { limit, ..Collector::default() }, ..Self::default() }
    }

    /// Consumes `input` up to the next event, or all of it if there is none yet.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<SseEvent> {
        while !input.is_empty() {
            if std::mem::take(&mut self.after_cr) && input[0] == b'\n' {
                *input = &input[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', input);
            let early = self.extend_line(&input[..end.unwrap_or(input.len())]);
            self.after_cr = end.is_some_and(|end| input[end] == b'\r');
            *input = &input[end.map_or(input.len(), |end| end + 1)..];
            let finished = end.and_then(|_| self.end_line());
            if let Some(event) = early.map(SseEvent::Message).or(finished) {
                return Some(event);
            }
        }
        None
    }

    fn field(&self) -> &[u8] {
        self.name.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.name)
    }

    fn extend_line(&mut self, mut part: &[u8]) -> Option<Frame> {
        let mut early = None;
        if self.position == Position::Name {
            let colon = memchr::memchr(b':', part);
            let name = &part[..colon.unwrap_or(part.len())];
            self.name.extend(name.iter().take(MAX_NAME - self.name.len()));
            part = &part[colon? + 1..];
            early = self.begin_value();
        }
        if self.position == Position::ValueStart && !part.is_empty() {
            part = part.strip_prefix(b" ").unwrap_or(part);
            self.position = Position::Value;
        }
        if self.field() == b"data" {
            return early.or(self.data.push(part));
        }
        self.value.extend(part.iter().take(MAX_VALUE - self.value.len()));
        None
    }

    fn begin_value(&mut self) -> Option<Frame> {
        self.position = Position::ValueStart;
        let continues_data = self.field() == b"data" && std::mem::replace(&mut self.has_data, true);
        if continues_data { self.data.push(b"\n") } else { None }
    }

    fn end_line(&mut self) -> Option<SseEvent> {
        let event = match self.position {
            Position::Name if self.field().is_empty() => self.dispatch(),
            Position::Name => self.begin_value().map(SseEvent::Message),
            _ => None,
        };
        match (self.field(), &self.value[..]) {
            (b"event", b"" | b"message") => self.kind = Kind::Message,
            (b"event", b"endpoint") => self.kind = Kind::Endpoint,
            (b"event", _) => self.kind = Kind::Other,
            (b"id", id) if !id.contains(&0) => self.next_id = Some(id.to_vec()),
            (b"retry", millis) => {
                let millis = str::from_utf8(millis).ok().and_then(|digits| digits.parse().ok());
                self.retry = millis.map(Duration::from_millis).or(self.retry);
            }
            _ => {}
        }
        self.position = Position::Name;
        self.name.clear();
        self.value.clear();
        event
    }

    fn dispatch(&mut self) -> Option<SseEvent> {
        self.has_data = false;
        // An id counts only once its event is whole, or resuming would skip an event that was cut off.
        if let Some(id) = self.next_id.take() {
            self.last_id = id;
        }
        match (std::mem::take(&mut self.kind), self.data.finish()?) {
            (Kind::Message, frame) => Some(SseEvent::Message(frame)),
            (Kind::Endpoint, frame) => Some(SseEvent::Endpoint(frame)),
            (Kind::Other, _) => None,
        }
    }

    /// The bytes that it holds of the event being read.
    pub fn kept(&self) -> usize {
        if let Collected::Keeping(kept) = &self.data.state { kept.len() } else { 0 }
    }

    /// Whether the event being read has passed the limit.
    pub fn is_over_limit(&self) -> bool {
        !matches!(self.data.state, Collected::Keeping(_))
    }

    /// The id from which the stream can be resumed.
    pub fn last_id(&self) -> Option<&[u8]> {
        (!self.last_id.is_empty()).then_some(&self.last_id)
    }

    /// How long the server asked clients to wait before they resume.
    pub fn retry(&self) -> Option<Duration> {
        self.retry
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decode<'a>(decoder: &mut SseDecoder, chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<String> {
        let mut found = Vec::new();
        for mut chunk in chunks {
            while let Some(event) = decoder.next(&mut chunk) {
                found.push(match event {
                    SseEvent::Message(Frame::Whole(data)) => String::from_utf8_lossy(&data).into_owned(),
                    SseEvent::Endpoint(Frame::Whole(url)) => {
                        format!("endpoint {}", String::from_utf8_lossy(&url))
                    }
                    _ => "oversized".to_owned(),
                });
            }
        }
        found
    }

    #[test]
    fn only_events_with_data_and_a_known_type_come_out() {
        let stream = "\u{feff}event: endpoint\ndata: /m\n\n: hi\n\nid: 1\nretry: 250\ndata:\n\n\
                      event: ping\ndata: x\n\ndata:a\ndata\ndata:  b\n\nid: 2\ndata: cut off";
        let mut decoder = SseDecoder::new(100);
        assert_eq!(decode(&mut decoder, [stream.as_bytes()]), ["endpoint /m", "a\n\n b"]);
        assert_eq!((decoder.last_id(), decoder.retry()), (Some(&b"1"[..]), Some(Duration::from_millis(250))));
    }

    #[test]
    fn an_oversized_event_does_not_take_the_next_with_it() {
        let stream = b"data: 123\ndata: 456\n\ndata: ok\n\n";
        assert_eq!(decode(&mut SseDecoder::new(5), [&stream[..]]), ["oversized", "ok"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn events_survive_any_line_ending_and_any_chunking(
            events in prop::collection::vec(prop::collection::vec("[ :a-zé😀]{0,8}[a-z]", 1..4), 0..6),
            ending in "\n|\r\n|\r",
            noise in "(: comment|id: 7|event: message|unknown: x|a field with a very long name: y)",
            chunk in 1usize..24,
        ) {
            let mut stream = String::new();
            for lines in &events {
                stream += &format!("{noise}{ending}");
                stream.extend(lines.iter().map(|line| format!("data: {line}{ending}")));
                stream += &ending;
            }
            let expected: Vec<_> = events.iter().map(|lines| lines.join("\n")).collect();
            prop_assert_eq!(decode(&mut SseDecoder::new(1000), stream.as_bytes().chunks(chunk)), expected);
        }

        #[test]
        fn chunking_never_changes_what_arbitrary_input_yields(
            stream in "(data|event|id|endpoint|[: \r\n\u{feff}x]){0,60}",
            chunk in 1usize..8,
        ) {
            let whole = decode(&mut SseDecoder::new(12), [stream.as_bytes()]);
            prop_assert_eq!(decode(&mut SseDecoder::new(12), stream.as_bytes().chunks(chunk)), whole);
        }
    }
}
