//! One bridge's watch files, in a folder that other bridges share.
//!
//! They hold the token, so they must not outlive the bridge. Every name starts with `portico-watch-<id>.`,
//! and the bridge holds a lock on that id. An id that is not locked belongs to a bridge that was killed.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use portico_protocol::{Json, Object, random_id};

use super::file::{Watch, try_lock};
use crate::tool::Route;

const PREFIX: &str = "portico-watch-";
const MAX_WATCHES: usize = 256;

pub struct WatchFolder {
    folder: PathBuf,
    /// This bridge's prefix and its lock. They are made for the first watch, since most bridges have none.
    owner: Option<(String, fs::File)>,
    /// What each file polls, by its number.
    polls: Vec<(Route, String, Json)>,
}

impl WatchFolder {
    pub fn new(folder: PathBuf) -> Self {
        for (owner, _) in files(&folder) {
            if let Ok(Some(_lock)) = try_lock(&folder.join(&owner)) {
                remove(&folder, &owner);
            }
        }
        Self { folder, owner: None, polls: Vec::new() }
    }

    /// The path of a watch's file. Watches that poll the same thing get the same path.
    pub fn path_for(&mut self, watch: &Watch) -> io::Result<PathBuf> {
        portico_config::create_private_folder(&self.folder)?;
        let (owner, _) = match &self.owner {
            Some(owner) => owner,
            None => {
                let owner = format!("{PREFIX}{}", random_id());
                let lock = try_lock(&self.folder.join(&owner))?.ok_or(io::ErrorKind::ResourceBusy)?;
                self.owner.insert((owner, lock))
            }
        };
        let poll = (watch.route.clone(), watch.spec.tool.clone(), sorted(&watch.spec.arguments.to_json()));
        let number = self.polls.iter().position(|known| *known == poll).unwrap_or(self.polls.len());
        if number == MAX_WATCHES {
            return Err(io::Error::other(format!("a bridge keeps at most {MAX_WATCHES}")));
        } else if number == self.polls.len() {
            self.polls.push(poll);
        }
        Ok(self.folder.join(format!("{owner}.{number}.json")))
    }
}

impl Drop for WatchFolder {
    fn drop(&mut self) {
        if let Some((owner, _)) = &self.owner {
            remove(&self.folder, owner);
        }
    }
}

pub fn is_watch_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
}

/// A value with the members of its objects in order, since some servers write them in any.
fn sorted(value: &Json) -> Json {
    if let Some(members) = value.object() {
        let mut ordered = Object::new();
        for (name, member) in members.iter().collect::<BTreeMap<_, _>>() {
            ordered.push(name, sorted(member));
        }
        ordered.into()
    } else {
        value.items().map_or_else(|| value.clone(), |items| Json::array(items.iter().map(sorted)))
    }
}

/// The files of all bridges, as pairs of owner and path.
fn files(folder: &Path) -> Vec<(String, PathBuf)> {
    let owned = |entry: fs::DirEntry| {
        let name = entry.file_name();
        let (owner, _) = name.to_str()?.split_once('.')?;
        owner.starts_with(PREFIX).then(|| (owner.to_owned(), entry.path()))
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(owned).collect()
}

fn remove(folder: &Path, owner: &str) {
    for (_, path) in files(folder).into_iter().filter(|(other, _)| other == owner) {
        drop(fs::remove_file(path));
    }
}
