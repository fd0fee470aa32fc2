//! Deleting what a caller's children have written.

use std::{fs, io, path::Path};

/// Deletes a folder with all that is in it, and returns whether it was there. It follows no link.
pub fn delete(folder: &Path) -> io::Result<bool> {
    let deleted = fs::remove_dir_all(folder).or_else(|error| match error.kind() {
        // Some tools, such as Go, make the folders of their caches read-only.
        io::ErrorKind::PermissionDenied => make_writable(folder).and_then(|()| fs::remove_dir_all(folder)),
        _ => Err(error),
    });
    match deleted {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        deleted => deleted.map(|()| true),
    }
}

fn make_writable(top: &Path) -> io::Result<()> {
    let mut unvisited = vec![top.to_owned()];
    while let Some(path) = unvisited.pop() {
        if fs::symlink_metadata(&path)?.is_dir() {
            #[cfg(unix)]
            fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
            for entry in fs::read_dir(&path)? {
                unvisited.push(entry?.path());
            }
        }
    }
    Ok(())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_read_only_folder_goes_and_what_a_link_leads_to_stays() {
        let top = tempfile::tempdir().unwrap();
        let [own, cache, outside] = ["own", "own/cache", "outside"].map(|name| top.path().join(name));
        [&cache, &outside].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(outside.join("kept"), "").unwrap();
        symlink(&outside, cache.join("link")).unwrap();
        fs::set_permissions(&cache, PermissionsExt::from_mode(0o500)).unwrap();

        assert!(delete(&own).unwrap());
        assert!(!own.exists() && outside.join("kept").exists());
        assert!(!delete(&own).unwrap());
    }
}
