//! A journal with its rotated files, read back from one moment and on from the same moment.

use std::{
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use anyhow::Context;
use portico_middleware::journal::generations;
use same_file::Handle;

use super::{
    backwards::{Backwards, LONGEST_LINE},
    entry::Entry,
};

pub struct Journal {
    path: PathBuf,
    /// The oldest first. They are held open, so that they stay the same files under any name.
    files: Vec<Generation>,
}

struct Generation {
    handle: Handle,
    /// Where reading back begins, and reading on.
    position: u64,
}

impl Journal {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let files = open_all(&path)?.into_iter().map(Generation::at_end).collect::<io::Result<_>>()?;
        Ok(Self { path, files })
    }

    pub fn exists(&self) -> bool {
        !self.files.is_empty()
    }

    /// Visits the entries from before it was opened, the newest first.
    pub fn read_back(&self, mut visit: impl FnMut(&Entry) -> ControlFlow<()>) -> anyhow::Result<()> {
        for Generation { handle, position } in self.files.iter().rev() {
            let mut lines = Backwards::new(handle.as_file(), *position);
            while let Some(line) = lines.previous()? {
                if Entry::parse(line).is_some_and(|entry| visit(&entry).is_break()) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Visits the entries that are new since the last time, however often it has been rotated meanwhile.
    pub fn read_on(&mut self, mut visit: impl FnMut(&Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
        // Looked for before any is read: a file that has a successor by now will get no more lines.
        let present = open_all(&self.path)?;
        for handle in &present {
            if self.files.iter().all(|file| file.handle != *handle) {
                self.files.push(Generation {
                    handle: Handle::from_file(handle.as_file().try_clone()?)?,
                    position: 0,
                });
            }
        }
        self.files.iter_mut().try_for_each(|file| file.read_on(&mut visit))?;
        self.files.retain(|file| present.contains(&file.handle));
        Ok(())
    }
}

/// The files that there are, the oldest first.
fn open_all(path: &Path) -> anyhow::Result<Vec<Handle>> {
    let mut handles = Vec::new();
    // In the direction in which rotation moves them, so that one may be met twice but none is missed.
    for path in generations(path) {
        // Opening a pipe would wait for a writer, and it could not be read backwards.
        let opened = path.metadata().and_then(|file| match file.is_file() {
            true => Handle::from_path(&path),
            false => Err(io::Error::other("it is not a regular file")),
        });
        match opened {
            Ok(handle) if !handles.contains(&handle) => handles.insert(0, handle),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            _ => {}
        }
    }
    Ok(handles)
}

impl Generation {
    /// Stands before a last line that is still being written.
    fn at_end(handle: Handle) -> io::Result<Self> {
        let end = handle.as_file().metadata()?.len();
        let mut lines = Backwards::new(handle.as_file(), end);
        let torn = lines.previous()?.filter(|line| Entry::parse(line).is_none()).map_or(0, <[u8]>::len);
        Ok(Self { handle, position: end - torn as u64 })
    }

    fn read_on(&mut self, visit: &mut impl FnMut(&Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let mut file = self.handle.as_file();
        if file.metadata()?.len() < self.position {
            // It has been emptied in place.
            self.position = 0;
        }
        file.seek(SeekFrom::Start(self.position))?;
        let (mut file, mut line) = (BufReader::new(file), Vec::new());
        loop {
            line.clear();
            let length = file.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line)?;
            match Entry::parse(&line) {
                Some(entry) => visit(&entry)?,
                None if line.ends_with(b"\n") || length == LONGEST_LINE => {}
                None => return Ok(()),
            }
            self.position += length as u64;
        }
    }
}
