//! A REST API, whose operations the built-in server offers as tools.

use std::sync::Arc;

use http::{HeaderMap, Method, StatusCode, header};
use portico_openapi::{Api, ApiRequest, tool_result};
use portico_protocol::{Answer, Caller, Json, Object, RpcError, printable, translate};
use url::Url;

use super::{Endpoint, Payload, TransportError};

/// An API at one of its URLs, as one identity.
pub struct RestApi {
    pub api: Arc<Api>,
    pub endpoint: Arc<Endpoint>,
    /// The address below which every request goes.
    pub base: Url,
    /// Whether the caller's own key is sent, which only that caller can replace.
    pub sends_own_key: bool,
}

impl RestApi {
    pub fn tools(&self) -> Json {
        Json::array(self.api.operations().iter().map(|operation| operation.tool().clone()))
    }

    /// Answers a `tools/call`. `headers` are the call's own, such as its trace context.
    pub async fn call(
        &self,
        params: &Object,
        mut headers: HeaderMap,
        caller: Option<&Caller>,
    ) -> Result<Answer, TransportError> {
        let name = params.string("name").unwrap_or_default();
        let Some(operation) = self.api.operation(&name) else {
            return Ok(Err(RpcError::invalid_params(format_args!(
                "Unknown tool: {}",
                printable(&name, 200)
            ))));
        };
        let ApiRequest { method, url, headers: own, body } = match operation
            .request(&self.base, params.get("arguments").unwrap_or(&Json::NULL))
        {
            Ok(request) => request,
            // A model reads a result, and can then mend its arguments.
            Err(error) => return Ok(Ok(translate::text_result(&error.to_string()).with("isError", true))),
        };
        headers.extend(own);
        self.endpoint.leave_to_config(&mut headers);
        // Some servers answer 411 without this, and hyper leaves it out.
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        let body = Payload { bytes: body, is_repeatable: [Method::GET, Method::HEAD].contains(&method) };
        let (head, body) = self.endpoint.send_alone(&url, caller, method, || headers.clone(), body).await?;
        // One operation may fail in this way at a server that is in good order, and that is a result like any other.
        let is_out_of_service = self.endpoint.position.is_some()
            && matches!(head.status.as_u16(), 502 | 503)
            && Box::pin(self.endpoint.check_health()).await.is_err();
        if is_out_of_service || self.sends_own_key && head.status == StatusCode::UNAUTHORIZED {
            return Err(self.endpoint.status_error(&head, &[]));
        }
        let body = self.endpoint.read(body, caller).await?;
        Ok(Ok(tool_result(head.status, &head.headers, body.into())))
    }
}
