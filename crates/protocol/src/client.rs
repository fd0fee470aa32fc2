//! What a caller's software can do.

use crate::{Json, Object, QuestionKind, Revision, meta};

/// What a client said of itself: in `initialize`, or on this very request.
#[derive(Clone, Debug)]
pub struct Client {
    /// The revision that it speaks.
    pub revision: Revision,
    /// What it can be asked.
    pub capabilities: Capabilities,
    /// Its `clientInfo`.
    pub info: Option<Json>,
    /// The least severe log message that it asked for.
    pub log_level: Option<LogLevel>,
}

impl Client {
    /// A client that has declared nothing but its revision.
    pub fn bare(revision: Revision) -> Self {
        Self { revision, capabilities: Capabilities::NONE, info: None, log_level: None }
    }

    /// Its `name/version`, if it gave a name.
    pub fn label(&self) -> Option<String> {
        let [name, version] = self.info.as_ref()?.strings(["name", "version"]);
        let (name, version) = (name?, version.unwrap_or_default());
        Some([&*name, if version.is_empty() { "" } else { "/" }, &*version].concat())
    }

    /// Whether it wants a log message with these parameters. A legacy client that set no level takes
    /// them all; a modern one takes none.
    pub fn wants_log(&self, params: &Object) -> bool {
        match self.log_level {
            Some(least) => params.get("level").and_then(LogLevel::parse).is_none_or(|level| level >= least),
            None => self.revision < Revision::MODERN,
        }
    }
}

/// The client capabilities that the gateway relays. It passes no other on, since it could not honour it.
///
/// Session ids hold these bits and outlive an upgrade, so a capability never changes its bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities(u32);

impl Capabilities {
    /// Nothing.
    pub const NONE: Self = Self(0);
    const FORM: Self = Self(1);
    const URL: Self = Self(1 << 1);
    const PLAIN_SAMPLING: Self = Self(1 << 2);
    const SAMPLING_TOOLS: Self = Self(1 << 3);
    const SAMPLING_CONTEXT: Self = Self(1 << 4);
    const LIST_ROOTS: Self = Self(1 << 5);
    const ROOTS_CHANGE: Self = Self(1 << 6);
    /// Showing MCP Apps.
    pub const APPS: Self = Self(1 << 7);
    /// Every kind of elicitation.
    pub const ELICITATION: Self = Self::FORM.or(Self::URL);
    /// Every kind of sampling.
    pub const SAMPLING: Self = Self::PLAIN_SAMPLING.or(Self::SAMPLING_TOOLS).or(Self::SAMPLING_CONTEXT);
    /// Listing roots, and announcing changes to them.
    pub const ROOTS: Self = Self::LIST_ROOTS.or(Self::ROOTS_CHANGE);

    /// What either has.
    #[must_use]
    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// What both have.
    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// These capabilities if the condition holds, else none.
    #[must_use]
    pub const fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// Whether it has all of `other`.
    pub fn has(self, other: Self) -> bool {
        self.and(other) == other
    }

    /// What a client needs in order to answer this question.
    pub fn needed_for(ask: QuestionKind, params: &Object) -> Self {
        match ask {
            QuestionKind::Elicitation if params.string("mode").as_deref() == Some("url") => Self::URL,
            QuestionKind::Elicitation => Self::FORM,
            QuestionKind::Sampling => {
                Self::PLAIN_SAMPLING.or(Self::SAMPLING_TOOLS.when(params.get("tools").is_some()))
            }
            QuestionKind::Roots => Self::LIST_ROOTS,
        }
    }

    /// Reads a `ClientCapabilities` object.
    pub fn parse(declared: &Object) -> Self {
        let mut found = Self::NONE;
        if let Some(modes) = declared.object("elicitation") {
            // Before there were modes, the capability meant forms.
            let url = modes.get("url").is_some();
            found = found.or(Self::URL.when(url)).or(Self::FORM.when(!url || modes.get("form").is_some()));
        }
        if let Some(sampling) = declared.object("sampling") {
            found = found
                .or(Self::PLAIN_SAMPLING)
                .or(Self::SAMPLING_TOOLS.when(sampling.get("tools").is_some()))
                .or(Self::SAMPLING_CONTEXT.when(sampling.get("context").is_some()));
        }
        if let Some(roots) = declared.object("roots") {
            found = found.or(Self::LIST_ROOTS).or(Self::ROOTS_CHANGE.when(roots.flag("listChanged")));
        }
        let extensions = declared.object("extensions").unwrap_or_default();
        found.or(Self::APPS.when(extensions.get(meta::APPS_EXTENSION).is_some()))
    }

    /// Writes a `ClientCapabilities` object.
    pub fn to_json(self) -> Json {
        if self == Self::NONE {
            return Json::EMPTY;
        }
        let group = |parts: &[(&'static str, Self, Json)]| {
            let present = parts.iter().filter(|(_, part, _)| self.has(*part));
            present.fold(Object::new(), |group, (key, _, value)| group.with(key, value.clone()))
        };
        let mut declared = Object::new();
        let modes = group(&[("form", Self::FORM, Json::EMPTY), ("url", Self::URL, Json::EMPTY)]);
        declared.set_unless_empty("elicitation", modes);
        if self.has(Self::PLAIN_SAMPLING) {
            let parts = [
                ("tools", Self::SAMPLING_TOOLS, Json::EMPTY),
                ("context", Self::SAMPLING_CONTEXT, Json::EMPTY),
            ];
            declared.set("sampling", group(&parts));
        }
        if self.has(Self::LIST_ROOTS) {
            declared.set("roots", group(&[("listChanged", Self::ROOTS_CHANGE, Json::TRUE)]));
        }
        let apps = Json::literal(r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#);
        declared.set_unless_empty("extensions", group(&[(meta::APPS_EXTENSION, Self::APPS, apps)]));
        declared.into()
    }

    /// Writes them as revision 2025-06-18 has them, for a server that rejects members which it does not know.
    pub fn to_basic_json(self) -> Json {
        let basic = self.and(Self::PLAIN_SAMPLING.or(Self::ROOTS));
        let mut declared = basic.to_json().object().unwrap_or_default();
        if self.has(Self::FORM) {
            declared.set("elicitation", Json::EMPTY);
        }
        declared.into()
    }

    /// The compact form, for a session id.
    pub fn bits(self) -> u32 {
        self.0
    }

    /// Reads the compact form.
    pub fn from_bits(bits: u32) -> Self {
        Self(bits)
    }
}

/// The severity of a log message, least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "these are the levels of syslog")]
pub enum LogLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

impl LogLevel {
    /// The level that a value names.
    pub fn parse(value: &Json) -> Option<Self> {
        value.read()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(text: &'static str) -> Capabilities {
        Capabilities::parse(&Json::literal(text).object().unwrap())
    }

    #[test]
    fn elicitation_without_modes_means_forms() {
        assert_eq!(declared(r#"{"elicitation":{}}"#), Capabilities::FORM);
        assert_eq!(declared(r#"{"elicitation":{"url":{}}}"#), Capabilities::URL);
    }

    #[test]
    fn what_is_not_relayed_is_not_passed_on() {
        let client = declared(
            r#"{"roots":{"listChanged":true},"tasks":{},"experimental":{"x":{}},"extensions":{"io.modelcontextprotocol/tasks":{}}}"#,
        );
        assert_eq!(client.to_json().text(), r#"{"roots":{"listChanged":true}}"#);
    }

    #[test]
    fn every_capability_survives_being_written_and_read() {
        let all = Capabilities::from_bits(0xff);
        assert_eq!(Capabilities::parse(&all.to_json().object().unwrap()), all);
    }
}
