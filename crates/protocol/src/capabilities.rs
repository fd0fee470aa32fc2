//! What a client can be asked.

use crate::{Json, Object, RpcError, code, meta};

/// What an upstream can ask of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

bitflags::bitflags! {
    /// The client capabilities that the gateway relays. It passes no other on, since it could not honour it.
    ///
    /// Session ids hold these bits and outlive an upgrade, so a capability never changes its bit.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// Elicitation with a form.
        const FORM = 1;
        /// Elicitation that sends a person to a URL.
        const URL = 1 << 1;
        /// Sampling without tools or context.
        const PLAIN_SAMPLING = 1 << 2;
        /// Sampling with tools.
        const SAMPLING_TOOLS = 1 << 3;
        /// Sampling with context from servers.
        const SAMPLING_CONTEXT = 1 << 4;
        /// Listing roots.
        const LIST_ROOTS = 1 << 5;
        /// Announcing changes to roots.
        const ROOTS_CHANGE = 1 << 6;
        /// Showing MCP Apps.
        const APPS = 1 << 7;
        /// The Tasks extension. An upstream is told of it only with a call that may become a task.
        const TASKS = 1 << 8;
    }
}

impl Capabilities {
    /// Every kind of elicitation.
    pub const ELICITATION: Self = Self::FORM.union(Self::URL);
    /// Every kind of sampling.
    pub const SAMPLING: Self = Self::PLAIN_SAMPLING.union(Self::SAMPLING_TOOLS).union(Self::SAMPLING_CONTEXT);
    /// Listing roots, and announcing changes to them.
    pub const ROOTS: Self = Self::LIST_ROOTS.union(Self::ROOTS_CHANGE);

    /// What a client needs in order to answer this question.
    pub fn needed_for(kind: QuestionKind, params: &Object) -> Self {
        match kind {
            QuestionKind::Elicitation if params.string("mode").as_deref() == Some("url") => Self::URL,
            QuestionKind::Elicitation => Self::FORM,
            QuestionKind::Sampling if params.get("tools").is_some() => {
                Self::PLAIN_SAMPLING | Self::SAMPLING_TOOLS
            }
            QuestionKind::Sampling => Self::PLAIN_SAMPLING,
            QuestionKind::Roots => Self::LIST_ROOTS,
        }
    }

    /// Reads a `ClientCapabilities` object.
    pub fn parse(declared: &Object) -> Self {
        let mut found = Self::empty();
        if let Some(modes) = declared.object("elicitation") {
            found.set(Self::URL, modes.get("url").is_some());
            // Before there were modes, the capability meant forms.
            found.set(Self::FORM, modes.get("form").is_some() || modes.get("url").is_none());
        }
        if let Some(sampling) = declared.object("sampling") {
            found.insert(Self::PLAIN_SAMPLING);
            found.set(Self::SAMPLING_TOOLS, sampling.get("tools").is_some());
            found.set(Self::SAMPLING_CONTEXT, sampling.get("context").is_some());
        }
        if let Some(roots) = declared.object("roots") {
            found.insert(Self::LIST_ROOTS);
            found.set(Self::ROOTS_CHANGE, roots.flag("listChanged"));
        }
        let extensions = declared.object("extensions").unwrap_or_default();
        found.set(Self::APPS, extensions.get(meta::APPS_EXTENSION).is_some());
        found.set(Self::TASKS, extensions.get(meta::TASKS_EXTENSION).is_some());
        found
    }

    /// Writes a `ClientCapabilities` object.
    pub fn to_json(self) -> Json {
        if self.is_empty() {
            return Json::EMPTY;
        }
        let group = |parts: &[(&'static str, Self, Json)]| {
            let present = parts.iter().filter(|(_, part, _)| self.contains(*part));
            present.fold(Object::new(), |group, (key, _, value)| group.with(key, value.clone()))
        };
        let mut declared = Object::new();
        let modes = group(&[("form", Self::FORM, Json::EMPTY), ("url", Self::URL, Json::EMPTY)]);
        declared.set_unless_empty("elicitation", modes);
        if self.contains(Self::PLAIN_SAMPLING) {
            let parts = [
                ("tools", Self::SAMPLING_TOOLS, Json::EMPTY),
                ("context", Self::SAMPLING_CONTEXT, Json::EMPTY),
            ];
            declared.set("sampling", group(&parts));
        }
        if self.contains(Self::LIST_ROOTS) {
            declared.set("roots", group(&[("listChanged", Self::ROOTS_CHANGE, Json::TRUE)]));
        }
        let apps = Json::literal(r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#);
        let extensions =
            [(meta::APPS_EXTENSION, Self::APPS, apps), (meta::TASKS_EXTENSION, Self::TASKS, Json::EMPTY)];
        declared.set_unless_empty("extensions", group(&extensions));
        declared.into()
    }

    /// The error for a modern request that needs these, and whose client has not declared them.
    pub fn missing(self) -> RpcError {
        let message = "This request needs a capability that the client did not declare";
        RpcError::new(code::MISSING_CAPABILITY, message)
            .with_data(Object::new().with("requiredCapabilities", self.to_json()))
    }

    /// Writes them as revision 2025-06-18 has them, for a server that rejects members which it does not know.
    pub fn to_basic_json(self) -> Json {
        let basic = self & (Self::PLAIN_SAMPLING | Self::ROOTS);
        let mut declared = basic.to_json().object().unwrap_or_default();
        if self.contains(Self::FORM) {
            declared.set("elicitation", Json::EMPTY);
        }
        declared.into()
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
            r#"{"roots":{"listChanged":true},"tasks":{},"experimental":{"x":{}},"extensions":{"com.example/other":{}}}"#,
        );
        assert_eq!(client.to_json().text(), r#"{"roots":{"listChanged":true}}"#);
    }

    #[test]
    fn every_capability_survives_being_written_and_read() {
        let all = Capabilities::all();
        assert_eq!(Capabilities::parse(&all.to_json().object().unwrap()), all);
    }
}
