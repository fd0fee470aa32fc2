//! Remembering which upstream mentioned a resource that none of them lists.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use portico_protocol::{Caller, Json, Object};

/// Entries in each of the two generations.
const GENERATION: usize = 8192;
const MAX_URI: usize = 2048;

type Links = HashMap<(Caller, String), Arc<str>>;

/// The most recently linked URIs. When the young generation fills up, the old one is forgotten.
#[derive(Default)]
pub struct Linked(Mutex<(Links, Links)>);

impl Linked {
    /// Notes the resources that a tool result, a prompt or a read links to or embeds.
    pub fn note(&self, caller: &Caller, upstream: &Arc<str>, result: &Object) {
        let lists = ["content", "messages", "contents"].into_iter().filter_map(|key| result.get(key));
        let items = lists.filter(|list| list.may_have_uri()).filter_map(Json::items).flatten();
        for item in items.filter_map(|item| item.object()) {
            let block = item.object("content").unwrap_or(item);
            let resource = block.object("resource").unwrap_or(block);
            if let Some(uri) = resource.string("uri").filter(|uri| uri.len() <= MAX_URI) {
                let (young, old) = &mut *self.0.lock();
                if young.len() == GENERATION {
                    *old = std::mem::take(young);
                }
                young.insert((caller.clone(), uri.into_owned()), Arc::clone(upstream));
            }
        }
    }

    pub fn upstream_of(&self, caller: &Caller, uri: &str) -> Option<Arc<str>> {
        let key = (caller.clone(), uri.to_owned());
        let (young, old) = &*self.0.lock();
        young.get(&key).or_else(|| old.get(&key)).cloned()
    }
}
