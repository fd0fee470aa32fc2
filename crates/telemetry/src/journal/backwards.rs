//! The lines of a file from last to first, at a cost that depends only on how many are taken.

use std::io::{self, Read, Seek, SeekFrom};

/// This is far more than the gateway ever writes. A longer line comes out in pieces, none of which is an entry.
pub const MAX_LINE_BYTES: usize = 1 << 20;
const BLOCK_BYTES: u64 = 64 << 10;

pub struct ReverseLines<R> {
    file: R,
    /// Where in the file `buffer` begins.
    start: u64,
    buffer: Vec<u8>,
    /// How much of `buffer` has yet to be given out.
    unread: usize,
}

impl<R: Read + Seek> ReverseLines<R> {
    pub fn new(file: R, end: u64) -> Self {
        Self { file, start: end, buffer: Vec::new(), unread: 0 }
    }

    /// The line before the last one given. The first is what follows the last line break, and often empty.
    pub fn previous(&mut self) -> io::Result<Option<&[u8]>> {
        loop {
            let end = self.unread;
            if let Some(newline) = memchr::memrchr(b'\n', &self.buffer[..end]) {
                self.unread = newline;
                return Ok(Some(&self.buffer[newline + 1..end]));
            }
            if self.start == 0 || end > MAX_LINE_BYTES {
                self.unread = 0;
                return Ok((end > 0).then(|| &self.buffer[..end]));
            }
            let length = self.start.min(BLOCK_BYTES);
            self.start -= length;
            let mut block = vec![0; length as usize];
            self.file.seek(SeekFrom::Start(self.start))?;
            self.file.read_exact(&mut block)?;
            block.extend_from_slice(&self.buffer[..end]);
            self.unread = block.len();
            self.buffer = block;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lengths(text: &str) -> Vec<usize> {
        let mut lines = ReverseLines::new(io::Cursor::new(text), text.len() as u64);
        std::iter::from_fn(|| lines.previous().unwrap().map(<[u8]>::len)).collect()
    }

    #[test]
    fn lines_come_out_whole_wherever_the_blocks_fall() {
        for length in
            (BLOCK_BYTES as usize - 3..BLOCK_BYTES as usize + 3).chain([0, 3 * BLOCK_BYTES as usize])
        {
            assert_eq!(lengths(&format!("first\n{}\nz", "x".repeat(length))), [1, length, 5]);
        }
    }

    #[test]
    fn an_endless_line_is_never_held_whole() {
        let lengths = lengths(&format!("first\n{}", "x".repeat(4 * MAX_LINE_BYTES)));
        assert!(lengths.iter().all(|length| *length <= MAX_LINE_BYTES + BLOCK_BYTES as usize));
        assert_eq!(lengths.last(), Some(&5));
    }
}
