//! What a server lists, and the names that go with each list.

/// The four lists that a server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[expect(missing_docs, reason = "the names are those of MCP")]
pub enum ListKind {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl ListKind {
    /// Every kind, each at the index that `as usize` gives it.
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    /// The request that lists it.
    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the entries.
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    /// The member that identifies an entry.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    /// The server capability that covers it.
    pub fn capability(self) -> &'static str {
        self.announced_as().member()
    }

    /// The kind under which its changes are announced: templates have no notification of their own.
    #[must_use]
    pub fn announced_as(self) -> Self {
        if self == Self::Templates { Self::Resources } else { self }
    }

    /// The notification that it changed.
    pub fn changed(self) -> &'static str {
        [
            "notifications/tools/list_changed",
            "notifications/prompts/list_changed",
            "notifications/resources/list_changed",
        ][self.announced_as() as usize]
    }

    /// The member of a `subscriptions/listen` filter that asks for that notification.
    pub fn filter(self) -> &'static str {
        ["toolsListChanged", "promptsListChanged", "resourcesListChanged"][self.announced_as() as usize]
    }
}
