//! Trying a tool, through the same stack as every other call.

use std::{sync::Arc, time::Instant};

use askama::Template;
use axum::{extract::Path, response::Response};
use portico_protocol::{Caller, Credential, Json, Object, Outcome, Via, indented};

use super::{arguments, find, redacted};
use crate::{
    admin::{Admin, AdminState, Login, Result, fields::Fields, html, words},
    context::RequestContext,
    mcp::call_tool,
};

/// A browser that lays out much more than this stops responding.
const MAX_TEXT_BYTES: usize = 200_000;
const MAX_BLOCKS: usize = 100;

#[derive(Template)]
#[template(path = "admin/result.html")]
struct ResultCard {
    is_error: bool,
    took: String,
    /// Each block comes after its caption, which may be empty.
    blocks: Vec<(String, Block)>,
    /// How many more blocks the result has.
    left_out: usize,
    raw: Option<String>,
}

enum Block {
    Text(String),
    /// A `data:` URL. In an `img`, even SVG runs no script.
    Image(String),
    Audio(String),
}

fn truncated(mut text: String) -> String {
    if text.len() > MAX_TEXT_BYTES {
        let end = text.floor_char_boundary(MAX_TEXT_BYTES);
        let note = format!("\n[{} more bytes are not shown]", words::grouped(text.len() - end));
        text.replace_range(end.., &note);
    }
    text
}

impl Block {
    fn text(admin: &Admin, text: &str) -> Self {
        let text = admin.redacted(text);
        let is_json = text.trim_start().starts_with(['{', '[']) && Json::parse(text.trim()).is_some();
        Self::Text(truncated(if is_json { indented(&text) } else { text }))
    }

    fn media(media_type: &str, data: &str) -> Option<Self> {
        let (kind, subtype) = media_type.split_once('/')?;
        let is_plain = |text: &str, more: &[u8]| {
            text.bytes().all(|byte| byte.is_ascii_alphanumeric() || more.contains(&byte))
        };
        let url = (is_plain(subtype, b"+-.") && is_plain(data, b"+/=\r\n"))
            .then(|| format!("data:{media_type};base64,{data}"))?;
        match kind {
            "image" => Some(Self::Image(url)),
            "audio" => Some(Self::Audio(url)),
            _ => None,
        }
    }

    fn of(admin: &Admin, json: &Json) -> (String, Self) {
        let block = json.object().unwrap_or_default();
        let block = block.object("resource").unwrap_or(block);
        let media =
            || Self::media(&block.string("mimeType")?, &block.string("data").or(block.string("blob"))?);
        let shown = block.string("text").map(|text| Self::text(admin, &text)).or_else(media);
        let caption = admin.redacted(&block.string("uri").unwrap_or_default());
        (caption, shown.unwrap_or_else(|| Self::Text(indented_json(admin, block))))
    }
}

fn indented_json(admin: &Admin, object: Object) -> String {
    truncated(indented(redacted(admin, object).to_json().text()))
}

pub async fn run(
    admin: AdminState,
    login: Login,
    Path(upstream): Path<String>,
    fields: Fields,
) -> Result<Response> {
    let tool = find(&admin, &upstream, fields.get("tool")).await?;
    let arguments = arguments::read(&redacted(&admin, tool.original), &fields)?;
    let credential = Arc::new(Credential::without_expiry(Caller::new(&format!("admin:{}", login.user))));
    let context = RequestContext {
        scope: Some(upstream.into()),
        ..RequestContext::new(Arc::clone(&admin.gateway), credential, Via::Admin, None)
    };
    let began = Instant::now();
    let outcome = login.unless_ended(call_tool(context, &tool.name, arguments)).await?;
    let took = words::latency(began.elapsed());

    admin.blocking(move |admin| html(&ResultCard::new(admin, outcome, took))).await
}

impl ResultCard {
    fn new(admin: &Admin, outcome: Outcome, took: String) -> Self {
        let result = match outcome {
            Ok(result) => result,
            Err(error) => {
                let blocks = vec![(String::new(), Block::text(admin, &error.to_string()))];
                return Self { is_error: true, took, blocks, left_out: 0, raw: None };
            }
        };
        let content = result.get("content").and_then(Json::items).unwrap_or_default();
        let mut blocks: Vec<_> =
            content.iter().take(MAX_BLOCKS).map(|block| Block::of(admin, block)).collect();
        if let Some(data) = result.object("structuredContent") {
            blocks.push(("Structured content".into(), Block::Text(indented_json(admin, data))));
        }
        let is_error = result.flag("isError");
        let left_out = content.len().saturating_sub(MAX_BLOCKS);
        Self { is_error, took, blocks, left_out, raw: Some(indented_json(admin, result)) }
    }
}
