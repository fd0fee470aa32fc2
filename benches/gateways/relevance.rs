//! How often a search has the right tool among its first results, on labelled data. `docs/search.md` has the format.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use axum::body::Body;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    client::{Client, Era},
    figures::{Samples, heading, millis},
    gateway::Running,
};

pub const PART: &str = "relevance";
const USAGE: &str = "usage: relevance FOLDER... [--embeddings-url=URL --embeddings-model=NAME]";
const CUTOFFS: [usize; 3] = [1, 5, 10];
const EMBEDDING_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Deserialize)]
struct Tool {
    server: String,
    #[serde(flatten)]
    definition: Map<String, Value>,
}

#[derive(Deserialize)]
struct Query {
    query: String,
    /// The names of the tools that count as right.
    gold: Vec<String>,
}

/// The tools of each upstream.
type Servers = BTreeMap<String, Vec<Value>>;

/// Takes the arguments that follow the name of this part.
pub async fn run(arguments: &[String]) -> Result<()> {
    let option = |name: &str| arguments.iter().find_map(|argument| argument.strip_prefix(name));
    let folders: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with("--")).collect();
    let url = option("--embeddings-url=");
    let model = option("--embeddings-model=");
    ensure!(!folders.is_empty() && url.is_some() == model.is_some(), USAGE);
    let embeddings = url.map(|url| json!({"url": url, "model": model, "api_key": "${EMBEDDINGS_API_KEY:-}"}));

    heading(&["Data", "Tools", "Queries", "Ranking", "Hit at 1", "Hit at 5", "Hit at 10", "ms"]);
    for folder in folders {
        measure(Path::new(folder), None).await?;
        if embeddings.is_some() {
            measure(Path::new(folder), embeddings.as_ref()).await?;
        }
    }
    Ok(())
}

async fn measure(folder: &Path, embeddings: Option<&Value>) -> Result<()> {
    let queries: Vec<Query> = read(&folder.join("queries.json"))?;
    let first = queries.first().context("there are no queries")?;
    let (upstreams, _serving) = serve(by_server(read(&folder.join("tools.json"))?)).await?;
    let mut config = json!({"catalog_mode": "lazy", "upstreams": upstreams});
    if let Some(embeddings) = embeddings {
        config["search"] = json!({"embeddings": embeddings});
    }
    let gateway = Running::portico(config)?;
    let (mut client, _) = Client::when_ready(&gateway, Era::Legacy, "search_tools").await?;
    let own_names = own_names(&mut client).await?;

    let is_complete = |found: &Value| embeddings.is_none() || found["ranking"] == "blended";
    let deadline = Instant::now() + EMBEDDING_TIMEOUT;
    while !is_complete(&search_for(&mut client, &first.query).await?.0) {
        ensure!(Instant::now() < deadline, "the tools were not embedded in time");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let mut ranks = Vec::new();
    let mut times = Samples::default();
    for Query { query, gold } in &queries {
        let (found, latency) = search_for(&mut client, query).await?;
        ensure!(is_complete(&found), "the embeddings endpoint failed during the run");
        let is_gold = |tool: &Value| own_names.get(&tool["name"]).is_some_and(|name| gold.contains(name));
        ranks.extend(found["tools"].as_array().context("no tools")?.iter().position(is_gold));
        times.add(millis(latency));
    }
    let hits = CUTOFFS.map(|cutoff| {
        let count = ranks.iter().filter(|rank| **rank < cutoff).count();
        format!("{:.1}%", 100.0 * count as f64 / queries.len() as f64)
    });
    println!(
        "| {} | {} | {} | {} | {} | {:.2} |",
        folder.file_name().unwrap_or_default().display(),
        own_names.len(),
        queries.len(),
        if embeddings.is_some() { "blended" } else { "words" },
        hits.join(" | "),
        times.median()
    );
    Ok(())
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(path)?)?);
    parse().with_context(|| format!("cannot read {}", path.display()))
}

fn by_server(tools: Vec<Tool>) -> Servers {
    let mut servers = Servers::new();
    for Tool { server, definition } in tools {
        let name = server.replace(|character: char| !character.is_ascii_alphanumeric(), "-");
        servers.entry(name).or_default().push(definition.into());
    }
    servers
}

async fn search_for(client: &mut Client, query: &str) -> Result<(Value, Duration)> {
    let params = json!({"name": "gate_search_tools", "arguments": {"query": query}});
    let (result, latency) = client.request("tools/call", params).await?;
    Ok((serde_json::from_str(text_of(&result)?)?, latency))
}

fn text_of(result: &Value) -> Result<&str> {
    result["content"][0]["text"].as_str().context("the result has no text")
}

/// Each tool's name in the data, by its name at the gateway, which may have had to alter it.
async fn own_names(client: &mut Client) -> Result<HashMap<Value, String>> {
    let (listed, _) = search_for(client, "").await?;
    let mut names = HashMap::new();
    for name in listed["tools"].as_array().context("no tools")? {
        let (result, _) = client.request("tools/call", json!({"name": name})).await?;
        names.insert(name.clone(), text_of(&result)?.to_owned());
    }
    Ok(names)
}

/// Serves each upstream at a path of its own, and returns their settings.
async fn serve(servers: Servers) -> Result<(Vec<Value>, AbortOnDropHandle<()>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let upstreams =
        servers.keys().map(|name| json!({"name": name, "url": format!("http://{address}/{name}")}));
    let upstreams = upstreams.collect();
    let servers = Arc::new(servers);
    let service = service_fn(move |request| respond(request, Arc::clone(&servers)));
    let serving = tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    Ok((upstreams, AbortOnDropHandle::new(serving)))
}

/// Lists an upstream's tools, each of which answers a call with its own name.
async fn respond(request: Request<Incoming>, servers: Arc<Servers>) -> Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let empty = |status| Ok(Response::builder().status(status).body(Body::empty())?);
    if head.method != Method::POST {
        return empty(StatusCode::METHOD_NOT_ALLOWED);
    }
    let request: Value = serde_json::from_slice(&body.collect().await?.to_bytes())?;
    let Some(id) = request.get("id") else { return empty(StatusCode::ACCEPTED) };
    let mut response = match request["method"].as_str() {
        Some("initialize") => json!({"result": {
            "protocolVersion": Era::Legacy.revision(),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "data", "version": "1"},
        }}),
        Some("tools/list") => json!({"result": {"tools": servers.get(&head.uri.path()[1..])}}),
        Some("tools/call") => {
            json!({"result": {"content": [{"type": "text", "text": request["params"]["name"]}]}})
        }
        _ => json!({"error": {"code": -32601, "message": "No"}}),
    };
    response["jsonrpc"] = "2.0".into();
    response["id"] = id.clone();
    Ok(Response::builder()
        .header(header::CONTENT_TYPE, "application/json")
        .body(response.to_string().into())?)
}
