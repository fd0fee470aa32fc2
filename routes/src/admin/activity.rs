//! The journal, live.

use std::{
    collections::VecDeque,
    io,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use askama::Template;
use async_stream::stream;
use axum::{
    extract::{Query, State},
    response::Response,
};
use portico_telemetry::journal::{Entry, Filter, Name, Reader};
use portico_upstream::merged_tool_name_in;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, Login, Page, Problem, answer::live, page::html, words};

const ROWS: usize = 200;
const POLL: Duration = Duration::from_millis(300);
/// How long a rare line is looked for. A journal with its rotated files has over a million.
const SEARCH_LIMIT: Duration = Duration::from_secs(3);
/// How long a name is looked for in full, before it is taken for part of one.
const WHOLE_NAME_LIMIT: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    upstream: String,
    tool: String,
    caller: String,
    /// `ok`, `err`, `events`, or none of them.
    status: String,
    since: String,
}

#[derive(Template)]
#[template(path = "admin/activity.html")]
struct Activity {
    page: Page,
    choice: Choice,
    upstreams: Vec<String>,
    is_on_file: bool,
}

#[derive(Template)]
#[template(path = "admin/entry.html")]
struct Line<'a> {
    entry: &'a Entry<'a>,
    /// The name that `tools.rename` gives its tool.
    renamed: Option<&'a String>,
}

impl Choice {
    fn filter(&self, admin: &Admin) -> Result<Filter, String> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let gateway = Arc::clone(&admin.gateway);
        Ok(Filter {
            upstream: given(&self.upstream).map(Name::from),
            tool: given(&self.tool).map(Name::from),
            caller: given(&self.caller).map(Name::from),
            merged_name: Box::new(move |upstream, tool| {
                merged_tool_name_in(&gateway.current().config, upstream, tool)
            }),
            ok: matches!(&*self.status, "ok" | "err").then(|| self.status == "ok"),
            since: given(&self.since)
                .map(|text| Filter::moment(&text))
                .transpose()
                .map_err(|why| format!("Since: {why}."))?,
            events: self.status == "events",
        })
    }
}

struct Following {
    reader: Reader,
    filter: Filter,
}

/// The rows of these lines. They were redacted for the secrets of their time, which may have been fewer.
fn rows<'a>(admin: &Admin, lines: impl Iterator<Item = &'a String>) -> String {
    let config = admin.config();
    let rows = lines.filter_map(|line| {
        let mut entry = Entry::parse(line.as_bytes())?;
        for text in [&mut entry.error, &mut entry.detail].into_iter().flatten() {
            *text = admin.redacted(text);
        }
        let upstream =
            config.upstreams.iter().find(|upstream| entry.upstream.as_ref() == Some(&upstream.name));
        let renamed =
            upstream.zip(entry.tool.as_ref()).and_then(|(upstream, tool)| upstream.tools.rename.get(tool));
        Line { entry: &entry, renamed }.render().ok()
    });
    rows.collect()
}

impl Following {
    /// The message with the lines so far, newest first.
    fn begin(admin: &Admin, mut filter: Filter) -> io::Result<(Self, Option<Value>)> {
        let reader = Reader::of(&admin.host.journal)?;
        let config = admin.config();
        filter.allow_partial_names(
            &reader,
            config.upstreams.iter().map(|upstream| &*upstream.name),
            WHOLE_NAME_LIMIT,
        )?;
        let began = Instant::now();
        let (mut lines, mut reached) = (Vec::new(), None);
        reader.read_back(|entry| {
            lines.extend(filter.admits(entry).then(|| entry.line.to_owned()));
            reached = (began.elapsed() > SEARCH_LIMIT).then(|| entry.time.to_string());
            let is_done = lines.len() > ROWS || reached.is_some() || filter.admits_nothing_before(entry);
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let message = json!({
            "first": true, "rows": rows(admin, lines.iter().take(ROWS)), "more": lines.len() > ROWS, "reached": reached,
        });
        Ok((Self { reader, filter }, Some(message)))
    }

    /// The message with the lines that are new, if there are any.
    fn go_on(mut self, admin: &Admin) -> io::Result<(Self, Option<Value>)> {
        let mut lines = VecDeque::new();
        self.reader.read_on(|entry| {
            if self.filter.admits(entry) {
                // One more than the page has room for, so that it can tell that some are left out.
                lines.truncate(ROWS);
                lines.push_front(entry.line.to_owned());
            }
            io::Result::Ok(())
        })?;
        Ok((self, (!lines.is_empty()).then(|| json!({"rows": rows(admin, lines.iter())}))))
    }
}

pub async fn show(State(admin): State<Arc<Admin>>, page: Page, Query(choice): Query<Choice>) -> Response {
    let upstreams = admin.config().upstreams.iter().map(|upstream| upstream.name.clone()).collect();
    html(&Activity { page, choice, upstreams, is_on_file: admin.host.journal.file().is_some() })
}

pub async fn follow(State(admin): State<Arc<Admin>>, login: Login, Query(choice): Query<Choice>) -> Response {
    let events = stream! {
        let mut step = match choice.filter(&admin) {
            Ok(filter) => admin.aside(|admin| Following::begin(admin, filter)).await,
            Err(mistake) => Err(Problem::invalid(mistake)),
        };
        let problem = loop {
            let (following, message) = match step {
                Ok(Ok(next)) => next,
                Ok(Err(error)) => break words::sentence(&error.to_string()),
                Err(problem) => break problem.text,
            };
            if let Some(message) = message {
                yield message;
            }
            tokio::time::sleep(POLL).await;
            step = admin.aside(|admin| following.go_on(admin)).await;
        };
        yield json!({"problem": problem});
    };
    live(&login, events)
}
