//! Every tool of every upstream, a page at a time.

use std::cmp::Reverse;

use askama::Template;
use axum::{extract::Query, response::Response};
use portico_config::CatalogMode;
use portico_protocol::Caller;
use portico_upstream::{ToolStatus, UpstreamState, estimated_tokens};
use serde::Deserialize;

use super::Tool;
use crate::admin::{Admin, AdminState, Page, Result, editor::File, html, words};

const PAGE_SIZE: usize = 100;
/// A description is cut at this length, which is more than a row has room for.
const SUMMARY_BYTES: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    upstream: String,
    /// `on`, `off`, or neither.
    show: String,
    /// `cost` puts the largest first. Anything else keeps the order of the lists.
    sort: String,
    from: usize,
}

#[derive(Template)]
#[template(path = "admin/tools.html")]
struct ToolsPage {
    page: Page,
    file: File,
    search: Search,
    upstreams: Vec<String>,
    is_starting: bool,
    all: usize,
    on: usize,
    /// Whether `tools/list` has every tool that is on, rather than tools for finding them.
    is_listed_whole: bool,
    /// How many tools `tools/list` has, and what they cost.
    listed: usize,
    tokens: usize,
    found: usize,
    rows: Vec<Tool>,
}

impl Search {
    fn admits(&self, terms: &str, tool: &Tool) -> bool {
        let has_terms = || {
            let text = [&*tool.own.merged_name, &tool.own.name, &tool.description].join(" ").to_lowercase();
            terms.split_whitespace().all(|term| text.contains(term))
        };
        (self.upstream.is_empty() || self.upstream == *tool.own.upstream)
            && self.show != if tool.is_on() { "off" } else { "on" }
            && (terms.is_empty() || has_terms())
    }

    fn starting_at(&self, from: usize) -> String {
        let fields =
            [("q", &self.q), ("upstream", &self.upstream), ("show", &self.show), ("sort", &self.sort)];
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(fields.into_iter().filter(|(_, value)| !value.is_empty()));
        query.append_pair("from", &from.to_string()).finish()
    }
}

impl ToolsPage {
    fn new(admin: &Admin, page: Page, file: File, mut search: Search) -> Self {
        let statuses = admin.supervisor.statuses();
        let tools = admin.gateway.catalogs.upstream_tools(None);
        let mut tools: Vec<_> = tools.into_iter().map(|own| Tool::new(admin, own)).collect();
        let all = tools.len();
        let on = tools.iter().filter(|tool| tool.own.shown.is_ok()).count();
        let mut listed = admin.gateway.catalogs.inventory(&Caller::anonymous());
        listed.retain(|tool| tool.is_listed);

        let terms = search.q.to_lowercase();
        tools.retain(|tool| search.admits(&terms, tool));
        if search.sort == "cost" {
            tools.sort_by_key(|tool| Reverse(tool.tokens));
        }
        let found = tools.len();
        search.from = search.from.min(found.saturating_sub(1)) / PAGE_SIZE * PAGE_SIZE;
        let mut rows: Vec<_> = tools.into_iter().skip(search.from).take(PAGE_SIZE).collect();
        for Tool { description, .. } in rows.iter_mut().filter(|tool| tool.description.len() > SUMMARY_BYTES)
        {
            description.replace_range(description.floor_char_boundary(SUMMARY_BYTES).., "…");
        }
        Self {
            upstreams: statuses.iter().map(|status| status.upstream.name.clone()).collect(),
            is_starting: statuses.iter().any(|status| status.state == UpstreamState::Starting),
            page,
            file,
            search,
            all,
            on,
            is_listed_whole: admin.config().catalog_mode == CatalogMode::Normal,
            listed: listed.len(),
            tokens: estimated_tokens(listed.iter().map(ToolStatus::bytes).sum()),
            found,
            rows,
        }
    }

    fn previous(&self) -> Option<String> {
        self.search.from.checked_sub(PAGE_SIZE).map(|from| self.search.starting_at(from))
    }

    fn next(&self) -> Option<String> {
        let from = self.search.from + PAGE_SIZE;
        (from < self.found).then(|| self.search.starting_at(from))
    }
}

pub async fn show(admin: AdminState, page: Page, Query(search): Query<Search>) -> Result<Response> {
    let file = admin.editor.file().await?;
    admin.blocking(|admin| html(&ToolsPage::new(admin, page, file, search))).await
}
