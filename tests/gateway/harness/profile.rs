//! The kinds of client, and how each builds a request.

use serde_json::{Value, json};

use super::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Era {
    Legacy,
    Modern,
}

impl Era {
    pub fn of(message: &Value) -> Self {
        let revision = &message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
        if revision.is_null() { Self::Legacy } else { Self::Modern }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Http,
    Sse,
    Stdio,
}

/// What kind of client to be.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    pub transport: Transport,
    pub revision: &'static str,
    /// The capabilities that the client declares, as JSON.
    pub capabilities: &'static str,
    /// The name in a legacy client's `clientInfo`.
    pub name: &'static str,
}

impl Profile {
    pub const LEGACY: Self = Self {
        transport: Transport::Http,
        revision: "2025-11-25",
        capabilities: r#"{"elicitation":{"form":{},"url":{}},"sampling":{},"roots":{"listChanged":true}}"#,
        name: "tests",
    };
    pub const MODERN: Self = Self { revision: "2026-07-28", ..Self::LEGACY };
    pub const BOTH: [Self; 2] = [Self::LEGACY, Self::MODERN];

    pub fn over(self, transport: Transport) -> Self {
        Self { transport, ..self }
    }

    pub fn declaring(self, capabilities: &'static str) -> Self {
        Self { capabilities, ..self }
    }

    /// The path of the merged endpoint for this client's HTTP transport.
    pub fn path(self) -> &'static str {
        if self.transport == Transport::Sse { "/sse" } else { "/mcp" }
    }

    pub fn era(self) -> Era {
        if self.revision == Self::MODERN.revision { Era::Modern } else { Era::Legacy }
    }

    fn declared(self) -> Value {
        serde_json::from_str(self.capabilities).unwrap()
    }

    /// The request with which such a client begins.
    pub fn opening_request(self) -> Value {
        let info = json!({"name": self.name, "version": "1"});
        let params =
            json!({"protocolVersion": self.revision, "capabilities": self.declared(), "clientInfo": info});
        match self.era() {
            Era::Legacy => self.request(0, "initialize", params),
            Era::Modern => self.request(0, "server/discover", json!({})),
        }
    }

    /// A request with the `_meta` that its era demands.
    pub fn request(self, id: u64, method: &str, mut params: Value) -> Value {
        if self.era() == Era::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = self.revision.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.declared();
        }
        json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
    }
}

impl Endpoint {
    /// Adds the headers that mirror a modern message's method and name. A legacy message has none.
    pub fn mirroring(&self, message: &Value) -> Self {
        if Era::of(message) == Era::Legacy {
            return self.clone();
        }
        let endpoint = self
            .with("mcp-protocol-version", Profile::MODERN.revision)
            .with("mcp-method", message["method"].as_str().unwrap());
        let name = ["name", "uri", "taskId"].into_iter().find_map(|key| message["params"][key].as_str());
        name.map_or(endpoint.clone(), |name| endpoint.with("mcp-name", name))
    }
}
