//! Finding a message's id and kind without holding the message.

use crate::{Id, Json};

/// The longest member name or id worth remembering.
const MAX_TOKEN: usize = 256;

/// Follows the top level of a JSON-RPC message in constant memory.
///
/// A message that is too large, too deep or broken cannot be parsed, yet a call may be waiting for it. Its
/// summary says which, so that this call fails at once and the others on the connection carry on.
#[derive(Clone, Debug, Default)]
pub struct MessageSummary {
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The top-level text since the last `:` or `,`.
    token: Vec<u8>,
    in_id: bool,
    id: Option<Id>,
    has_method: bool,
    has_outcome: bool,
    has_version: bool,
    stops_at_response_id: bool,
}

impl MessageSummary {
    /// The summary of a whole message.
    pub fn of(bytes: &[u8]) -> Self {
        let mut summary = Self::default();
        summary.feed(bytes);
        summary
    }

    /// A summary that ignores further input once it has found a response's id. That makes the id of an oversized
    /// message independent of how the message was cut into reads.
    pub(crate) fn until_response_id(start: &[u8]) -> Self {
        let mut summary = Self { stops_at_response_id: true, ..Self::default() };
        summary.feed(start);
        summary
    }

    /// Takes in the next piece of the message.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        while let Some((&byte, rest)) = bytes.split_first() {
            bytes = rest;
            if !self.in_string {
                if self.stops_at_response_id && self.response_id().is_some() {
                    return;
                }
                self.structure(byte);
                continue;
            }
            self.keep(byte);
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            if self.in_string && !self.escaped && self.depth > 1 {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
        }
    }

    fn structure(&mut self, byte: u8) {
        match byte {
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => {
                self.end_member();
                self.depth = self.depth.saturating_sub(1);
            }
            b',' => self.end_member(),
            b':' if self.depth == 1 => {
                self.in_id = self.token == br#""id""#;
                self.has_method |= self.token == br#""method""#;
                self.has_version |= self.token == br#""jsonrpc""#;
                self.has_outcome |= self.token == br#""result""# || self.token == br#""error""#;
                self.token.clear();
            }
            _ if byte.is_ascii_whitespace() => {}
            _ => {
                self.in_string = byte == b'"';
                self.keep(byte);
            }
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.depth == 1 && self.token.len() < MAX_TOKEN {
            self.token.push(byte);
        }
    }

    fn end_member(&mut self) {
        if self.depth == 1 {
            if std::mem::take(&mut self.in_id) && self.token.len() < MAX_TOKEN {
                self.id = str::from_utf8(&self.token).ok().and_then(Json::parse).as_ref().and_then(Id::new);
            }
            self.token.clear();
        }
    }

    /// The id of the request that this message answers, if it is a response.
    pub fn response_id(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.has_version && self.has_outcome && !self.has_method)
    }

    /// The message's id, if it is a request.
    pub fn request_id(&self) -> Option<&Id> {
        self.id.as_ref().filter(|_| self.has_method)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_is_found_before_or_after_a_payload_that_has_ids_of_its_own() {
        for text in [
            r#"{"jsonrpc":"2.0","id":7,"result":{"id":1,"text":"\"id\":2,}\\"}}"#,
            r#"{"result":{"id":1,"a":["\\\"]",{"id":3}]}, "jsonrpc":"2.0", "id" : 7 }"#,
        ] {
            for cut in 0..text.len() {
                let mut summary = MessageSummary::of(&text.as_bytes()[..cut]);
                summary.feed(&text.as_bytes()[cut..]);
                assert_eq!(summary.response_id(), Some(&Id::from(7)), "{text} cut at {cut}");
            }
        }
    }

    #[test]
    fn a_log_line_in_json_answers_nothing() {
        assert_eq!(MessageSummary::of(br#"{"level":"warn","id":7,"error":"disk full"}"#).response_id(), None);
    }
}
