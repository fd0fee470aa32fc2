//! The forms that add and change upstreams.

use std::{cmp::Reverse, sync::Arc};

use askama::Template;
use axum::{extract::Path, response::Response};
use http::StatusCode;
use portico_config::edit::{Edit, EditError, Form, FormKind, SignIn};

use super::{path, unknown};
use crate::admin::{
    Admin, AdminError, AdminState, Done, Login, Page, Result, editor::File, fields::Fields, html, words,
};

/// Each kind with its value in the form, and its label.
const KINDS: [(FormKind, &str, &str); 4] = [
    (FormKind::Stdio, "stdio", "Command"),
    (FormKind::Remote, "remote", "URL"),
    (FormKind::Http, "http", "HTTP only"),
    (FormKind::Sse, "sse", "SSE only"),
];

#[derive(Template)]
#[template(path = "admin/upstream-form.html")]
struct FormPage {
    page: Page,
    file: File,
    form: Form,
    /// The path of the upstream's page, unless the upstream is new.
    path: Option<String>,
}

impl FormPage {
    fn sign_in(&self) -> SignIn {
        self.form.oauth.clone().unwrap_or_default()
    }

    /// The upstream as this page shows it, secrets masked. It comes back with the form, to tell what was changed.
    fn shown(&self) -> String {
        portico_protocol::Json::of(&self.form).text().to_owned()
    }
}

#[derive(Template)]
#[template(path = "admin/upstream-paste.html")]
struct PastePage {
    page: Page,
    file: File,
}

/// The value of a one-line field. A browser strips line breaks from such a field, so if nothing else differs, the
/// value that the field was given is kept.
fn line(typed: &str, given: &str) -> String {
    if typed == given.replace(['\r', '\n'], "") { given } else { typed.trim() }.to_owned()
}

/// Reads one item from each line. A given item, which may have several lines, is kept whole if they are unchanged.
fn lines(typed: &str, given: &[String]) -> Result<Vec<String>> {
    if typed.lines().eq(given.join("\n").lines()) {
        return Ok(given.to_vec());
    }
    let typed = split(typed);
    let mut missing: Vec<_> = given.iter().map(|item| (item, split(item))).collect();
    missing.sort_by_key(|(_, lines)| Reverse(lines.len()));
    let mut items = Vec::new();
    let mut fresh = Vec::new();
    let mut rest = &typed[..];
    while let [line, after @ ..] = rest {
        if let Some(position) = missing.iter().position(|(_, lines)| rest.starts_with(lines)) {
            let (item, lines) = missing.remove(position);
            items.push(item.clone());
            rest = &rest[lines.len()..];
            continue;
        }
        if !line.trim().is_empty() {
            items.push(line.trim().to_owned());
            fresh.push(line.trim());
        }
        rest = after;
    }
    // It cannot be known where a changed script ends, and its lines would mean something else as separate items.
    let is_script = |item: &str| item.trim().contains('\n');
    let is_changed = |lines: &[&str]| lines.iter().any(|line| fresh.contains(&line.trim()));
    if missing.iter().any(|(item, lines)| is_script(item) && is_changed(lines)) {
        let text =
            "An argument or an install command of several lines would be split up. Change it in the file.";
        return Err(AdminError::invalid(text));
    }
    Ok(items)
}

/// Unlike `str::lines`, it keeps an empty last line.
fn split(text: &str) -> Vec<&str> {
    text.split('\n').map(|line| line.trim_end_matches('\r')).collect()
}

fn pairs(fields: &Fields, key: &str, given: &[(String, String)]) -> Result<Vec<(String, String)>> {
    let names = format!("{key}_name");
    let values = format!("{key}_value");
    let mut pairs: Vec<(String, String)> = Vec::new();
    for (name, value) in fields.all(&names).map(str::trim).zip(fields.all(&values)) {
        if name.is_empty() && !value.is_empty() {
            return Err(AdminError::invalid("A variable, a header or a key has a value but no name."));
        }
        if pairs.iter().any(|(earlier, _)| earlier == name) {
            return Err(AdminError::invalid(format_args!("{name} is there twice.")));
        }
        let given = given.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value);
        pairs.extend((!name.is_empty()).then(|| (name.to_owned(), line(value, given))));
    }
    Ok(pairs)
}

/// The upstream that the fields describe, given the one that the page showed.
pub fn read(fields: &Fields, given: &Form) -> Result<Form> {
    let kind = KINDS.into_iter().find(|(_, value, _)| *value == fields.get("kind"));
    let title = fields.all("title").next();
    let sign_in = given.oauth.clone().unwrap_or_default();
    Ok(Form {
        name: line(fields.get("name"), &given.name),
        title: title.map_or_else(|| given.title.clone(), |typed| line(typed, &given.title)),
        description: line(fields.get("description"), &given.description),
        kind: kind.ok_or_else(|| AdminError::invalid("Choose how it is reached."))?.0,
        command: line(fields.get("command"), &given.command),
        args: lines(fields.get("args"), &given.args)?,
        env: pairs(fields, "env", &given.env)?,
        cwd: line(fields.get("cwd"), &given.cwd),
        install_directory: line(fields.get("install_directory"), &given.install_directory),
        install_commands: lines(fields.get("install_commands"), &given.install_commands)?,
        url: line(fields.get("url"), &given.url),
        headers: pairs(fields, "header", &given.headers)?,
        api_key: line(fields.get("api_key"), &given.api_key),
        bearer_token: line(fields.get("bearer_token"), &given.bearer_token),
        oauth: (fields.get("oauth") == "true").then(|| SignIn {
            client_id: line(fields.get("client_id"), &sign_in.client_id),
            client_secret: line(fields.get("client_secret"), &sign_in.client_secret),
            scopes: fields.get("scopes").split_whitespace().map(String::from).collect(),
            per_caller: fields.get("per_caller") == "true",
        }),
        caller_secrets: pairs(fields, "caller_secret", &given.caller_secrets)?,
        ..given.clone()
    })
}

/// An edit form as an edit, merged with any change that the file has had since the page was loaded.
pub struct Submitted {
    pub edit: Edit,
    /// The version of the file that the edit was worked out for.
    pub version: String,
    /// How saving the edit would undo someone else's, unless the page has been told so already.
    pub conflict: Option<AdminError>,
}

impl Submitted {
    pub async fn read(admin: &Arc<Admin>, name: String, fields: &Fields) -> Result<Self> {
        let file = admin.editor.file().await?;
        if let Some(why) = &file.read_only {
            return Err(EditError::ReadOnly(why.clone()).into());
        }
        let is_outdated = fields.get("version") != file.version;
        let current = file.upstream(&name);
        let shown = serde_json::from_str::<Form>(fields.get("shown")).ok();
        let shown = shown.or_else(|| current.filter(|_| !is_outdated).cloned()).ok_or(EditError::Conflict)?;
        let typed = read(fields, &shown)?;

        let (edit, conflict) = match current {
            Some(current) => {
                let (form, clashes) = typed.merged(&shown, current);
                let conflict = (!clashes.is_empty()).then(|| {
                    format!(
                        "Since this page was loaded, the file has changed in what you changed too: {}. Nothing was \
                         saved. Save again to replace that with what you typed.",
                        clashes.join(", ")
                    )
                });
                (Edit::Change { name, form }, conflict)
            }
            None => {
                let conflict = format!(
                    "Since this page was loaded, {name} has been removed from the file or renamed. Nothing was saved. \
                     Save again to add it as it is here."
                );
                (Edit::Add(typed), Some(conflict))
            }
        };
        let conflict = conflict.filter(|_| is_outdated).map(|text| AdminError {
            status: StatusCode::CONFLICT,
            text,
            version: Some(file.version.clone()),
        });
        Ok(Self { edit, version: file.version, conflict })
    }
}

pub fn new() -> Form {
    Form { enabled: true, ..Form::default() }
}

pub async fn blank(admin: AdminState, page: Page) -> Result<Response> {
    Ok(html(&FormPage { page, file: admin.editor.file().await?, form: new(), path: None }))
}

pub async fn filled(admin: AdminState, page: Page, Path(name): Path<String>) -> Result<Response> {
    let file = admin.editor.file().await?;
    let form = file.upstream(&name).cloned().ok_or_else(|| unknown(&name))?;
    Ok(html(&FormPage { page, file, form, path: Some(path(&name)) }))
}

pub async fn snippet(admin: AdminState, page: Page) -> Result<Response> {
    Ok(html(&PastePage { page, file: admin.editor.file().await? }))
}

pub async fn add(admin: AdminState, login: Login, fields: Fields) -> Result<Done> {
    save(&admin, login, None, Edit::Add(read(&fields, &new())?), "added").await
}

pub async fn paste(admin: AdminState, login: Login, fields: Fields) -> Result<Done> {
    save(&admin, login, None, Edit::Paste(fields.get("snippet").to_owned()), "added").await
}

pub async fn change(
    admin: AdminState,
    login: Login,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Done> {
    let Submitted { edit, version, conflict } = Submitted::read(&admin, name, &fields).await?;
    conflict.map_or(Ok(()), Err)?;
    let verb = if matches!(edit, Edit::Add(_)) { "added" } else { "changed" };
    save(&admin, login, Some(version), edit, verb).await
}

async fn save(
    admin: &Arc<Admin>,
    login: Login,
    version: Option<String>,
    edit: Edit,
    verb: &str,
) -> Result<Done> {
    let saved = admin.editor.save(login, version, edit, format!("{verb} the upstream")).await?;
    let done = saved.done(words::sentence(&format!("{verb} {}", saved.names.join(", "))));
    Ok(match &saved.names[..] {
        [name] => done.redirect_to(path(name)),
        _ => done.redirect_to("/upstreams"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_field_cannot_hold_is_kept_unless_the_field_was_changed() {
        let given = ["-c", "", " two\nlines"].map(String::from);
        assert_eq!(lines("-c\r\n\r\n two\r\nlines", &given).ok().unwrap(), given);
        assert_eq!(lines("-c\n\n other \n", &given).ok().unwrap(), ["-c", "", "other"]);
        assert_eq!([line("onetwo", "one\ntwo"), line(" new ", "one\ntwo")], ["one\ntwo", "new"]);
    }

    #[test]
    fn a_script_is_never_split_into_its_lines() {
        let given = ["-c", "cd a\nrun\n", ", "].map(String::from);
        let read = |typed| lines(typed, &given).ok();
        assert_eq!(read("-e\n-c\ncd a\nrun\n\n, \n").unwrap(), ["-e", "-c", "cd a\nrun\n", ", "]);
        assert_eq!(read("-c\nother").unwrap(), ["-c", "other"]);
        assert_eq!(read("-c\ncd b\nrun\n\n, "), None);
    }
}
