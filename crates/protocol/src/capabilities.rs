//! What a client can be asked.

use crate::{Json, Object, RpcError, meta};

/// What an upstream can ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuestionKind {
    /// Input from a person.
    Elicitation,
    /// A completion from the client's model.
    Sampling,
    /// The client's folders.
    Roots,
}

impl QuestionKind {
    /// The kind of question that a method asks.
    pub fn parse(method: &str) -> Option<Self> {
        [Self::Elicitation, Self::Sampling, Self::Roots].into_iter().find(|kind| kind.method() == method)
    }

    /// The method used on the wire.
    pub fn method(self) -> &'static str {
        match self {
            Self::Elicitation => "elicitation/create",
            Self::Sampling => "sampling/createMessage",
            Self::Roots => "roots/list",
        }
    }

    /// What the upstream is told when nobody can be asked.
    pub fn refusal(self) -> Result<Object, RpcError> {
        match self {
            Self::Elicitation => Ok(Object::new().with("action", Json::literal(r#""decline""#))),
            _ => Err(RpcError::method_not_found(self.method())),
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

    /// The union of two sets.
    #[must_use]
    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// The intersection of two sets.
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
    pub fn needed_for(kind: QuestionKind, params: &Object) -> Self {
        match kind {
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
