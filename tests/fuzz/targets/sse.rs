//! However a stream is cut, the decoders find what a plain reading of the whole finds, and keep no more than
//! their limit.

use portico_protocol::framing::{Frame, LineDecoder, SseDecoder, SseEvent};

/// Whether an event is an `endpoint` event, and its data unless that is over the limit.
type Found = (bool, Option<Vec<u8>>);

pub fn check(input: &[u8]) {
    let [limit, chunk, stream @ ..] = input else { return };
    let limit = usize::from(*limit);
    let chunk = usize::from(chunk % 16) + 1;
    assert_eq!(decode(stream, limit, chunk), decode(stream, limit, usize::MAX));
    let (events, last_id, _) = decode(stream, usize::MAX, chunk);
    assert_eq!((events, last_id), decode_as_specified(stream));

    let mut decoder = LineDecoder::new(limit);
    let mut lines = Vec::new();
    for mut piece in stream.chunks(chunk) {
        lines.extend(std::iter::from_fn(|| decoder.next(&mut piece)).map(whole));
    }
    lines.extend(decoder.finish().map(whole));
    let expected = stream.split(|byte| *byte == b'\n').filter(|line| line.len() > limit || !is_blank(line));
    assert_eq!(lines, expected.map(|line| (line.len() <= limit).then(|| line.to_vec())).collect::<Vec<_>>());
}

fn whole(frame: Frame) -> Option<Vec<u8>> {
    if let Frame::Whole(bytes) = frame { Some(bytes.to_vec()) } else { None }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}

fn decode(stream: &[u8], limit: usize, chunk: usize) -> (Vec<Found>, Vec<u8>, Option<std::time::Duration>) {
    let mut decoder = SseDecoder::new(limit);
    let mut found = Vec::new();
    for mut piece in stream.chunks(chunk) {
        found.extend(std::iter::from_fn(|| decoder.next(&mut piece)).map(|event| match event {
            SseEvent::Message(frame) => (false, whole(frame)),
            SseEvent::Endpoint(frame) => (true, whole(frame)),
        }));
        assert!(decoder.kept() <= limit);
    }
    (found, decoder.last_id().unwrap_or_default().to_vec(), decoder.retry())
}

/// HTML's algorithm, but that blank data is no event and any line may begin with a byte order mark.
fn decode_as_specified(mut rest: &[u8]) -> (Vec<Found>, Vec<u8>) {
    let mut found = Vec::new();
    let mut data = Vec::new();
    let mut kind = &b""[..];
    let mut id = &b""[..];
    let mut last_id = &b""[..];
    while let Some(end) = rest.iter().position(|byte| b"\r\n".contains(byte)) {
        let line = rest[..end].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&rest[..end]);
        rest = rest[end..].strip_prefix(b"\r\n").unwrap_or(&rest[end + 1..]);
        let mut parts = line.splitn(2, |byte| *byte == b':');
        let name = parts.next().unwrap_or_default();
        let value = parts.next().unwrap_or_default();
        match (name, value.strip_prefix(b" ").unwrap_or(value)) {
            _ if line.is_empty() => {
                let joined = std::mem::take(&mut data).join(&b'\n');
                if matches!(kind, b"" | b"message" | b"endpoint") && !is_blank(&joined) {
                    found.push((kind == b"endpoint", Some(joined)));
                }
                (kind, last_id) = (b"", id);
            }
            (b"data", value) => data.push(value),
            (b"event", value) => kind = value,
            (b"id", value) if !value.contains(&0) => id = value,
            _ => {}
        }
    }
    (found, last_id.to_vec())
}
