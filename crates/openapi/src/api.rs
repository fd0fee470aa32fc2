//! A document's operations.

use std::collections::HashMap;

use http::HeaderName;
use url::Url;

use crate::{document::with_document, error::DocumentError, operation::Operation, reader, server::Server};

/// What calls need of an OpenAPI document.
#[derive(Debug)]
pub struct Api {
    server: Server,
    operations: Vec<Operation>,
    positions: HashMap<String, usize>,
    skipped: Vec<Skipped>,
}

/// An operation that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skipped {
    /// The name that its tool would have, or its path if the whole path cannot be read.
    pub name: String,
    /// A phrase such as "its path does not begin with `/`".
    pub reason: String,
}

impl Api {
    /// Reads a Swagger 2.0, OpenAPI 3.0 or OpenAPI 3.1 document, in JSON or YAML.
    pub fn parse(document: &[u8]) -> Result<Self, DocumentError> {
        Self::parse_without(document, &[])
    }

    /// [`parse`](Self::parse), with no arguments for the headers that the gateway sets itself. If `Cookie` is among
    /// them, no cookie is an argument.
    pub fn parse_without(document: &[u8], configured: &[HeaderName]) -> Result<Self, DocumentError> {
        with_document(document, |document| {
            let mut skipped = Vec::new();
            let mut skip = |name, reason| skipped.push(Skipped { name, reason });
            let operations = reader::read_operations(document, configured, &mut skip)?;
            let names = operations.iter().map(|operation| operation.name().to_owned());
            let positions = names.zip(0..).collect();
            Ok(Self { server: Server::first(document), operations, positions, skipped })
        })
    }

    /// The document's first server, with its variables at their defaults. A relative one is resolved against
    /// `document_url`.
    pub fn first_server(&self, document_url: Option<&Url>) -> Result<Url, DocumentError> {
        self.server.url(document_url)
    }

    /// The operations that can be called, in the document's order.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The operation whose tool has this name.
    pub fn operation(&self, name: &str) -> Option<&Operation> {
        self.operations.get(*self.positions.get(name)?)
    }

    /// The operations that cannot be called.
    pub fn skipped(&self) -> &[Skipped] {
        &self.skipped
    }
}
