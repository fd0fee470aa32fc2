//! Watching: a tool hands over a long poll, which a process of its own repeats for the agent's host.

mod file;
mod folder;
mod watcher;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use portico_protocol::{Json, Object, printable, translate::text_block};
use tower::ServiceExt;

use self::{
    file::{PollSpec, Watch, try_lock},
    folder::WatchFolder,
};
pub use self::{folder::is_watch_file, watcher::follow};
use super::{
    access::Access,
    convention::{Call, Convention, ToolService, meta_member},
    error::{Outcome, ToolError, file_error},
    tool::Tool,
};

const PARAMETER: &str = "_gateway_watch";
const SPEC: &str = "gateway/watch";
const MONITOR_TIMEOUT_MS: u32 = 1_800_000;
const MAX_DESCRIPTION: usize = 500;

pub struct Watching {
    folder: Option<Mutex<WatchFolder>>,
    access: Arc<Access>,
}

impl Convention for Watching {
    fn fills(_: &Tool) -> Vec<String> {
        vec![PARAMETER.into()]
    }

    async fn call(self: Arc<Self>, mut call: Call, inner: ToolService) -> Outcome {
        let tool = Arc::clone(&call.tool);
        if !Self::may_replace_results_of(&tool) {
            return inner.oneshot(call).await;
        }
        call.arguments.set(PARAMETER, Json::literal(r#"{"version":1}"#));
        let result = inner.oneshot(call).await?;
        let Some(spec) = meta_member(&result, SPEC) else { return Ok(result) };
        let spec = spec.object().as_ref().and_then(PollSpec::parse);
        let spec = spec.ok_or_else(|| {
            broken(format!("{SPEC} needs the name of a \"tool\", and \"arguments\" that are an object"))
        })?;
        let watch = Watch { access: Arc::clone(&self.access), route: tool.route.clone(), spec };
        let advice =
            self.activate(watch).map_err(file_error("Cannot keep a watch file in GATEWAY_WATCH_DIR"))?;
        // Embedded files are kept, for the download layer to save or for the agent.
        let mut content = result.get("content").and_then(Json::items).unwrap_or_default();
        content.retain(|block| block.object().is_some_and(|block| block.get("resource").is_some()));
        content.insert(0, text_block(&advice).into());
        Ok(Object::new().with("content", Json::array(content)))
    }
}

impl Watching {
    pub fn new(folder: Option<PathBuf>, access: Arc<Access>) -> Self {
        Self { folder: folder.map(WatchFolder::new).map(Mutex::new), access }
    }

    pub fn may_replace_results_of(tool: &Tool) -> bool {
        tool.declares(PARAMETER)
    }

    /// Returns what the agent should do next.
    fn activate(&self, mut watch: Watch) -> io::Result<String> {
        let unset = || io::Error::other("it is not set, and the user has no home");
        let mut folder = self.folder.as_ref().ok_or_else(unset)?.lock();
        let path = folder.path_for(&watch)?;
        let description = printable(&watch.spec.description, MAX_DESCRIPTION).to_string();
        let Some(_lock) = try_lock(&path)? else {
            return Ok(format!(
                "A watcher is already running for this, and keeps its place. Do not start another.\n\ndescription: {description}"
            ));
        };
        // The tool's new cursor would skip what has happened since the last watcher stopped.
        if let Ok(saved) = Watch::load(&path) {
            watch.spec.cursor = saved.spec.cursor;
        }
        watch.save(&path)?;
        self.access.log(format_args!("wrote the watch file {} for {}", path.display(), watch.route));
        let binary = quoted(&std::env::current_exe()?);
        let file = quoted(&path);
        Ok(format!(
            "Nothing is being watched yet. Start your host's Monitor tool with these parameters:\n\n\
             command: {binary} --watch {file}\n\
             timeout_ms: {MONITOR_TIMEOUT_MS}\n\
             description: {description}\n\n\
             Each line that it prints is an event. When the monitor expires, start the same command again: \
             it goes on from where it stopped."
        ))
    }
}

/// Quotes a path as one word of a shell command.
fn quoted(path: &Path) -> String {
    let special: &[_] = if cfg!(unix) { &['\\', '"', '$', '`'] } else { &[] };
    let escape = |text: String, &symbol: &char| text.replace(symbol, &format!("\\{symbol}"));
    format!("\"{}\"", special.iter().fold(path.to_string_lossy().into(), escape))
}

fn broken(problem: String) -> ToolError {
    ToolError::BrokenConvention { convention: "watch", problem }
}
