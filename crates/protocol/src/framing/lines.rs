//! The stdio transport's framing.

use super::{Collector, Frame};

/// Splits a byte stream into lines, skipping blank ones.
#[derive(Debug)]
pub struct LineDecoder(Collector);

impl LineDecoder {
    /// A decoder that keeps no line longer than `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Collector { limit, ..Collector::default() })
    }

    /// Consumes `input` up to the next frame, or all of it if there is none yet.
    pub fn next(&mut self, input: &mut &[u8]) -> Option<Frame> {
        while !input.is_empty() {
            let end = memchr::memchr(b'\n', input);
            let early = self.0.push(&input[..end.unwrap_or(input.len())]);
            *input = &input[end.map_or(input.len(), |end| end + 1)..];
            let finished = end.and_then(|_| self.0.finish());
            if let Some(frame) = early.or(finished) {
                return Some(frame);
            }
        }
        None
    }

    /// The last line, if the stream ended without a line break.
    pub fn finish(&mut self) -> Option<Frame> {
        self.0.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(limit: usize, chunks: &[&str]) -> Vec<String> {
        let mut decoder = LineDecoder::new(limit);
        let mut found = Vec::new();
        for chunk in chunks {
            let mut input = chunk.as_bytes();
            while let Some(frame) = decoder.next(&mut input) {
                found.push(match frame {
                    Frame::Whole(line) => String::from_utf8(line.to_vec()).unwrap(),
                    Frame::Oversized(summary) => {
                        format!("oversized {:?}", summary.response_id().and_then(|id| id.number()))
                    }
                });
            }
        }
        found
    }

    #[test]
    fn lines_are_joined_across_reads_and_blank_ones_are_skipped() {
        assert_eq!(frames(8, &["a", "b\n\r\n\nc\n", "unfinished"]), ["ab", "c"]);
    }

    #[test]
    fn which_call_an_oversized_line_fails_does_not_depend_on_where_it_is_cut() {
        let line = "{\"jsonrpc\":\"2.0\",\"id\":4,\"result\":{},\"id\":5,\"method\":\"m\"}\n";
        for cut in 0..line.len() {
            assert_eq!(frames(8, &[&line[..cut], &line[cut..]]), ["oversized Some(4)"], "cut at {cut}");
        }
    }

    #[test]
    fn an_oversized_line_is_reported_once_and_the_next_is_whole() {
        let id_last = [r#"{"result":{"text":"xxxxxxxx"#, "\"},\"jsonrpc\":\"2.0\",\"id\":4}\nnext\n"];
        assert_eq!(frames(8, &id_last), ["oversized Some(4)", "next"]);
        let id_first = [r#"{"jsonrpc":"2.0","id":4,"result":{"text":"x"#, "xx", "\"}}\nnext\n"];
        assert_eq!(frames(8, &id_first[..1]), ["oversized Some(4)"]);
        assert_eq!(frames(8, &id_first), ["oversized Some(4)", "next"]);
    }
}
