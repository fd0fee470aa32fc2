//! A file that several processes append to, and that any of them may rotate.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
};

use same_file::Handle;

/// How many rotated files are kept: `calls.jsonl.1` is the newest.
const ROTATED_FILES: u32 = 5;

/// The paths that a journal's lines may be in, the newest first.
pub fn generations(path: &Path) -> impl Iterator<Item = PathBuf> {
    std::iter::once(path.to_owned()).chain((1..=ROTATED_FILES).map(|number| numbered(path, number)))
}

fn numbered(path: &Path, number: u32) -> PathBuf {
    path.with_added_extension(number.to_string())
}

pub struct RotatingFile {
    pub path: PathBuf,
    pub max_bytes: u64,
}

impl RotatingFile {
    /// Appends whole lines, and leaves in `lines` those that could not be written.
    pub fn append(&self, lines: &mut &[u8]) -> io::Result<()> {
        while !lines.is_empty() {
            // Opened for each batch, so that a file which was moved or deleted is simply made again.
            let mut file = self.open()?;
            let room =
                if file.metadata()?.is_file() { self.lock_or_rotate(&mut file)? } else { Some(u64::MAX) };
            let Some(room) = room else { continue };
            // A file may pass its size by one line, since a line is never split.
            let reach = usize::try_from(room).unwrap_or(usize::MAX).min(lines.len());
            let end =
                memchr::memchr(b'\n', &lines[reach - 1..]).map_or(lines.len(), |newline| reach + newline);
            file.write_all(&lines[..end])?;
            *lines = &lines[end..];
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).append(true).create(true);
        let mut folders = fs::DirBuilder::new();
        #[cfg(unix)]
        {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
            std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        }
        options.open(&self.path).or_else(|_| {
            self.path.parent().map_or(Ok(()), |folder| folders.recursive(true).create(folder))?;
            options.open(&self.path)
        })
    }

    /// Locks the file until it is closed, and returns the room in it; or `None` if it has been rotated,
    /// here or by another process, and must be opened anew.
    fn lock_or_rotate(&self, file: &mut File) -> io::Result<Option<u64>> {
        file.lock()?;
        if Handle::from_path(&self.path).ok() != Some(Handle::from_file(file.try_clone()?)?) {
            return Ok(None);
        }
        let size = file.metadata()?.len();
        if size >= self.max_bytes {
            // A link such as /dev/stdout is not ours to rename.
            return if self.path.is_symlink() { Ok(Some(u64::MAX)) } else { self.rotate().map(|()| None) };
        }
        // A crash or a full disk may have left half a line, which must not spoil the next.
        let mut last = [b'\n'];
        if size > 0 {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)?;
        }
        if last != [b'\n'] {
            file.write_all(b"\n")?;
        }
        Ok(Some(self.max_bytes - size))
    }

    fn rotate(&self) -> io::Result<()> {
        let numbered = |number| numbered(&self.path, number);
        for number in (1..ROTATED_FILES).rev().filter(|number| numbered(*number).exists()) {
            fs::rename(numbered(number), numbered(number + 1))?;
        }
        fs::rename(&self.path, numbered(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_that_share_a_file_lose_and_tear_nothing_across_rotations() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for writer in 0..4 {
                let file = RotatingFile { path: folder.path().join("new/calls.jsonl"), max_bytes: 4096 };
                scope.spawn(move || {
                    (0..250).for_each(|line| {
                        file.append(&mut format!("{writer}:{line:04} a\n{writer}:{line:04} b\n").as_bytes())
                            .unwrap()
                    })
                });
            }
        });
        let files: Vec<_> = fs::read_dir(folder.path().join("new"))
            .unwrap()
            .map(|file| fs::read_to_string(file.unwrap().path()).unwrap())
            .collect();
        let lines: std::collections::HashSet<_> =
            files.iter().flat_map(|text| text.lines()).filter(|line| line.len() == 8).collect();
        assert_eq!((lines.len(), files.len()), (2000, 5));
        assert!(files.iter().all(|text| text.len() < 4096 + 9));
    }

    #[test]
    fn half_a_line_is_ended_and_the_oldest_file_goes() {
        let folder = tempfile::tempdir().unwrap();
        let file = RotatingFile { path: folder.path().join("j"), max_bytes: 8 };
        fs::write(&file.path, "torn").unwrap();
        file.append(&mut &b"next\n"[..]).unwrap();
        assert_eq!(fs::read_to_string(&file.path).unwrap(), "torn\nnext\n");
        file.append(&mut "a full file\n".repeat(10).as_bytes()).unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1 + ROTATED_FILES as usize);
    }
}
