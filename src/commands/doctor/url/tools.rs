//! Listing the tools with a token, as a client of each era does.

use http::StatusCode;
use portico_oauth::{Challenge, FetchError};
use portico_protocol::{Era, Revision, code, headers::SESSION_ID};
use serde_json::{Value, json};

use super::{Expected, Probe, Report, Step, Token, endpoint::answer, rpc};
use crate::render::counted;

const MAX_PAGES: usize = 1000;
const SEE_LOGS: &str = "See `portico logs` and `portico doctor` on the gateway's machine.";

pub async fn list(probe: &Probe, token: &Token, expected: &Expected, report: &mut Report) {
    for (era, check) in [(Era::Legacy, "tools_legacy"), (Era::Modern, "tools_modern")] {
        let mut lister = Lister { client: rpc::Client::new(probe, Some(token)), check, token, expected };
        let step = lister.list(era).await.unwrap_or_else(|failed| failed);
        lister.client.close().await;
        // After a refused token or a timeout, the other era would only fail in the same way.
        let is_final = step.check != check;
        report.add(step);
        if is_final {
            return;
        }
    }
}

struct Lister<'a> {
    client: rpc::Client<'a>,
    check: &'static str,
    token: &'a Token,
    expected: &'a Expected,
}

impl Lister<'_> {
    async fn list(&mut self, era: Era) -> Result<Step, Step> {
        let revision = self.open(era).await?;
        let mut count = 0;
        let mut params = json!({});
        for _ in 0..MAX_PAGES {
            let page = self.call("tools/list", params).await?;
            count += page["tools"].as_array().ok_or_else(|| self.failed("tools/list gives no list"))?.len();
            let detail = format!("{} at {}", counted(count, "tool"), revision.name());
            match page["nextCursor"].as_str() {
                Some(cursor) => params = json!({"cursor": cursor}),
                None if count > 0 => return Ok(Step::ok(self.check, detail)),
                None => {
                    let fix = "Check that the upstreams start, and what `clients` allows this caller.";
                    return Ok(Step::warn(self.check, detail, fix));
                }
            }
        }
        Err(self.failed("the pages of tools/list do not end"))
    }

    async fn open(&mut self, era: Era) -> Result<Revision, Step> {
        if era == Era::Modern {
            self.client.revision = Some(Revision::MODERN);
            return self.call("server/discover", json!({})).await.map(|_| Revision::MODERN);
        }
        let result = self.call("initialize", rpc::initialize_params()).await?;
        let revision = result["protocolVersion"].as_str().and_then(Revision::parse);
        let revision = revision.ok_or_else(|| self.failed("initialize names no known revision"))?;
        self.client.revision = Some(revision);
        self.client.notify("notifications/initialized").await.map_err(|error| self.unanswered(error))?;
        Ok(revision)
    }

    async fn call(&mut self, method: &str, params: Value) -> Result<Value, Step> {
        let response = self.client.request(method, params).await.map_err(|error| self.unanswered(error))?;
        let status = response.status();
        let answer = answer(&response);
        let challenge = Challenge::of(response.headers());
        if let Some(session) = response.headers().get(SESSION_ID) {
            self.client.session = Some(session.clone());
        }
        let mut message = rpc::read(response).await.map_err(|error| self.unanswered(error))?;
        if status.is_success() && message["result"].is_object() {
            return Ok(message["result"].take());
        }
        let suffix = rpc::error_suffix(&message);
        let detail =
            format!("{answer} to {method}{}", if suffix.is_empty() { ", with no result" } else { &suffix });
        Err(match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                self.token.explain_rejection(status, &challenge.unwrap_or_default(), &suffix, self.expected)
            }
            StatusCode::SERVICE_UNAVAILABLE if suffix.contains("token") => {
                let fix =
                    "The gateway cannot fetch the issuer's keys. `portico logs --events` there says why.";
                Step::fail("token", detail, fix)
            }
            _ if message["error"]["code"] == code::HEADER_MISMATCH => Step::fail(
                self.check,
                detail,
                "Have the proxy pass the MCP-Protocol-Version and Mcp-* headers on.",
            ),
            _ => self.failed(&detail),
        })
    }

    fn failed(&self, detail: &str) -> Step {
        Step::fail(self.check, detail, SEE_LOGS)
    }

    fn unanswered(&self, error: FetchError) -> Step {
        Step::unanswered(self.check, &error, SEE_LOGS)
    }
}
