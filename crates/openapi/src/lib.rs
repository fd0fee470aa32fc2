//! A REST API as MCP tools, from its Swagger 2.0 or OpenAPI 3 document. It does no I/O.
//!
//! ```
//! use portico_openapi::Api;
//! use portico_protocol::Json;
//!
//! let document = "
//! openapi: 3.1.0
//! servers: [{url: 'https://pets.example/v1'}]
//! paths:
//!   /pets/{name}:
//!     get: {operationId: getPet}
//! ";
//! let api = Api::parse(document.as_bytes()).unwrap();
//! let base = api.first_server(None).unwrap();
//! let operation = api.operation("getPet").unwrap();
//!
//! let request = operation.request(&base, &Json::literal(r#"{"name": "Mr Tibbs"}"#)).unwrap();
//! assert_eq!(request.url.as_str(), "https://pets.example/v1/pets/Mr%20Tibbs");
//! assert!(operation.request(&base, &Json::literal(r#"{"name": ".."}"#)).is_err());
//! ```

mod api;
mod document;
mod error;
mod operation;
mod reader;
mod request;
mod result;
mod schema;
mod server;
#[cfg(test)]
mod tests;
mod types;

pub use self::{
    api::{Api, Skipped},
    error::{ArgumentError, DocumentError},
    operation::{ApiRequest, Operation},
    result::tool_result,
};
