//! The tools that the agent is shown, kept up to date even if the gateway restarts.

use std::{collections::HashSet, time::Duration};

use parking_lot::Mutex;
use portico_protocol::{Json, Object};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::builtin::BuiltinTool;
use crate::{
    error::{Outcome, ToolError},
    rest::{RestClient, definitions, only_tool},
    stack,
    tool::{Route, Tool},
};

const PATH: &str = "/startup-exposition";
/// Agents give up on a server that is slow to list, so a later answer is announced as a change instead.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
const MIN_POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);

pub struct ExposedTools {
    rest: RestClient,
    state: Mutex<State>,
    listed: Notify,
    changes: watch::Sender<()>,
}

struct State {
    /// The last list that was fetched.
    tools: Json,
    /// The entries of that list.
    entries: HashSet<Json>,
    /// Whether the agent has that list, and so must be told when it changes.
    is_shown: bool,
    is_failing: bool,
    /// The wait before the next fetch.
    interval: Duration,
}

impl ExposedTools {
    pub fn new(rest: RestClient) -> Self {
        let tools = listing(&[], false);
        let state = State {
            tools,
            entries: HashSet::new(),
            is_shown: false,
            is_failing: false,
            interval: MIN_POLL_INTERVAL,
        };
        Self { rest, state: Mutex::new(state), listed: Notify::new(), changes: watch::Sender::default() }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// This never fails: if the gateway is down, the built-in tools are still listed and can say why.
    pub async fn list(&self) -> Json {
        self.state.lock().is_shown = false;
        let is_late = timeout(LIST_TIMEOUT, self.fetch()).await.is_err();
        let mut state = self.state.lock();
        state.is_shown = true;
        if is_late {
            state.interval = Duration::ZERO;
        }
        self.listed.notify_one();
        state.tools.clone()
    }

    /// The tool behind a name as it is now, since its definition decides which conventions apply.
    pub async fn find(&self, name: &str) -> Result<Option<Tool>, ToolError> {
        let is_named = |(exposed, _): &(String, Tool)| exposed == name;
        if !self.state.lock().is_failing {
            let answer = self.rest.get(&format!("{PATH}{}", only_tool(name))).await;
            let found =
                answer.and_then(|answer| Ok(definitions(&answer)?.filter_map(exposed).find(is_named)));
            match found {
                Ok(Some((_, tool))) if self.state.lock().entries.contains(&entry(&tool)) => {
                    return Ok(Some(tool));
                }
                Ok(_) => {}
                Err(error) => return self.record(Err(error)).map(|_| None),
            }
        }
        // The last list may be out of date, and then the agent has to be told.
        Ok(self.fetch().await?.into_iter().find(is_named).map(|(_, tool)| tool))
    }

    /// Polls the gateway once the agent has listed the tools, since the REST API announces no changes.
    pub async fn keep_fresh(&self) {
        self.listed.notified().await;
        loop {
            let interval = self.state.lock().interval;
            if timeout(interval, self.listed.notified()).await.is_err() {
                drop(self.fetch().await);
            }
        }
    }

    async fn fetch(&self) -> Result<Vec<(String, Tool)>, ToolError> {
        self.record(self.rest.get(PATH).await)
    }

    /// Takes in the answer to a request for the whole list, or any request's failure.
    fn record(&self, answer: Outcome) -> Result<Vec<(String, Tool)>, ToolError> {
        let fetched = answer.and_then(|answer| {
            let exposed: Vec<_> = definitions(&answer)?.filter_map(exposed).collect();
            Ok((listing(&exposed, answer.flag("truncates")), exposed))
        });
        let mut state = self.state.lock();
        match (&fetched, std::mem::replace(&mut state.is_failing, fetched.is_err())) {
            (Ok(_), true) => self.rest.access.log("the gateway is answering again"),
            (Err(error), false) => self.rest.access.log(error),
            _ => {}
        }
        let has_changed = fetched.as_ref().is_ok_and(|(tools, _)| *tools != state.tools);
        state.interval = match &fetched {
            // Each try would be a failed login in the gateway's journal.
            Err(ToolError::Unauthorized(_)) => MAX_POLL_INTERVAL,
            Ok(_) if !has_changed => (state.interval * 2).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL),
            // A gateway that has just come back may have upstreams that are still starting.
            _ => MIN_POLL_INTERVAL,
        };
        let (tools, exposed) = fetched?;
        if has_changed {
            state.entries = tools.items().into_iter().flatten().collect();
            state.tools = tools;
        }
        if has_changed && std::mem::take(&mut state.is_shown) {
            self.changes.send_replace(());
        }
        Ok(exposed)
    }
}

/// A tool with the name that the agent calls it by.
fn exposed(mut definition: Object) -> Option<(String, Tool)> {
    let name = definition.string("name").filter(|name| BuiltinTool::named(name).is_none())?.into_owned();
    let route = Route::parse(&definition.take("route")?.string()?)?;
    Some((name, Tool::new(route, definition.take("originalName")?.read()?, definition)))
}

fn listing(exposed: &[(String, Tool)], truncates: bool) -> Json {
    let is_listed = |tool: &BuiltinTool| truncates || *tool != BuiltinTool::ReadResult;
    let builtin = BuiltinTool::ALL.into_iter().filter(is_listed).map(BuiltinTool::definition);
    Json::array(builtin.chain(exposed.iter().map(|(_, tool)| entry(tool))))
}

/// A tool as the agent's list has it.
fn entry(tool: &Tool) -> Json {
    stack::visible_definition(tool).into()
}
