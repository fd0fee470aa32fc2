//! What one caller can see and use at one endpoint.

use std::sync::Arc;

use crate::{ListKind, Rules};

/// The upstreams, rules, naming and mode that a caller has at an endpoint. A name is resolved in a view, and the
/// view then travels on the [`Call`](crate::Call). Callers with equal rules share their views, and so their catalogs.
#[derive(Debug, Default)]
pub struct View {
    /// The upstreams that the caller knows of here, in the order of the configuration.
    pub upstreams: Vec<Arc<str>>,
    /// The rules of the caller and of the profile, where they restrict anything. A thing may be used if all allow it.
    pub rules: Vec<Arc<Rules>>,
    /// The profile whose endpoint this is.
    pub profile: Option<Arc<str>>,
    /// What tools and prompts are called.
    pub naming: Naming,
    /// Which tools are listed.
    pub mode: CatalogMode,
    /// The row and the column of this view among those of its configuration, by which its catalog is found.
    pub index: (usize, usize),
}

impl View {
    /// Whether this is a view of an endpoint that merges upstreams, which `/mcp` and every profile's do.
    pub fn is_merged(&self) -> bool {
        self.naming == Naming::Merged
    }

    /// Whether a tool may be used, or with `None` the rest of an upstream: its prompts and resources.
    pub fn allows(&self, upstream: &str, tool: Option<&str>) -> bool {
        self.rules.iter().all(|rules| rules.allows(upstream, tool))
    }

    /// Whether a `deny` covers all tools of an upstream, whatever they are called.
    pub fn denies_every_tool(&self, upstream: &str) -> bool {
        // Only a pattern that is nothing but stars matches a star.
        self.rules.iter().any(|rules| rules.denies(upstream, Some("*")))
    }

    /// Whether the rules let the caller use anything of this kind at an upstream.
    pub fn permits(&self, upstream: &str, kind: ListKind) -> bool {
        self.rules.iter().all(|rules| match kind {
            ListKind::Tools => rules.reveals(upstream),
            _ => rules.allows(upstream, None),
        })
    }
}

/// The names that clients know tools and prompts by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Naming {
    /// With their upstreams' prefixes and renames, so that they can stand side by side.
    #[default]
    Merged,
    /// As the endpoint's one upstream names them.
    Own,
}

/// Which tools clients see listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CatalogMode {
    /// All of them.
    #[default]
    Normal,
    /// Three that search, describe and call the rest.
    Lazy,
    /// Three that browse the upstreams by route.
    Discovery,
}
