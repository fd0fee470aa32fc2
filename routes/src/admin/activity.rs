//! The Activity page, which follows the journal.

use std::{
    collections::VecDeque,
    io,
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use askama::Template;
use async_stream::try_stream;
use axum::{extract::Query, response::Response};
use futures_util::StreamExt;
use portico_telemetry::journal::{Entry, Filter, Name, Reader};
use portico_upstream::merged_tool_name_in;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Admin, AdminError, AdminState, Login, Page, Result, html, response::event_response, words};

const ROWS: usize = 200;
const POLL_INTERVAL: Duration = Duration::from_millis(300);
/// How long a rare line is looked for. A journal with its rotated files has over a million.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a name is searched for as a whole, before it is taken to be part of a name.
const WHOLE_NAME_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FilterForm {
    upstream: String,
    tool: String,
    caller: String,
    /// `ok`, `err`, `events`, or none of them.
    status: String,
    since: String,
}

#[derive(Template)]
#[template(path = "admin/activity.html")]
struct ActivityPage {
    page: Page,
    choice: FilterForm,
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

impl FilterForm {
    fn filter(&self, admin: &Admin) -> Result<Filter> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let since = given(&self.since).map(|text| Filter::moment(&text)).transpose();
        let gateway = Arc::clone(&admin.gateway);
        Ok(Filter {
            upstream: given(&self.upstream).map(Name::Whole),
            tool: given(&self.tool).map(Name::Whole),
            caller: given(&self.caller).map(Name::Whole),
            merged_name: Box::new(move |upstream, tool| {
                merged_tool_name_in(&gateway.current().config, upstream, tool)
            }),
            ok: matches!(&*self.status, "ok" | "err").then(|| self.status == "ok"),
            since: since.map_err(|why| AdminError::invalid(format_args!("Since: {why}.")))?,
            until: None,
            events: self.status == "events",
        })
    }
}

struct Follower {
    reader: Reader,
    filter: Filter,
}

/// Renders journal lines as table rows. They are redacted again, since there may be more secrets than when they were
/// written.
fn rows<'a>(admin: &Admin, lines: impl Iterator<Item = &'a String>) -> String {
    let config = admin.config();
    let rows = lines.filter_map(|line| {
        let mut entry = Entry::parse(line.as_bytes())?;
        for text in [&mut entry.error, &mut entry.detail].into_iter().flatten() {
            *text = admin.redacted(text);
        }
        let upstream = entry.upstream.as_deref().and_then(|name| config.upstream(name));
        let renamed =
            upstream.zip(entry.tool.as_ref()).and_then(|(upstream, tool)| upstream.tools.rename.get(tool));
        Line { entry: &entry, renamed }.render().ok()
    });
    rows.collect()
}

impl Follower {
    /// Starts to follow, and returns the first message, which has the latest lines, newest first.
    fn begin(admin: &Admin, mut filter: Filter) -> io::Result<(Self, Value)> {
        let reader = Reader::of(&admin.journal)?;
        let config = admin.config();
        filter.allow_partial_names(
            &reader,
            config.upstreams.iter().map(|upstream| &*upstream.name),
            WHOLE_NAME_TIMEOUT,
        )?;
        let began = Instant::now();
        let mut lines = Vec::new();
        let mut reached = None;
        reader.read_back(|entry| {
            lines.extend(filter.admits(entry).then(|| entry.line.to_owned()));
            reached = (began.elapsed() > SEARCH_TIMEOUT).then(|| entry.time.to_string());
            let is_done = lines.len() > ROWS || reached.is_some() || filter.admits_nothing_before(entry);
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        let message = json!({
            "first": true, "rows": rows(admin, lines.iter().take(ROWS)), "more": lines.len() > ROWS, "reached": reached,
        });
        Ok((Self { reader, filter }, message))
    }

    /// The message with the lines that are new, if there are any.
    fn poll(mut self, admin: &Admin) -> io::Result<(Self, Option<Value>)> {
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

pub async fn show(admin: AdminState, page: Page, Query(choice): Query<FilterForm>) -> Response {
    let upstreams = admin.config().upstreams.iter().map(|upstream| upstream.name.clone()).collect();
    html(&ActivityPage { page, choice, upstreams, is_on_file: admin.journal.file().is_some() })
}

pub async fn follow(admin: AdminState, login: Login, Query(choice): Query<FilterForm>) -> Response {
    let unreadable = |error: io::Error| AdminError::internal(words::sentence(&error.to_string()));
    let messages = try_stream! {
        let filter = choice.filter(&admin)?;
        let (mut follower, first) = admin.blocking(|admin| Follower::begin(admin, filter)).await?.map_err(unreadable)?;
        yield first;
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let message;
            (follower, message) = admin.blocking(|admin| follower.poll(admin)).await?.map_err(unreadable)?;
            if let Some(message) = message {
                yield message;
            }
        }
    };
    let shown = |message: Result<Value>| message.unwrap_or_else(|error| json!({"problem": error.text}));
    event_response(&login, messages.map(shown))
}
