//! Telling what a relayed request does with a git repository.
//!
//! A caller who may only fetch is held to what this takes for a fetch. The relay's target may also have a web API, in
//! which any path can name a file, so a request counts only if it is in every respect as git sends it.

use http::{HeaderMap, Method, header};

use crate::{Json, headers::is_media_type};

const LFS_BATCH: &str = "/info/lfs/objects/batch";
const LFS_BATCH_MEMBERS: [&str; 5] = ["operation", "transfers", "ref", "objects", "hash_algo"];
/// The type of the JSON that Git LFS sends and gets.
pub const LFS_MEDIA_TYPE: &str = "application/vnd.git-lfs+json";
/// Where forges serve LFS objects, below a repository's path. The second is GitLab's.
pub const LFS_PATHS: [&str; 2] = ["/info/lfs/", "/gitlab-lfs/"];

/// Whether a request reads a repository or changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitAction {
    /// A clone, a fetch, or a download of LFS files.
    Fetch,
    /// A push, or an upload or a lock of LFS files.
    Push,
}

impl GitAction {
    /// The name in the journal.
    pub fn name(self) -> &'static str {
        match self {
            Self::Fetch => "fetch",
            Self::Push => "push",
        }
    }
}

/// A request of git's smart HTTP protocol, or of Git LFS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitRequest {
    /// The repository's path below the relay, as it was written.
    pub repository: String,
    /// What is done with it.
    pub action: GitAction,
}

impl GitRequest {
    /// Whether only its body can tell what a request does.
    pub fn needs_body(method: &Method, path: &str) -> bool {
        method == Method::POST && path.ends_with(LFS_BATCH)
    }

    /// Reads a request, whose `path` has its query. `body` matters only if [it is needed](Self::needs_body).
    pub fn of(method: &Method, path: &str, headers: &HeaderMap, body: &[u8]) -> Option<Self> {
        let overrides_method = headers.keys().any(|name| name.as_str().contains("method"));
        let (repository, action) =
            smart_http(method, path, headers).or_else(|| lfs(method, path, headers, body))?;
        let is_plain = !repository.is_empty() && !repository.contains(['?', '#', ';']) && !overrides_method;
        is_plain.then(|| Self { repository: repository.trim_start_matches('/').into(), action })
    }
}

fn smart_http<'a>(method: &Method, path: &'a str, headers: &HeaderMap) -> Option<(&'a str, GitAction)> {
    let (before, service) = path.rsplit_once("git-")?;
    let action = match service {
        "upload-pack" | "upload-archive" => GitAction::Fetch,
        "receive-pack" => GitAction::Push,
        _ => return None,
    };
    let ending = match *method {
        Method::GET => "/info/refs?service=",
        Method::POST if has_type(headers, &format!("application/x-git-{service}-request")) => "/",
        _ => return None,
    };
    Some((before.strip_suffix(ending)?, action))
}

/// Under any other type, or a second one, a web API could read the body as a form.
fn has_type(headers: &HeaderMap, media_type: &str) -> bool {
    let mut types = headers.get_all(header::CONTENT_TYPE).iter();
    is_media_type(types.next(), media_type) && types.next().is_none()
}

fn lfs<'a>(method: &Method, path: &'a str, headers: &HeaderMap, body: &[u8]) -> Option<(&'a str, GitAction)> {
    if GitRequest::needs_body(method, path) {
        return Some((
            path.strip_suffix(LFS_BATCH)?,
            batch_action(body).filter(|_| has_type(headers, LFS_MEDIA_TYPE))?,
        ));
    }
    let (repository, rest) = LFS_PATHS.iter().find_map(|lfs| path.split_once(lfs))?;
    let is_download = rest.starts_with("objects/") && !rest.contains('?');
    match *method {
        Method::GET if is_download || rest.split('?').next() == Some("locks") => {
            Some((repository, GitAction::Fetch))
        }
        Method::POST | Method::PUT => Some((repository, GitAction::Push)),
        _ => None,
    }
}

fn batch_action(body: &[u8]) -> Option<GitAction> {
    let request = Json::parse(str::from_utf8(body).ok()?)?.object()?;
    let names = || request.iter().map(|(name, _)| name);
    let is_as_git_sends_it = names().all(|name| LFS_BATCH_MEMBERS.contains(&name))
        && names().filter(|name| *name == "operation").count() == 1;
    match &*request.string("operation")? {
        "download" if is_as_git_sends_it => Some(GitAction::Fetch),
        "upload" => Some(GitAction::Push),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{GitAction::*, *};

    fn action(request: &str, headers: &[(&'static str, &'static str)], body: &str) -> Option<GitAction> {
        let (method, path) = request.split_once(' ').unwrap();
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let found = GitRequest::of(&method.parse().unwrap(), path, &headers.collect(), body.as_bytes())?;
        assert_eq!(found.repository, "git-tools/a.git");
        Some(found.action)
    }

    #[test]
    fn a_request_is_a_fetch_only_if_it_is_just_as_git_sends_it() {
        let fetching = ("content-type", "application/x-git-upload-pack-request");
        let json = ("content-type", "application/json");
        for (request, headers, expected) in [
            ("GET /info/refs?service=git-upload-pack", &[][..], Some(Fetch)),
            ("POST /git-upload-pack", &[fetching], Some(Fetch)),
            ("GET /info/lfs/objects/0a1b/name", &[], Some(Fetch)),
            ("GET /gitlab-lfs/objects/0a1b", &[], Some(Fetch)),
            ("GET /info/lfs/locks?limit=1", &[], Some(Fetch)),
            ("GET /info/refs?service=git-receive-pack", &[], Some(Push)),
            (
                "POST /git-receive-pack",
                &[("content-type", "application/x-git-receive-pack-request")],
                Some(Push),
            ),
            ("PUT /info/lfs/objects/0a1b/3", &[], Some(Push)),
            ("POST /info/lfs/locks", &[], Some(Push)),
            ("POST /git-upload-pack", &[json], None),
            ("POST /git-upload-pack", &[fetching, json], None),
            ("POST /git-upload-pack", &[fetching, ("x-http-method-override", "DELETE")], None),
            ("DELETE /git-upload-pack", &[fetching], None),
            ("POST /git-receive-pack?/git-upload-pack", &[fetching], None),
            ("POST /git-receive-pack;/git-upload-pack", &[fetching], None),
            ("GET /info/refs?service=git-receive-pack&service=git-upload-pack", &[], None),
            ("GET /settings?/info/lfs/objects/0a1b", &[], None),
            ("GET /info/refs", &[], None),
        ] {
            assert_eq!(
                action(&request.replacen(' ', " /git-tools/a.git", 1), headers, ""),
                expected,
                "{request}"
            );
        }
    }

    #[test]
    fn an_lfs_batch_is_a_fetch_only_if_no_reader_could_take_it_for_anything_else() {
        for (body, expected) in [
            (r#"{"operation": "download", "objects": [], "transfers": ["basic"]}"#, Some(Fetch)),
            (r#"{"operation": "upload", "objects": []}"#, Some(Push)),
            (r#"{"operation": "download", "Operation": "upload"}"#, None),
            (r#"{"operation": "download", "content": "aGk="}"#, None),
            (r#"{"operation": "download"} {"operation": "upload"}"#, None),
            ("", None),
        ] {
            assert_eq!(
                action(
                    "POST /git-tools/a.git/info/lfs/objects/batch",
                    &[("content-type", LFS_MEDIA_TYPE)],
                    body
                ),
                expected,
                "{body}"
            );
        }
        let as_form = [("content-type", "application/x-www-form-urlencoded")];
        let body = r#"{"operation": "download", "ref": "&content=planted&"}"#;
        assert_eq!(action("POST /git-tools/a.git/info/lfs/objects/batch", &as_form, body), None);
        for twice in [
            r#"{"operation":"download","operation":"upload"}"#,
            r#"{"operation":"upload","operation":"download"}"#,
        ] {
            assert_ne!(
                action(
                    "POST /git-tools/a.git/info/lfs/objects/batch",
                    &[("content-type", LFS_MEDIA_TYPE)],
                    twice
                ),
                Some(Fetch)
            );
        }
    }
}
