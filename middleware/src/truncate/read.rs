//! `gate_read_result`: a page of a stored text, from this process or from the replica that has it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use portico_protocol::{
    Call, CallError, Caller, FailureReason, Json, Outcome, Reply, Revision, Target, UpstreamFailure,
};
use portico_store::{ReplicaError, Topic};
use serde::{Deserialize, Serialize};

use super::{cut::Cutter, origin::ReaderView, store::ResultStore};
use crate::{CallFuture, common::layer::ended};

const PAGES: Topic<PageRequest, Page> = Topic::new("page");

#[derive(Serialize, Deserialize)]
struct PageRequest {
    handle: String,
    /// `None` if the client's offset is not a number.
    offset: Option<usize>,
    caller: String,
    /// A replica of an earlier release sends none.
    #[serde(default)]
    view: ReaderView,
    revision: String,
}

#[derive(Serialize, Deserialize)]
enum Page {
    /// The result, as JSON text.
    Found(String),
    /// The offset is not within the text, which has this length.
    Outside(usize),
    Unknown,
}

impl PageRequest {
    fn page(&self, store: &ResultStore) -> Page {
        // A handle of another caller, or of a tool outside this view, gets the same answer as one that does not exist.
        let Some((text, limit)) = store.get(&self.handle, &Caller::new(&self.caller), &self.view) else {
            return Page::Unknown;
        };
        let Some(offset) = self.offset.filter(|offset| *offset <= text.len()) else {
            return Page::Outside(text.len());
        };
        let cutter = Cutter { limit, revision: Revision::parse(&self.revision).unwrap_or(Revision::MODERN) };
        let page = cutter.page(&self.handle, &text, text.floor_char_boundary(offset));
        Page::Found(page.to_json().text().into())
    }
}

impl Page {
    fn into_outcome(self) -> Outcome {
        match self {
            Self::Found(json) => {
                Json::parse(&json).and_then(|json| json.object()).ok_or_else(CallError::unknown_handle)
            }
            Self::Outside(length) => Err(CallError::invalid_params(format_args!(
                "\"offset\" must be a whole number from 0 to {length}"
            ))),
            Self::Unknown => Err(CallError::unknown_handle()),
        }
    }
}

/// Gives other replicas the pages of this one's texts.
pub fn serve_replicas(store: &Arc<ResultStore>) {
    if let Some(replicas) = &store.replicas {
        let store = Arc::clone(store);
        replicas.serve(&PAGES, move |request| stream::iter([request.page(&store)]));
    }
}

pub fn read_page(store: &ResultStore, call: &Call) -> CallFuture {
    let arguments = call.params.object("arguments").unwrap_or_default();
    let Some(handle) = arguments.string("handle") else {
        return ended(Err(CallError::invalid_params(
            "gate_read_result needs the string argument \"handle\"",
        )));
    };
    let offset = arguments.get("offset").filter(|offset| **offset != Json::NULL);
    let request = PageRequest {
        handle: handle.into_owned(),
        offset: offset.map_or(Some(0), |offset| offset.text().trim_matches('"').parse().ok()),
        caller: call.caller.name().into(),
        view: ReaderView::of(&call.view),
        revision: call.client.revision.name().into(),
    };
    let owner = store.replicas.as_ref().and_then(|replicas| replicas.remote_owner(&request.handle));
    let Some((replicas, replica)) = store.replicas.as_ref().zip(owner) else {
        return ended(request.page(store).into_outcome());
    };
    let mut pages = replicas.ask(replica, &PAGES, &request);
    Box::pin(async move {
        match pages.next().await {
            Some(Ok(page)) => page.into_outcome().map(Reply::Result),
            Some(Err(ReplicaError::Gone)) | None => Err(CallError::unknown_handle()),
            Some(Err(ReplicaError::Unreachable(error))) => {
                let detail = "cannot reach the replica that holds this result at present";
                let failure =
                    UpstreamFailure::new(&Target::GATEWAY.into(), FailureReason::Unavailable, detail, false);
                Err(failure.with_source(error).into())
            }
        }
    })
}
