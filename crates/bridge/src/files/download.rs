//! Downloads: the blobs from a tool that declares `<x>_path` and `<x>_relay` go to a folder, not to the agent.

use std::{collections::HashMap, io, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::percent_decode_str;
use portico_protocol::{
    Json, Object, meta,
    redact::{MARKER, is_marked},
    translate::text_block,
};
use tower::ServiceExt;

use super::{Confinement, folder::Folder, on_disk, take_path};
use crate::{
    access::Access,
    convention::{Call, Convention, ToolService},
    error::{Outcome, failed, file_error},
    tool::Tool,
};

pub struct Downloads {
    pub allowed: Confinement,
    pub access: Arc<Access>,
}

struct Destination {
    folder: Folder,
    overwrite: bool,
}

impl Convention for Downloads {
    fn fills(tool: &Tool) -> Vec<String> {
        tool.paired_with("relay").into_iter().map(|stem| format!("{stem}_relay")).collect()
    }

    async fn call(self: Arc<Self>, mut call: Call, inner: ToolService) -> Outcome {
        let tool = Arc::clone(&call.tool);
        let mut asked = Vec::new();
        for stem in tool.paired_with("relay") {
            let path = take_path(&mut call.arguments, stem)?;
            // If the stem also names an upload, that layer has taken the path already.
            let is_upload = tool.declares(&format!("{stem}_content"));
            if path.is_none() && !is_upload && tool.requires(&format!("{stem}_path")) {
                return Err(failed!("{stem}_path is required: the path of a folder on this machine."));
            }
            asked.extend(path.map(|path| (stem, path)));
        }
        let Some((stem, path)) = asked.pop() else { return inner.oneshot(call).await };
        if let Some((other, _)) = asked.pop() {
            return Err(failed!(
                "Give {other}_path or {stem}_path, not both: a result does not say which file is for which."
            ));
        }

        let this = Arc::clone(&self);
        let open =
            move || this.allowed.folder(path.as_ref()).map_err(file_error(format!("Cannot write to {path}")));
        let switch = format!("{stem}_overwrite");
        let overwrite = tool.declares(&switch) && call.arguments.flag(&switch);
        let destination = Destination { folder: on_disk(open).await?, overwrite };

        call.arguments.push(&format!("{stem}_relay"), true);
        let result = inner.oneshot(call).await?;
        on_disk(move || Ok(self.save_blobs(result, &destination, &tool))).await
    }
}

impl Downloads {
    /// Saves each blob, and replaces it by a text that reports what happened.
    fn save_blobs(&self, mut result: Object, destination: &Destination, tool: &Tool) -> Object {
        let Some(mut content) = result.get("content").and_then(Json::items) else { return result };
        let mut reports = HashMap::new();
        let is_redacted = result.object("_meta").is_some_and(|own| own.flag(meta::REDACTED));
        for block in &mut content {
            let Some(resource) = block.object().and_then(|block| block.object("resource")) else { continue };
            let Some(blob) = resource.get("blob").filter(|blob| **blob != Json::NULL) else { continue };
            let name = file_name(&resource);
            let folder = &destination.folder.path;
            let report = match self.save(&name, blob, is_redacted, destination) {
                Ok(summary) => format!("wrote {} ({summary})", folder.join(&name).display()),
                Err(error) => {
                    result.set("isError", true);
                    format!("did not write {name:?} in {}: {error}", folder.display())
                }
            };
            self.access.log(format_args!("{report} for {tool}"));
            let report = self.access.safe_line(format_args!("The bridge {report}."));
            *block = text_block(&report).into();
            reports.extend(blob.read::<String>().filter(|blob| !blob.is_empty()).map(|blob| (blob, report)));
        }
        // Some SDKs copy the content into `structuredContent`.
        if let Some(structured) = result.get("structuredContent").filter(|_| !reports.is_empty()) {
            result.set("structuredContent", replaced(structured, &reports));
        }
        result.with("content", Json::array(content))
    }

    /// Writes a blob to a file, and returns a phrase on what the file holds.
    fn save(&self, name: &str, blob: &Json, is_redacted: bool, to: &Destination) -> io::Result<String> {
        let Destination { folder, overwrite } = to;
        self.allowed.check_extension(name.as_ref())?;
        self.allowed.check_unreserved(&folder.path.join(name))?;
        let contents = decoded(blob).ok_or_else(|| io::Error::other("its blob is not base64"))?;
        self.allowed.check_size(&contents)?;
        if !is_redacted || !is_marked(&String::from_utf8_lossy(&contents)) {
            folder.save(name, &contents, *overwrite)?;
            return Ok(format!("{} bytes", contents.len()));
        }
        // The file that is there may be the only one that holds the secret.
        if folder.path.join(name).exists() {
            let why = "it exists already, and the gateway took a secret out of the new one";
            return Err(io::Error::other(why));
        }
        folder.save(name, &contents, false)?;
        Ok(format!("{} bytes, with {MARKER} in the place of a secret", contents.len()))
    }
}

/// MCP gives an embedded resource no `name`, so SDKs that validate a result drop it. The URI's last segment
/// then stands in.
fn file_name(resource: &Object) -> String {
    if let Some(name) = resource.string("name").filter(|name| !name.is_empty()) {
        return name.into_owned();
    }
    let uri = resource.string("uri").unwrap_or_default();
    let path = uri.split(['?', '#']).next().unwrap_or_default();
    let path = path.split_once(':').map_or(path, |(_scheme, rest)| rest);
    percent_decode_str(path.rsplit('/').next().unwrap_or_default()).decode_utf8_lossy().into_owned()
}

/// Encoders differ on wrapping lines and on padding.
fn decoded(blob: &Json) -> Option<Vec<u8>> {
    let unwrapped: String = blob.string()?.split_ascii_whitespace().collect();
    BASE64_STANDARD_NO_PAD.decode(unwrapped.trim_end_matches('=')).ok()
}

/// A copy of a value with these strings replaced at any depth.
fn replaced(value: &Json, strings: &HashMap<String, String>) -> Json {
    if let Some(text) = value.string() {
        strings.get(&*text).map_or_else(|| value.clone(), Json::of)
    } else if let Some(mut members) = value.object() {
        for (_, member) in members.iter_mut() {
            *member = replaced(member, strings);
        }
        members.into()
    } else if let Some(items) = value.items() {
        Json::array(items.iter().map(|item| replaced(item, strings)))
    } else {
        value.clone()
    }
}
