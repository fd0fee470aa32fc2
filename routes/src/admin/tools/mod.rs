//! The tools: finding them, switching and renaming them, and trying them.

mod arguments;
mod call;
mod list;
mod present;

use std::sync::Arc;

use askama::Template;
use axum::{
    Form, Router,
    extract::{Path, Query},
    response::Response,
    routing::{get, post},
};
use portico_config::edit::Edit;
use portico_protocol::{Json, Object};
use portico_upstream::{Absence, ToolStatus, estimated_tokens};
use serde::Deserialize;

use self::arguments::{Argument, Input};
use super::{Admin, AdminError, AdminState, Done, Login, Page, Result, editor::File, html, words};

/// Each annotation that is worth a badge, with the badge's class and words.
const HINTS: [(&str, &str, &str); 3] = [
    ("readOnlyHint", "", "Read-only"),
    ("idempotentHint", "", "Idempotent"),
    ("destructiveHint", "warn", "Destructive"),
];

pub fn routes() -> Router<Arc<Admin>> {
    // A tool's name may be any text, even `..`, so it is never part of a path.
    Router::new()
        .route("/tools", get(list::show))
        .route("/tools/{upstream}", get(show))
        .route("/tools/{upstream}/switch", post(switch))
        .route("/tools/{upstream}/present", post(present::save))
        .route("/tools/{upstream}/call", post(call::run))
}

/// A tool as a page shows it.
struct Tool {
    own: ToolStatus,
    /// What clients are told, or would be.
    description: String,
    tokens: usize,
}

impl Tool {
    fn new(admin: &Admin, own: ToolStatus) -> Self {
        let original = own.original.string("description").unwrap_or_default();
        let description = own.configured_description.as_deref().unwrap_or(&original);
        Self { description: admin.redacted(description), tokens: estimated_tokens(own.bytes()), own }
    }

    fn is_on(&self) -> bool {
        self.own.shown != Err(Absence::SwitchedOff)
    }

    /// Why clients do not get the tool although it is on, as a label and a sentence.
    fn why_not_shown(&self) -> Option<(&'static str, &'static str)> {
        match self.own.shown {
            Err(Absence::Withheld) => Some((
                "Withheld",
                "Its definition has not been accepted, or would break clients. Activity has the reason.",
            )),
            Err(Absence::Shadowed) => {
                Some(("Name taken", "An earlier tool has the same name. Rename one of them."))
            }
            _ => None,
        }
    }

    fn path(&self) -> String {
        format!("/tools/{}?tool={}", self.own.upstream, words::escaped(&self.own.name))
    }
}

#[derive(Template)]
#[template(path = "admin/tool.html")]
struct ToolPage {
    page: Page,
    file: File,
    tool: Tool,
    original_description: String,
    hints: Vec<(&'static str, &'static str)>,
    arguments: Vec<Argument>,
    definition: String,
}

#[derive(Deserialize)]
struct Named {
    tool: String,
}

#[derive(Deserialize)]
struct Switch {
    version: String,
    tool: String,
    on: bool,
}

/// This is blocking work, since an upstream may have thousands of tools.
async fn tools_of(admin: &Arc<Admin>, upstream: &str) -> Result<Vec<ToolStatus>> {
    let upstream = upstream.to_owned();
    admin.blocking(move |admin| admin.gateway.catalogs.upstream_tools(Some(&upstream))).await
}

async fn find(admin: &Arc<Admin>, upstream: &str, tool: &str) -> Result<ToolStatus> {
    let found = tools_of(admin, upstream).await?.into_iter().find(|own| own.name == tool);
    found.ok_or_else(|| {
        AdminError::not_found(format_args!("{upstream} does not list a tool named {tool} at the moment."))
    })
}

/// Masks the secrets anywhere in an object.
fn redacted(admin: &Admin, mut definition: Object) -> Object {
    admin.gateway.redactor.everything(&mut definition);
    definition
}

async fn show(
    admin: AdminState,
    page: Page,
    Path(upstream): Path<String>,
    Query(Named { tool }): Query<Named>,
) -> Result<Response> {
    let own = find(&admin, &upstream, &tool).await?;
    let file = admin.editor.file().await?;
    let original = redacted(&admin, own.original.clone());
    let shown = own.shown.as_ref().ok().and_then(Json::object).map(|shown| redacted(&admin, shown));
    let annotations = original.object("annotations").unwrap_or_default();
    let hints = HINTS.into_iter().filter(|(key, ..)| annotations.flag(key));
    Ok(html(&ToolPage {
        page,
        file,
        original_description: original.string("description").unwrap_or_default().into_owned(),
        hints: hints.map(|(_, tone, label)| (tone, label)).collect(),
        arguments: Argument::all_of(&original),
        definition: portico_protocol::indented(shown.unwrap_or(original).to_json().text()),
        tool: Tool::new(&admin, own),
    }))
}

async fn switch(
    admin: AdminState,
    login: Login,
    Path(upstream): Path<String>,
    Form(Switch { version, tool, on }): Form<Switch>,
) -> Result<Done> {
    let own = find(&admin, &upstream, &tool).await?;
    let state = if on { "on" } else { "off" };
    let switched = own.clone();
    let holder =
        admin.blocking(move |admin| present::listed_holder(admin, &switched, &switched.merged_name)).await?;
    if let Some(holder) = holder.filter(|_| on) {
        let text =
            format!("A tool of {holder} has the name {} too. Rename one of them first.", own.merged_name);
        return Err(AdminError::invalid(text));
    }
    let offered = tools_of(&admin, &upstream).await?.into_iter().map(|own| own.name).collect();
    let action = format!("switched the tool {tool} {state}");
    let edit = Edit::SwitchTool { upstream, tool, on, offered };
    let saved = admin.editor.save(login, Some(version), edit, action).await?;
    Ok(saved.done(format_args!("{} is {state}.", own.merged_name)))
}
