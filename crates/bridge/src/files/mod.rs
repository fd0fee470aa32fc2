//! Files that travel inside calls and results.

mod confinement;
mod download;
mod folder;
mod upload;

use portico_protocol::{Json, Object};

pub use self::{confinement::Confinement, download::Downloads, upload::Uploads};
use super::{
    convention::remove_arguments,
    error::{ToolError, failed},
};

/// Takes `<stem>_path` out of the arguments, since it means nothing on the tool's machine. Models write
/// `null` or `""` for a parameter that they mean to leave out.
fn take_path(arguments: &mut Object, stem: &str) -> Result<Option<String>, ToolError> {
    let name = format!("{stem}_path");
    let given = arguments.take(&name).unwrap_or(Json::NULL);
    remove_arguments(arguments, &[name]);
    let path: Option<String> = given.read().ok_or_else(|| failed!("{stem}_path must be a string."))?;
    Ok(path.filter(|path| !path.is_empty()))
}

/// Runs file operations on another thread, so that they do not hold up other calls.
async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| ToolError::File("The file was not handled".into(), error.into()))?
}
