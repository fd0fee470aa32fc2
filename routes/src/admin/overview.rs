//! The first page: how the calls and the upstreams are doing.

use askama::Template;
use axum::response::Response;

use super::{AdminState, Page, Result, charts::Chart, html, upstreams::Row, words, words::counted};

#[derive(Template)]
#[template(path = "admin/overview.html")]
struct OverviewPage {
    page: Page,
    is_unapplied: bool,
    summary: String,
    charts: [Chart; 3],
    rows: Vec<Row>,
}

pub async fn show(admin: AdminState, page: Page) -> Result<Response> {
    let file = admin.editor.file().await?;
    let mut rows = Row::all(&admin, &file);
    rows.retain(|row| row.status.is_some());
    rows.sort_by_key(|row| !row.needs_attention());
    let up = rows.iter().filter(|row| row.is_up()).count();
    let tools: usize = rows.iter().map(Row::tools).sum();
    let charts = admin.history.charts();
    let summary = format!("{up} of {} up, with {}", counted(rows.len(), "upstream"), counted(tools, "tool"));
    Ok(html(&OverviewPage { page, is_unapplied: file.is_unapplied, summary, charts, rows }))
}
