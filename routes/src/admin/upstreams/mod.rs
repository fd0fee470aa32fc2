//! The upstreams: the list, each one's page, and what can be done there.

mod form;
mod row;
mod sign_in;
mod trial;

use std::sync::Arc;

use askama::Template;
use axum::{
    Form, Router,
    extract::Path,
    response::Response,
    routing::{get, post},
};
use portico_config::{Launch, edit::Edit};
use serde::Deserialize;

pub use self::{
    row::Row,
    sign_in::{returned, revocation_caveat},
};
use super::{Admin, AdminError, AdminState, Done, Login, Page, Result, editor::File, html, words};

pub fn routes() -> Router<Arc<Admin>> {
    // Any single segment may be an upstream's name.
    Router::new()
        .route("/upstreams", get(list))
        .route("/upstreams/-/new", get(form::blank).post(form::add))
        .route("/upstreams/-/paste", get(form::snippet).post(form::paste))
        .route("/upstreams/-/try", post(trial::of_new))
        .route("/upstreams/-/signed-in", get(sign_in::finish))
        .route("/upstreams/{name}", get(show))
        .route("/upstreams/{name}/edit", get(form::filled).post(form::change))
        .route("/upstreams/{name}/test", post(trial::of_changed))
        .route("/upstreams/{name}/enable", post(enable))
        .route("/upstreams/{name}/restart", post(restart))
        .route("/upstreams/{name}/delete", post(delete))
        .route("/upstreams/{name}/sign-in", post(sign_in::begin))
        .route("/upstreams/{name}/sign-out", post(sign_in::end))
}

#[derive(Template)]
#[template(path = "admin/upstreams.html")]
struct UpstreamsPage {
    page: Page,
    file: File,
    rows: Vec<Row>,
}

#[derive(Template)]
#[template(path = "admin/upstream.html")]
struct UpstreamPage {
    page: Page,
    file: File,
    row: Row,
    /// The times and texts of the latest lines, or `None` if the upstream is not a child process.
    stderr: Option<Vec<(String, String)>>,
    can_sign_in: bool,
}

#[derive(Deserialize)]
struct Change {
    version: String,
    #[serde(default)]
    on: bool,
}

/// The path of an upstream's page, below `/admin`.
fn path(name: &str) -> String {
    format!("/upstreams/{}", words::escaped(name))
}

fn unknown(name: &str) -> AdminError {
    AdminError::not_found(format_args!("There is no upstream named {name}."))
}

async fn list(admin: AdminState, page: Page) -> Result<Response> {
    let file = admin.editor.file().await?;
    Ok(html(&UpstreamsPage { page, rows: Row::all(&admin, &file), file }))
}

async fn show(admin: AdminState, page: Page, Path(name): Path<String>) -> Result<Response> {
    let file = admin.editor.file().await?;
    let row =
        Row::all(&admin, &file).into_iter().find(|row| row.name == name).ok_or_else(|| unknown(&name))?;
    let is_child =
        row.status.as_ref().is_some_and(|status| matches!(status.upstream.launch, Launch::Command(_)));
    let lines = admin.supervisor.stderr(&name).into_iter();
    let stderr = lines.map(|(time, line)| (words::timestamp(&time), admin.redacted(&line)));
    let can_sign_in = admin.account(&name).is_ok_and(|account| account.is_interactive());
    Ok(html(&UpstreamPage { page, file, row, stderr: is_child.then(|| stderr.collect()), can_sign_in }))
}

async fn enable(
    admin: AdminState,
    login: Login,
    Path(name): Path<String>,
    Form(Change { version, on }): Form<Change>,
) -> Result<Done> {
    let edit = Edit::Enable { name: name.clone(), enabled: on };
    let state = if on { "on" } else { "off" };
    let saved =
        admin.editor.save(login, Some(version), edit, format!("switched the upstream {state}")).await?;
    Ok(saved.done(format_args!("{name} is {state}.")))
}

async fn restart(admin: AdminState, login: Login, Path(name): Path<String>) -> Result<Done> {
    if !admin.supervisor.restart(&name) {
        return Err(AdminError::not_found(format_args!("{name} is not running.")));
    }
    login.record(&name, "restarted the upstream");
    let differs = admin.has_unapplied_changes(&name).await;
    let caveat =
        if differs { " It keeps its earlier settings, since the file has not been reloaded." } else { "" };
    Ok(Done::new(format_args!("{name} is restarting.{caveat}")))
}

async fn delete(
    admin: AdminState,
    login: Login,
    Path(name): Path<String>,
    Form(Change { version, .. }): Form<Change>,
) -> Result<Done> {
    let edit = Edit::Delete { name: name.clone() };
    let saved = admin.editor.save(login, Some(version), edit, "deleted the upstream".into()).await?;
    Ok(saved.done(format_args!("{name} is deleted.")).redirect_to("/upstreams"))
}
