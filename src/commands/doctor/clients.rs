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
    let findings = [
        lost(
            "claude_ai_tool_limit",
            format!("Claude.ai is reported to keep only {CLAUDE_AI_TOOLS} tools; {FEWER}. Past that limit:"),
            listed().skip(CLAUDE_AI_TOOLS),
        ),
        lost(
            "claude_ai_first_page",
            "Claude.ai is reported to read only the first page of tools; set `page_size: 0`. On later pages:".into(),
            listed().skip(first_page),
        ),
        lost(
            "vs_code_tool_limit",
            format!("VS Code is reported to use only {VS_CODE_TOOLS} tools; {FEWER}. Past that limit:"),
            listed().skip(VS_CODE_TOOLS),
        ),
        lost(
            "long_name",
            "a name may pass 64 characters once a client adds its own prefix; set `tools.rename` or a shorter \
             `prefix` for:"
                .into(),
            listed().filter(|tool| tool.merged_name.chars().count() > MAX_NAME_CHARS),
        ),
        lost(
            "large_schema",
            "clients are reported to drop a tool whose input schema is over 16 KiB; set `catalog_mode: lazy`, \
             without `expose`, to reach:"
                .into(),
            listed().filter(|tool| schema_bytes(tool) > Some(MAX_SCHEMA_BYTES)),
        ),
    ];
    findings.into_iter().flatten().collect()
}

fn lost<'a>(
    check: &'static str,
    message: String,
    tools: impl Iterator<Item = &'a ToolStatus>,
) -> Option<Finding> {
    let mut finding = Finding::new(check, message);
    finding.tools.extend(tools.map(|tool| tool.merged_name.clone()));
    (!finding.tools.is_empty()).then_some(finding)
}
