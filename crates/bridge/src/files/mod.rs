//! Files that travel inside calls and results.

mod confinement;
mod download;
mod folder;
mod upload;

use portico_protocol::{Json, Object};

pub use self::{confinement::Confinement, download::FilesOut, upload::FilesIn};
use super::{
    convention::discard,
    fault::{Fault, failed},
};

/// Takes `<stem>_path` out of the arguments, since it means nothing on the tool's machine. Models write
/// `null` or `""` for a parameter that they mean to leave out.
fn take_path(arguments: &mut Object, stem: &str) -> Result<Option<String>, Fault> {
    let name = format!("{stem}_path");
    let given = arguments.take(&name).unwrap_or(Json::NULL);
    discard(arguments, &[name]);
    let path: Option<String> = given.read().ok_or_else(|| failed!("{stem}_path must be a string."))?;
    Ok(path.filter(|path| !path.is_empty()))
}

/// Does work on the disk without holding up other calls.
async fn on_disk<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work).await.map_err(|error| failed!("The file was not handled: {error}."))?
}
