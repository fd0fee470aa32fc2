//! Finds the tools that some clients are reported to drop silently.

use portico_config::Config;
use portico_upstream::ToolStatus;

use super::Finding;

const CLAUDE_AI_TOOLS: usize = 256;
const VS_CODE_TOOLS: usize = 128;
/// Model APIs take 64 characters, and a client puts something like `mcp__portico__` in front.
const MAX_NAME_CHARS: usize = 64 - "mcp__portico__".len();
const MAX_SCHEMA_BYTES: usize = 16 << 10;
const FEWER: &str = "set `catalog_mode: lazy`, or hide some with `tools.allow` or `tools.deny`";

pub fn check(config: &Config, tools: &[ToolStatus]) -> Vec<Finding> {
    let listed = || tools.iter().filter(|tool| tool.is_listed);
    let schema_bytes =
        |tool: &ToolStatus| Some(tool.shown.as_ref().ok()?.object()?.get("inputSchema")?.text().len());
    let first_page = if config.page_size == 0 { usize::MAX } else { config.page_size };
    let mut findings = Vec::new();
    let mut warn = |check, message: &str, lost: &mut dyn Iterator<Item = &ToolStatus>| {
        let mut finding = Finding::new(check, message);
        finding.tools.extend(lost.map(|tool| tool.merged_name.clone()));
        findings.extend((!finding.tools.is_empty()).then_some(finding));
    };

    let message =
        format!("Claude.ai is reported to keep only {CLAUDE_AI_TOOLS} tools; {FEWER}. Past that limit:");
    warn("claude_ai_tool_limit", &message, &mut listed().skip(CLAUDE_AI_TOOLS));

    let message =
        "Claude.ai is reported to read only the first page of tools; set `page_size: 0`. On later pages:";
    warn("claude_ai_first_page", message, &mut listed().skip(first_page));

    let message = format!("VS Code is reported to use only {VS_CODE_TOOLS} tools; {FEWER}. Past that limit:");
    warn("vs_code_tool_limit", &message, &mut listed().skip(VS_CODE_TOOLS));

    let message = "a name may pass 64 characters once a client adds its own prefix; set `tools.rename` or a \
                   shorter `prefix` for:";
    let is_long = |tool: &&ToolStatus| tool.merged_name.chars().count() > MAX_NAME_CHARS;
    warn("long_name", message, &mut listed().filter(is_long));

    let message = "clients are reported to drop a tool whose input schema is over 16 KiB; set \
                   `catalog_mode: lazy`, without `expose`, to reach:";
    warn("large_schema", message, &mut listed().filter(|tool| schema_bytes(tool) > Some(MAX_SCHEMA_BYTES)));
    findings
}
