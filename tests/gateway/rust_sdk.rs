//! The official Rust SDK on either side, as a check on our own client and fixture.

use std::sync::Arc;

use rmcp::{
    ClientLifecycleMode, ClientServiceExt, ErrorData, RoleClient, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ClientConfig, ListToolsResult,
        PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
    },
    service::{RequestContext, RunningService},
    transport::{
        StreamableHttpClientTransport, StreamableHttpServerConfig, StreamableHttpService,
        streamable_http_client::StreamableHttpClientTransportConfig,
        streamable_http_server::session::local::LocalSessionManager,
    },
};
use serde_json::{from_value, json};

use crate::{
    fixture::{Script, ServerTransport, Step, host, tool},
    harness::{Era, Gateway, Launch, Profile, http_client},
};

async fn use_the_tool(client: RunningService<RoleClient, ClientConfig>) {
    assert_eq!(client.list_all_tools().await.unwrap()[0].name, "up__run");
    assert_eq!(client.list_all_prompts().await.unwrap()[0].name, "up__greet");
    let call = from_value(Step::call("up__run", &[Step::Progress(1), Step::form()])).unwrap();
    let call_info = client.call_tool(call).await.unwrap().structured_content.unwrap();
    assert_eq!(call_info["answers"], json!([{"action": "decline"}]));
    client.cancel().await.unwrap();
}

#[tokio::test]
async fn its_client_works_in_both_eras_over_http_and_stdio() {
    let mut config = ClientConfig::default();
    config.capabilities = from_value(json!({"elicitation": {"form": {}}})).unwrap();
    let discover = ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    for lifecycle in [ClientLifecycleMode::Initialize, discover] {
        for era in [Era::Legacy, Era::Modern] {
            let up = Script::new("up", ServerTransport::Stdio, &[era]).start().await;
            let launch = Launch::new(json!({"upstreams": [up.upstream()]}));

            let gateway = launch.start().await;
            let address = StreamableHttpClientTransportConfig::with_uri(gateway.url("/mcp"));
            let transport = StreamableHttpClientTransport::with_client(http_client(), address);
            use_the_tool(config.clone().serve_with_lifecycle(transport, lifecycle.clone()).await.unwrap())
                .await;

            let mut gateway = launch.stdio();
            use_the_tool(
                config.clone().serve_with_lifecycle(gateway.pipes(), lifecycle.clone()).await.unwrap(),
            )
            .await;
            assert!(gateway.exited().await.success());
        }
    }
}

struct Echo;

impl ServerHandler for Echo {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![from_value(tool("echo")).unwrap()]))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        Ok(CallToolResult::structured(json!(request.arguments)).into())
    }
}

#[tokio::test]
async fn its_server_works_in_both_eras_for_clients_of_both() {
    let sessions = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(|| Ok(Echo), sessions, StreamableHttpServerConfig::default());
    let (origin, _serving) = host(axum::Router::new().fallback_service(service)).await;
    let url = origin + "/mcp";

    let protocols = ["auto", "legacy", "modern"];
    let upstreams = protocols.map(|protocol| json!({"name": protocol, "url": url, "protocol": protocol}));
    let gateway = Gateway::start(json!({"upstreams": upstreams})).await;
    for profile in Profile::BOTH {
        let client = gateway.client(profile).await;
        for protocol in protocols {
            let call = json!({"name": format!("{protocol}__echo"), "arguments": {"text": "hello"}});
            assert_eq!(
                client.result("tools/call", call).await["structuredContent"],
                json!({"text": "hello"})
            );
        }
    }
}
