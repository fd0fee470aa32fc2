//! Starting an upstream that is not saved, under a supervisor of its own, to see whether it comes up.

use std::sync::Arc;

use askama::Template;
use axum::{extract::Path, response::Response};
use http::StatusCode;
use portico_config::{
    Restart,
    edit::{Draft, Edit},
};
use tokio::sync::Semaphore;

use super::{Row, form};
use crate::admin::{
    Admin, AdminError, AdminState, Login, ReloadCommand, Result, fields::Fields, html, words,
};

static TRIALS: Semaphore = Semaphore::const_new(4);
/// The upstream is started once. `enabled` stays on, or the journal would say that it had been given up on.
const ONE_START: Restart = Restart { enabled: true, ..Restart::NEVER };
const NAMED_TOOLS: usize = 40;

#[derive(Template)]
#[template(path = "admin/trial.html")]
struct TrialResult {
    row: Row,
    took: String,
    tools: Vec<String>,
    stderr: String,
    notes: Vec<String>,
}

pub async fn of_new(admin: AdminState, login: Login, fields: Fields) -> Result<Response> {
    let edit = Edit::Add(form::read(&fields, &form::new())?);
    run(&admin, &login, admin.editor.draft(None, edit).await?).await
}

pub async fn of_changed(
    admin: AdminState,
    login: Login,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Response> {
    // Nothing is saved, so what was typed may overrule anybody's edit.
    let form::Submitted { mut edit, version, .. } = form::Submitted::read(&admin, name, &fields).await?;
    if let Edit::Add(form) | Edit::Change { form, .. } = &mut edit {
        form.enabled = true;
    }
    run(&admin, &login, admin.editor.draft(Some(version), edit).await?).await
}

async fn run(admin: &Admin, login: &Login, Draft { loaded, names, notes, .. }: Draft) -> Result<Response> {
    let busy = |_| AdminError::new(StatusCode::TOO_MANY_REQUESTS, "Other tests are still running.");
    let permit = TRIALS.try_acquire().map_err(busy)?;
    let mut config = loaded.config;
    // The upstream's standard error goes to the gateway's log, so its secrets must be known first.
    admin.editor.send(ReloadCommand::AddSecrets(config.secrets.clone())).await?;
    config.upstreams.retain(|upstream| names.contains(&upstream.name));
    for upstream in &mut config.upstreams {
        login.record(&upstream.name, "tested settings that are not saved");
        Arc::make_mut(upstream).restart = ONE_START;
    }
    let redactor = Arc::clone(&admin.gateway.redactor);
    let (supervisor, _, parts) = (admin.supervise)(&Arc::new(config), admin.gateway.store.clone(), redactor);
    supervisor.start(None);
    // However this ends, the browser's leaving included, no child is left.
    let (_running, ended) = tokio::sync::oneshot::channel::<()>();
    let stopping = Arc::clone(&supervisor);
    tokio::spawn(async move {
        drop(ended.await);
        stopping.stop().await;
        drop(permit);
    });
    let status = login.unless_ended(supervisor.first_starts()).await?.pop();
    let status = status
        .ok_or_else(|| AdminError::invalid(format_args!("It would not be started. {}", notes.join(" "))))?;
    let tools = parts.catalogs.upstream_tools(None).into_iter().filter(|tool| tool.shown.is_ok());
    let stderr = supervisor.stderr(&status.upstream.name).into_iter();
    Ok(html(&TrialResult {
        stderr: stderr.map(|(_, line)| admin.redacted(&line) + "\n").collect(),
        took: words::latency(status.first_start.unwrap_or_default()),
        row: Row::of(admin, status),
        tools: tools.take(NAMED_TOOLS).map(|tool| admin.redacted(&tool.name)).collect(),
        notes,
    }))
}
