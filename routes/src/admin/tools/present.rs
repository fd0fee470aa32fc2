//! Renaming and describing a tool, without taking another tool's name.

use axum::{Form, extract::Path};
use portico_config::edit::Edit;
use portico_protocol::{Caller, redact::MASK};
use portico_upstream::ToolStatus;
use serde::Deserialize;

use super::find;
use crate::admin::{Admin, AdminError, AdminState, Done, Login, Result};

#[derive(Deserialize)]
pub struct Presentation {
    version: String,
    tool: String,
    name: String,
    description: String,
}

/// The name that a tool has unless it is renamed.
pub fn usual_name(own: &ToolStatus) -> String {
    own.renamed_from.as_ref().unwrap_or(&own.merged_name).clone()
}

/// The upstream of another tool that clients get under `name`.
pub fn listed_holder(admin: &Admin, own: &ToolStatus, name: &str) -> Option<String> {
    let mut listed = admin.gateway.catalogs.inventory(&Caller::anonymous()).into_iter();
    let holder = listed.find(|tool| tool.merged_name == name)?;
    let is_other = (&holder.upstream, &holder.name) != (&own.upstream, &own.name);
    is_other.then(|| if holder.is_gateways() { "the gateway".into() } else { holder.upstream.to_string() })
}

/// The upstream of another tool that has `name` or would have it. That includes tools that are off or whose upstream
/// is down, which would lose the name later.
fn holder(admin: &Admin, own: &ToolStatus, name: &str) -> Option<String> {
    let is_other = |upstream: &str, tool: &str| (upstream, tool) != (&*own.upstream, &*own.name);
    let unlisted = || {
        let mut tools = admin.gateway.catalogs.upstream_tools(None).into_iter();
        let found = tools.find(|tool| tool.merged_name == name && is_other(&tool.upstream, &tool.name));
        found.map(|tool| tool.upstream.to_string())
    };
    let renamed = || {
        let config = admin.config();
        let found = config.upstreams.iter().find(|upstream| {
            upstream.tools.rename.iter().any(|(tool, given)| given == name && is_other(&upstream.name, tool))
        });
        found.map(|upstream| upstream.name.clone())
    };
    listed_holder(admin, own, name).or_else(unlisted).or_else(renamed)
}

fn check_name(admin: &Admin, own: &ToolStatus, typed: &str) -> Result<()> {
    let name = if typed.is_empty() { usual_name(own) } else { typed.to_owned() };
    let Some(holder) = holder(admin, own, &name).filter(|_| name != own.merged_name) else { return Ok(()) };
    Err(AdminError::invalid(if typed.is_empty() {
        format!(
            "It would be {name} again, and a tool of {holder} already has that name. Rename that one first."
        )
    } else {
        format!("A tool of {holder} already has that name.")
    }))
}

pub async fn save(
    admin: AdminState,
    login: Login,
    Path(upstream): Path<String>,
    Form(Presentation { version, tool, name, description }): Form<Presentation>,
) -> Result<Done> {
    let own = find(&admin, &upstream, &tool).await?;
    let file = admin.editor.file().await?;
    let name = name.trim().to_owned();
    let description = description.replace("\r\n", "\n").trim().to_owned();

    // The page shows what is running. A field that was left alone keeps what the file has, which may be newer.
    let written = file.loaded(&upstream).map(|upstream| &upstream.tools);
    let shown_name = if own.renamed_from.is_some() { &*own.merged_name } else { "" };
    let name = match written.filter(|_| name == shown_name) {
        Some(written) => written.rename.get(&tool).cloned().unwrap_or_default(),
        None => name,
    };
    let running_description = own.configured_description.as_deref().unwrap_or_default();
    let shown_description = admin.redacted(running_description);
    let description = if description == shown_description.trim() {
        let kept = written.map_or(own.configured_description.as_ref(), |rules| rules.describe.get(&tool));
        kept.cloned().unwrap_or_default()
    } else if shown_description != running_description && description.contains(MASK) {
        return Err(AdminError::invalid(
            "The *** in this description stands for a secret. Take it out, or edit the file.",
        ));
    } else {
        description
    };

    let wanted = name.clone();
    admin.blocking(move |admin| check_name(admin, &own, &wanted)).await??;
    let action = match &*name {
        "" => format!("set how the tool {tool} is described, under its usual name"),
        name => format!("set how the tool {tool} is described, under the name {name}"),
    };
    let edit = Edit::PresentTool { upstream, tool, name, description };
    Ok(admin.editor.save(login, Some(version), edit, action).await?.done("Saved."))
}
