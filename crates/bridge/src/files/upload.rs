//! Uploads: a tool that declares `<x>_path` and `<x>_content` is sent the file instead of its path.

use std::{path::Path, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use tower::ServiceExt;

use super::{Confinement, on_disk, take_path};
use crate::{
    access::Access,
    convention::{Call, Convention, ToolService},
    error::{Outcome, ToolError, failed, file_error},
    tool::Tool,
};

pub struct Uploads {
    pub allowed: Confinement,
    pub access: Arc<Access>,
}

impl Convention for Uploads {
    fn fills(tool: &Tool) -> Vec<String> {
        let stems = tool.paired_with("content").into_iter();
        stems.flat_map(|stem| [format!("{stem}_content"), format!("{stem}_name")]).collect()
    }

    async fn call(self: Arc<Self>, mut call: Call, inner: ToolService) -> Outcome {
        if !call.tool.paired_with("content").is_empty() {
            call = on_disk(move || self.attach(call)).await?;
        }
        inner.oneshot(call).await
    }
}

impl Uploads {
    fn attach(&self, Call { tool, mut arguments }: Call) -> Result<Call, ToolError> {
        for stem in tool.paired_with("content") {
            let Some(given) = take_path(&mut arguments, stem)? else {
                if tool.requires(&format!("{stem}_path")) {
                    return Err(failed!("{stem}_path is required: the path of a file on this machine."));
                }
                continue;
            };
            let path = Path::new(&given);
            let contents = self.allowed.read(path).map_err(file_error(format!("Cannot read {given}")))?;
            if self.access.contains_token(&contents) {
                return Err(failed!("Cannot send {given}: it holds the gateway's token."));
            }
            let absolute = self.allowed.process.resolve(path);
            self.access.log(format!("read {} ({} bytes) for {tool}", absolute.display(), contents.len()));

            arguments.push(&format!("{stem}_content"), BASE64_STANDARD.encode(contents));
            let name = format!("{stem}_name");
            if tool.declares(&name) {
                arguments.push(&name, &*path.file_name().unwrap_or_default().to_string_lossy());
            }
        }
        Ok(Call { tool, arguments })
    }
}
