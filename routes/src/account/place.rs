//! The page that a person is on, to which they come back after a form or a sign-in elsewhere.

use serde::{Deserialize, Serialize};

use crate::admin::words::escaped;

/// One of the pages. It is never a URL from the request, so nothing can lead a person to another site by it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    #[default]
    Overview,
    /// The page of one upstream. The link to it has the tag of the caller for whom it was made, and the version of
    /// what they had stored if the upstream rejected that.
    Link { upstream: String, tag: Option<String>, rejected: Option<String> },
    /// The step in the gateway's own sign-in, with the id of the request that waits for it.
    Step(String),
    /// The page of the request for consent that has this id.
    Request(String),
}

impl Place {
    /// The page's path and query. `notice` is a signed message for it to show.
    pub fn url(&self, base: &str, notice: Option<&str>) -> String {
        let (path, own) = match self {
            Self::Overview => (String::new(), Vec::new()),
            Self::Link { upstream, tag, rejected } => {
                let own = vec![("for", tag.as_deref()), ("rejected", rejected.as_deref())];
                (format!("/connect/{}", escaped(upstream)), own)
            }
            Self::Request(id) => (format!("/requests/{}", escaped(id)), Vec::new()),
            Self::Step(id) => ("/continue".into(), vec![("request", Some(id.as_str()))]),
        };
        let parameters =
            own.into_iter().chain([("notice", notice)]).filter_map(|(name, value)| Some((name, value?)));
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish();
        format!("{base}{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }
}
