//! The name of one caller's instance of one upstream.

use std::sync::Arc;

use portico_protocol::{Caller, Json};
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Names", into = "Names")]
pub struct InstanceKey {
    pub upstream: Arc<str>,
    pub caller: Caller,
}

impl InstanceKey {
    pub fn new(upstream: &Arc<str>, caller: &Caller) -> Self {
        Self { upstream: Arc::clone(upstream), caller: caller.clone() }
    }

    /// The name that a replica claims in order to run the instance. As JSON, no two pairs of names give the same.
    pub fn claim_name(&self) -> String {
        Json::of(&[&self.upstream, self.caller.name()]).text().to_owned()
    }
}

#[derive(Serialize, Deserialize)]
struct Names {
    upstream: String,
    caller: String,
    entry: Option<String>,
}

impl From<InstanceKey> for Names {
    fn from(InstanceKey { upstream, caller }: InstanceKey) -> Self {
        Self {
            upstream: upstream.to_string(),
            caller: caller.name().into(),
            entry: caller.entry().map(Into::into),
        }
    }
}

impl From<Names> for InstanceKey {
    fn from(Names { upstream, caller, entry }: Names) -> Self {
        Self { upstream: upstream.into(), caller: Caller::with_entry(&caller, entry.as_deref()) }
    }
}
