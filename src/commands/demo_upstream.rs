//! A small MCP server on stdio, so that the gateway can be tried with nothing else installed.

use std::io::{self, BufRead, Write};

use portico_protocol::{
    Json, Message, Object, Packet, Request, Revision, RpcError, framing::Framing, translate::text_result,
};
use serde_json::json;

pub fn run() -> anyhow::Result<()> {
    let mut output = io::stdout().lock();
    for line in io::stdin().lock().split(b'\n') {
        if let Ok(Packet::One(Message::Request(Request { id, method, params }))) = Packet::parse(line?.into())
        {
            output.write_all(&Framing::Lines.one(&Message::response(id, answer(&method, &params))))?;
        }
    }
    Ok(())
}

fn answer(method: &str, params: &Object) -> Result<Object, RpcError> {
    let identity = json!({"name": "portico-demo", "version": env!("CARGO_PKG_VERSION")});
    match method {
        "initialize" => Ok(Object::new()
            .with("protocolVersion", Revision::LAST_LEGACY.name())
            .with("capabilities", Json::literal(r#"{"tools":{}}"#))
            .with("serverInfo", Json::of(&identity))),
        "ping" => Ok(Object::new()),
        "tools/list" => Ok(Object::new().with("tools", tools())),
        "tools/call" => {
            call(&params.string("name").unwrap_or_default(), &params.object("arguments").unwrap_or_default())
        }
        _ => Err(RpcError::method_not_found(method)),
    }
}

fn tools() -> Json {
    let tool = |name, description, properties: serde_json::Value| {
        let required: Vec<_> =
            properties.as_object().into_iter().flat_map(|properties| properties.keys()).collect();
        json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": true},
        })
    };
    Json::of(&[
        tool("echo", "Say a text back.", json!({"text": {"type": "string"}})),
        tool("add", "Add two numbers.", json!({"a": {"type": "number"}, "b": {"type": "number"}})),
    ])
}

fn call(tool: &str, arguments: &Object) -> Result<Object, RpcError> {
    let number = |name| arguments.get(name).and_then(Json::read::<f64>);
    let sum = number("a").zip(number("b")).map(|(a, b)| a + b);
    let text = match tool {
        "echo" => arguments.string("text").map(String::from).ok_or("echo needs the string \"text\""),
        "add" => sum.map(|sum| sum.to_string()).ok_or("add needs the numbers \"a\" and \"b\""),
        _ => return Err(RpcError::invalid_params(format_args!("Unknown tool: {tool}"))),
    };
    Ok(text.map_or_else(|problem| text_result(problem).with("isError", true), |text| text_result(&text)))
}
