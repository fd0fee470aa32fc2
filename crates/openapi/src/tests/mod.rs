//! Tests through the public interface, on small documents.

mod bodies;
mod documents;
mod limits;
mod parameters;
mod properties;
mod results;
mod schemas;
mod tools;

use portico_protocol::Json;
use serde_json::{Value, json};
use url::Url;

use crate::{Api, ApiRequest};

const BASE: &str = "https://api.example/v1";

fn parse(document: &Value) -> Api {
    Api::parse(document.to_string().as_bytes()).unwrap()
}

/// An API whose only operation is a POST.
fn post(path: &str, operation: Value) -> Api {
    parse(&json!({"openapi": "3.0.3", "paths": {path: {"post": operation}}}))
}

fn with_body(media_type: &str, media: Value) -> Value {
    json!({"requestBody": {"required": true, "content": {media_type: media}}})
}

fn first_tool(api: &Api) -> Value {
    assert_eq!(api.skipped(), []);
    api.operations()[0].tool().read().unwrap()
}

fn argument_names(api: &Api) -> Vec<String> {
    first_tool(api)["inputSchema"]["properties"].as_object().unwrap().keys().cloned().collect()
}

/// Calls the first operation. The error is the sentence for the model.
fn call_at(api: &Api, base: &str, arguments: impl ToString) -> Result<ApiRequest, String> {
    assert_eq!(api.skipped(), []);
    let arguments = Json::parse(&arguments.to_string()).unwrap();
    api.operations()[0].request(&Url::parse(base).unwrap(), &arguments).map_err(|error| error.to_string())
}

fn call(api: &Api, arguments: impl ToString) -> Result<ApiRequest, String> {
    call_at(api, BASE, arguments)
}

/// What a call adds to the base URL.
fn target(api: &Api, arguments: impl ToString) -> Result<String, String> {
    call(api, arguments).map(|request| request.url.as_str().strip_prefix(BASE).unwrap().into())
}
