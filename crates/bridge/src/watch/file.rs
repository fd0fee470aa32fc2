//! A watch file: all that a watcher needs, and how far it has got.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, ensure};
use portico_protocol::{Json, Object};

use crate::{access::Access, rest::MAX_BODY, tool::Route};

/// What a tool asks to have polled.
pub struct PollSpec {
    pub tool: String,
    pub arguments: Object,
    pub cursor: Option<Json>,
    pub description: String,
}

impl PollSpec {
    pub fn parse(spec: &Object) -> Option<Self> {
        let given = |key| spec.get(key).filter(|value| **value != Json::NULL);
        let tool = spec.string("tool").filter(|tool| !tool.is_empty())?;
        Some(Self {
            arguments: given("arguments").map_or(Some(Object::new()), Json::object)?,
            cursor: given("cursor").cloned(),
            description: spec.string("description").unwrap_or_else(|| tool.clone()).into(),
            tool: tool.into(),
        })
    }
}

pub struct Watch {
    pub access: Arc<Access>,
    pub route: Route,
    pub spec: PollSpec,
}

impl Watch {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
        let text = io::read_to_string(File::open(path)?.take(MAX_BODY as u64))?;
        let parse = || {
            let saved = Json::parse(&text)?.object()?;
            let access = Access::new(&saved.string("url")?, saved.string("token").as_deref()).ok()?;
            let route = Route::parse(&saved.string("route")?)?;
            Some(Self { access: access.into(), route, spec: PollSpec::parse(&saved)? })
        };
        parse().context("it is not a watch file")
    }

    /// Replaces the file in one step, with one that its owner alone can read.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let saved = Object::new()
            .with("url", self.access.url())
            .with("token", Json::of(&self.access.token()))
            .with("route", self.route.to_string())
            .with("tool", &*self.spec.tool)
            .with("arguments", self.spec.arguments.clone())
            .with("cursor", self.spec.cursor.clone().unwrap_or(Json::NULL))
            .with("description", &*self.spec.description);
        // The draft's name starts with the file's, so that cleaning up finds both.
        let name = path.file_name().unwrap_or_default();
        let mut draft = tempfile::NamedTempFile::with_prefix_in(name, path.parent().unwrap_or(path))?;
        writeln!(draft, "{}", saved.to_json().text())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    }
}

/// Locks a file until the result is closed, unless it is locked already. The system releases the lock however its
/// holder ends. It is on a second file beside the first, so that it survives when the first is replaced.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let lock = options.create(true).append(true).read(true).open(path.with_added_extension("lock"))?;
    match lock.try_lock() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
