//! Reads a journal and its rotated files: backwards from the moment of opening, and forwards from that moment.

use std::{
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use same_file::Handle;

use super::{
    Entry, Journal,
    backwards::{MAX_LINE_BYTES, ReverseLines},
    generations,
};

/// Reads a journal while it is being written.
pub struct Reader(Source);

enum Source {
    /// The path and its files, the oldest first. They are held open, so that they stay the same files under any name.
    Files(PathBuf, Vec<Generation>),
    /// What a journal that has no file remembers.
    Memory { journal: Journal, earlier: Vec<u8>, position: u64 },
}

struct Generation {
    handle: Handle,
    /// Where both reading back and reading on begin.
    position: u64,
}

fn entries(lines: &[u8]) -> impl DoubleEndedIterator<Item = Entry<'_>> {
    lines.split(|byte| *byte == b'\n').filter_map(Entry::parse)
}

impl Reader {
    /// A reader of the journal at this path, which need not be there yet.
    pub fn open(path: PathBuf) -> io::Result<Self> {
        let files = open_all(&path)?.into_iter().map(Generation::at_end).collect::<io::Result<_>>()?;
        Ok(Self(Source::Files(path, files)))
    }

    /// A reader for when no journal is kept.
    pub fn empty() -> Self {
        Self(Source::Files(PathBuf::new(), Vec::new()))
    }

    /// A reader of this journal's file, or of its last lines if they go where they cannot be read.
    pub fn of(journal: &Journal) -> io::Result<Self> {
        if let Some(path) = journal.file() {
            return Self::open(path.to_owned());
        }
        let mut position = 0;
        let earlier = journal.0.recent.lock().since(&mut position);
        Ok(Self(Source::Memory { journal: journal.clone(), earlier, position }))
    }

    /// Whether there is a journal yet.
    pub fn exists(&self) -> bool {
        !matches!(&self.0, Source::Files(_, files) if files.is_empty())
    }

    /// Visits the entries from before it was opened, the newest first.
    pub fn read_back(&self, mut visit: impl FnMut(&Entry) -> ControlFlow<()>) -> io::Result<()> {
        let files = match &self.0 {
            Source::Files(_, files) => files,
            Source::Memory { earlier, .. } => {
                _ = entries(earlier).rev().try_for_each(|entry| visit(&entry));
                return Ok(());
            }
        };
        for Generation { handle, position } in files.iter().rev() {
            let mut lines = ReverseLines::new(handle.as_file(), *position);
            while let Some(line) = lines.previous()? {
                if Entry::parse(line).is_some_and(|entry| visit(&entry).is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Visits the entries that are new since the last time, however often it has been rotated meanwhile.
    pub fn read_on<E: From<io::Error>>(
        &mut self,
        mut visit: impl FnMut(&Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let (path, files) = match &mut self.0 {
            Source::Files(path, files) => (path, files),
            Source::Memory { journal, position, .. } => {
                let lines = journal.0.recent.lock().since(position);
                return entries(&lines).try_for_each(|entry| visit(&entry));
            }
        };
        // The files are listed before any is read, because a file that has a successor by then gets no more lines.
        let present = open_all(path)?;
        for handle in &present {
            if files.iter().all(|file| file.handle != *handle) {
                let handle = Handle::from_file(handle.as_file().try_clone()?)?;
                files.push(Generation { handle, position: 0 });
            }
        }
        files.iter_mut().try_for_each(|file| file.read_on(&mut visit))?;
        files.retain(|file| present.contains(&file.handle));
        Ok(())
    }
}

/// Opens those of a journal's files that exist, the oldest first.
fn open_all(path: &Path) -> io::Result<Vec<Handle>> {
    let mut handles = Vec::new();
    // This is the direction in which rotation moves files, so one may be met twice but none is missed.
    for path in generations(path) {
        // Opening a pipe would wait for a writer, and it could not be read backwards.
        let opened = path.metadata().and_then(|file| match file.is_file() {
            true => Handle::from_path(&path),
            false => Err(io::Error::other("it is not a regular file")),
        });
        match opened {
            Ok(handle) if !handles.contains(&handle) => handles.insert(0, handle),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display())));
            }
            _ => {}
        }
    }
    Ok(handles)
}

impl Generation {
    /// A file positioned at its end, or before its last line if that is still being written.
    fn at_end(handle: Handle) -> io::Result<Self> {
        let end = handle.as_file().metadata()?.len();
        let mut lines = ReverseLines::new(handle.as_file(), end);
        let torn = lines.previous()?.filter(|line| Entry::parse(line).is_none()).map_or(0, <[u8]>::len);
        Ok(Self { handle, position: end - torn as u64 })
    }

    fn read_on<E: From<io::Error>>(
        &mut self,
        visit: &mut impl FnMut(&Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut file = self.handle.as_file();
        if file.metadata()?.len() < self.position {
            // The file has been emptied in place.
            self.position = 0;
        }
        file.seek(SeekFrom::Start(self.position))?;
        let mut file = BufReader::new(file);
        let mut line = Vec::new();
        loop {
            line.clear();
            let length = file.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
            match Entry::parse(&line) {
                Some(entry) => visit(&entry)?,
                None if line.ends_with(b"\n") || length == MAX_LINE_BYTES => {}
                None => return Ok(()),
            }
            self.position += length as u64;
        }
    }
}
