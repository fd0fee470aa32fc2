//! Reading a document's operations. An error that is a `String` is the reason to skip one.

mod body;
mod content;
mod encoding;
mod inputs;
mod media;
mod names;
mod parameters;
mod reserved;
mod tool;

use std::{collections::HashSet, sync::Arc};

use http::{HeaderName, Method};
use portico_protocol::printable;

use self::{body::BodyReader, inputs::Inputs, parameters::ParameterReader, reserved::Reserved};
use crate::{
    document::{Document, Node, Version},
    error::DocumentError,
    operation::Operation,
    request::{PathTemplate, Routes},
    schema::Translator,
};

const MAX_OPERATIONS: usize = 20_000;
const MAX_PATH_BYTES: usize = 2 << 10;
const METHODS: [(&str, Method); 8] = [
    ("get", Method::GET),
    ("head", Method::HEAD),
    ("options", Method::OPTIONS),
    ("post", Method::POST),
    ("put", Method::PUT),
    ("patch", Method::PATCH),
    ("delete", Method::DELETE),
    ("trace", Method::TRACE),
];

/// An operation as the document has it.
struct Endpoint<'a> {
    method: Method,
    path: &'a str,
    operation: &'a Node<'a>,
    /// The parameters of every operation on the path.
    shared_parameters: &'a [Node<'a>],
}

/// Reads every operation, and tells `skip` the name and the reason of each that cannot be used.
pub fn read_operations(
    document: &Document<'_>,
    configured: &[HeaderName],
    skip: &mut impl FnMut(String, String),
) -> Result<Vec<Operation>, DocumentError> {
    let reserved = Reserved::new(document, configured);
    let mut routes = Routes::default();
    let endpoints = endpoints(document, &mut routes, skip)?;
    let routes = Arc::new(routes);
    let mut operations = Vec::new();
    let mut used = HashSet::new();
    for (endpoint, name) in endpoints.iter().zip(names::tool_names(&endpoints)) {
        document.start_tool()?;
        match read_operation(document, endpoint, &name, &reserved, &routes) {
            Ok(operation) if used.insert(name.clone()) => operations.push(operation),
            Ok(_) => skip(name, "another operation has its name".into()),
            Err(reason) => skip(name, reason),
        }
    }
    Ok(operations)
}

fn endpoints<'a>(
    document: &Document<'a>,
    routes: &mut Routes,
    skip: &mut impl FnMut(String, String),
) -> Result<Vec<Endpoint<'a>>, DocumentError> {
    // In 3.1 a document may describe only webhooks or components.
    if !document.root.get("paths").map_or(document.version == Version::OpenApi31, Node::is_object) {
        return Err(DocumentError::Unsupported("has no `paths`".into()));
    }
    let mut endpoints = Vec::new();
    let paths = document.root.members_of("paths").filter(|(path, _)| !path.starts_with("x-"));
    for (position, (path, own)) in paths.enumerate() {
        document.start_tool()?;
        let item = document.charge(path_cost(path)).and_then(|()| match path.len() {
            ..=MAX_PATH_BYTES => document.resolve(own),
            _ => Err("its path is longer than 2 KiB".into()),
        });
        match item {
            Ok(item) => {
                routes.add(path);
                let member = |key| own.get(key).or(item.get(key));
                let shared_parameters = member("parameters").map_or(&[][..], Node::items);
                endpoints.extend(METHODS.into_iter().filter_map(|(key, method)| {
                    Some(Endpoint { method, path, operation: member(key)?, shared_parameters })
                }));
            }
            Err(reason) => skip(printable(path, 200).to_string(), reason),
        }
        if position >= MAX_OPERATIONS || endpoints.len() > MAX_OPERATIONS {
            return Err(DocumentError::TooLarge("has over 20,000 paths or operations"));
        }
    }
    Ok(endpoints)
}

fn read_operation<'a>(
    document: &Document<'a>,
    endpoint: &Endpoint<'a>,
    name: &str,
    reserved: &Reserved,
    routes: &Arc<Routes>,
) -> Result<Operation, String> {
    if endpoint.method == Method::TRACE {
        return Err("TRACE would show the gateway's credentials to the caller".into());
    }
    if !endpoint.operation.is_object() || endpoint.operation.get("$ref").is_some() {
        return Err("it is not an operation object".into());
    }
    document.charge(path_cost(endpoint.path))?;
    let path = PathTemplate::parse(endpoint.path)?;
    let declared = parameters::declared(document, endpoint)?;
    let content = content::read_content(document, endpoint.operation, &declared)?;

    let mut translator = Translator::new(document);
    let mut inputs = Inputs::default();
    let reader = ParameterReader { document, translator: &mut translator, inputs: &mut inputs, reserved };
    let parameters = reader.read(&declared, &path, content.is_some())?;
    let body = content.as_ref().map(|content| {
        BodyReader { document, translator: &mut translator, content }.read(parameters.keys(), &mut inputs)
    });
    let (body, conditional) = body.transpose()?.unzip();
    let input_schema = translator.finish(inputs.into_schema(false))?;
    Ok(Operation {
        name: name.into(),
        tool: tool::tool(document, endpoint, name, input_schema, &conditional.unwrap_or_default())?,
        method: endpoint.method.clone(),
        accept: media::accept(document, endpoint)?,
        routes: routes.clone(),
        path,
        parameters,
        body,
    })
}

/// Each piece of a parsed path takes far more memory than its text.
fn path_cost(path: &str) -> usize {
    const BYTES_PER_PIECE: usize = 64;

    path.len() + BYTES_PER_PIECE * path.matches(['/', '{']).count()
}
