//! Files out: the blobs from a tool that declares `<x>_path` and `<x>_relay` go to a folder, not to the agent.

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
    convention::{Call, Calls, Convention},
    fault::{Outcome, failed},
    tool::Tool,
};

pub struct FilesOut {
    pub allowed: Confinement,
    pub access: Arc<Access>,
}

struct Destination {
    folder: Folder,
    overwrite: bool,
}

impl Convention for FilesOut {
    fn fills(tool: &Tool) -> Vec<String> {
        tool.paired_with("relay").into_iter().map(|stem| format!("{stem}_relay")).collect()
    }

    async fn call(self: Arc<Self>, mut call: Call, inner: Calls) -> Outcome {
        let (tool, mut asked) = (Arc::clone(&call.tool), Vec::new());
        for stem in tool.paired_with("relay") {
            let path = take_path(&mut call.arguments, stem)?;
            // The path of a file in has been taken already.
            let is_file_in = tool.declares(&format!("{stem}_content"));
            if path.is_none() && !is_file_in && tool.requires(&format!("{stem}_path")) {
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
        let open = move || {
            this.allowed.folder(path.as_ref()).map_err(|error| failed!("Cannot write to {path}: {error}."))
        };
        let switch = format!("{stem}_overwrite");
        let overwrite = tool.declares(&switch) && call.arguments.flag(&switch);
        let destination = Destination { folder: on_disk(open).await?, overwrite };

        call.arguments.push(&format!("{stem}_relay"), true);
        let result = inner.oneshot(call).await?;
        on_disk(move || Ok(self.unload(result, &destination, &tool))).await
    }
}

impl FilesOut {
    /// Puts an account of what became of each blob in its place.
    fn unload(&self, mut result: Object, destination: &Destination, tool: &Tool) -> Object {
        let Some(mut content) = result.get("content").and_then(Json::items) else { return result };
        let mut accounts = HashMap::new();
        let is_redacted = result.object("_meta").is_some_and(|own| own.flag(meta::REDACTED));
        for block in &mut content {
            let Some(resource) = block.object().and_then(|block| block.object("resource")) else { continue };
            let Some(blob) = resource.get("blob").filter(|blob| **blob != Json::NULL) else { continue };
            let (name, folder) = (file_name(&resource), &destination.folder.path);
            let account = match self.save(&name, blob, is_redacted, destination) {
                Ok(summary) => format!("wrote {} ({summary})", folder.join(&name).display()),
                Err(error) => {
                    result.set("isError", true);
                    format!("did not write {name:?} in {}: {error}", folder.display())
                }
            };
            self.access.note(format_args!("{account} for {tool}"));
            let account = self.access.line(format_args!("The bridge {account}."));
            *block = text_block(&account).into();
            accounts
                .extend(blob.read::<String>().filter(|blob| !blob.is_empty()).map(|blob| (blob, account)));
        }
        // Some SDKs repeat the content there unasked.
        if let Some(structured) = result.get("structuredContent").filter(|_| !accounts.is_empty()) {
            result.set("structuredContent", replaced(structured, &accounts));
        }
        result.with("content", Json::array(content))
    }

    /// Writes a blob to a file, and returns a phrase on what the file holds.
    fn save(
        &self,
        name: &str,
        blob: &Json,
        is_redacted: bool,
        destination: &Destination,
    ) -> io::Result<String> {
        self.allowed.check_extension(name.as_ref())?;
        self.allowed.check_unreserved(&destination.folder.path.join(name))?;
        let contents = decoded(blob).ok_or_else(|| io::Error::other("its blob is not base64"))?;
        self.allowed.check_size(&contents)?;
        if !is_redacted || !is_marked(&String::from_utf8_lossy(&contents)) {
            destination.folder.save(name, &contents, destination.overwrite)?;
            return Ok(format!("{} bytes", contents.len()));
        }
        // The file that is there may be the only one that holds the secret.
        if destination.folder.path.join(name).exists() {
            return Err(io::Error::other(
                "it exists already, and the gateway took a secret out of the new one",
            ));
        }
        destination.folder.save(name, &contents, false)?;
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

/// A value with these strings exchanged, however deep they lie.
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
