//! The last lines of a journal that goes where it cannot be read back, such as standard error.

const MAX_BYTES: usize = 512 << 10;

#[derive(Debug, Default)]
pub struct Recent {
    lines: Vec<u8>,
    /// How many bytes there have been in all.
    end: u64,
}

impl Recent {
    pub fn push(&mut self, batch: &[u8]) {
        self.end += batch.len() as u64;
        let batch = &batch[batch.len().saturating_sub(MAX_BYTES)..];
        // This may cut the first line in two, and readers skip such a line.
        self.lines.drain(..(self.lines.len() + batch.len()).saturating_sub(MAX_BYTES));
        self.lines.extend_from_slice(batch);
    }

    /// What is left of all that came after `position`, which moves to the end.
    pub fn since(&self, position: &mut u64) -> Vec<u8> {
        let new = usize::try_from(self.end - std::mem::replace(position, self.end)).unwrap_or(usize::MAX);
        self.lines[self.lines.len().saturating_sub(new)..].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_each_byte_once_unless_it_has_fallen_too_far_behind() {
        let mut recent = Recent::default();
        let mut position = 0;
        recent.push(b"one\n");
        assert_eq!(recent.since(&mut position), b"one\n");
        recent.push(b"two\n");
        assert_eq!([recent.since(&mut position), recent.since(&mut position)], [&b"two\n"[..], b""]);
        recent.push(&vec![b'x'; 2 * MAX_BYTES]);
        recent.push(b"last\n");
        let kept = recent.since(&mut position);
        assert!(kept.len() == MAX_BYTES && kept.ends_with(b"xlast\n"));
    }
}
