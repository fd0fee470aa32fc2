//! The tools that the agent is shown, kept in step with a gateway that comes and goes.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use portico_protocol::{Json, Object};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use super::toolbox::Own;
use crate::{
    access::Access,
    fault::Fault,
    rest::{Rest, definitions},
    stack,
    tool::{Route, Tool},
};

/// Hosts give up on a server that is slow to list. A late answer reaches them as a change.
const PATIENCE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct Exposition {
    rest: Rest,
    access: Arc<Access>,
    state: Mutex<State>,
    listed: Notify,
    changes: watch::Sender<()>,
}

struct State {
    /// The last list that could be had.
    tools: Json,
    /// Whether the agent has that list, and so must hear when it changes.
    is_shown: bool,
    is_failing: bool,
    /// How long until the next look.
    pause: Duration,
}

impl Exposition {
    pub fn new(rest: Rest, access: Arc<Access>) -> Self {
        let state =
            State { tools: listing(&[], false), is_shown: false, is_failing: false, pause: SHORTEST_PAUSE };
        Self {
            rest,
            access,
            state: Mutex::new(state),
            listed: Notify::new(),
            changes: watch::Sender::default(),
        }
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Never fails: without the gateway, the bridge's own tools are what can tell the agent why.
    pub async fn list(&self) -> Json {
        self.state.lock().is_shown = false;
        let is_late = timeout(PATIENCE, self.fetch()).await.is_err();
        let mut state = self.state.lock();
        state.is_shown = true;
        if is_late {
            state.pause = Duration::ZERO;
        }
        self.listed.notify_one();
        state.tools.clone()
    }

    /// The tool behind a name as it is now, since its definition decides which conventions apply.
    pub async fn find(&self, name: &str) -> Result<Option<Tool>, Fault> {
        Ok(self.fetch().await?.into_iter().find(|(exposed, _)| exposed == name).map(|(_, tool)| tool))
    }

    /// The REST API announces nothing, so it is asked, from when there is a list to keep fresh.
    pub async fn keep_fresh(&self) {
        self.listed.notified().await;
        loop {
            let pause = self.state.lock().pause;
            if timeout(pause, self.listed.notified()).await.is_err() {
                drop(self.fetch().await);
            }
        }
    }

    async fn fetch(&self) -> Result<Vec<(String, Tool)>, Fault> {
        let fetched = self.rest.exposition().await.and_then(|answer| {
            let exposed: Vec<_> = definitions(&answer)?.filter_map(exposed).collect();
            Ok((listing(&exposed, answer.flag("truncates")), exposed))
        });
        let mut state = self.state.lock();
        match (&fetched, std::mem::replace(&mut state.is_failing, fetched.is_err())) {
            (Ok(_), true) => self.access.note("the gateway is answering again"),
            (Err(fault), false) => self.access.note(fault),
            _ => {}
        }
        let has_changed = fetched.as_ref().is_ok_and(|(tools, _)| *tools != state.tools);
        state.pause = match &fetched {
            // Each try would be a failed login in the gateway's journal.
            Err(Fault::Unauthorized(_)) => LONGEST_PAUSE,
            Ok(_) if !has_changed => (state.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
            // A gateway that has just come back may have upstreams that are still starting.
            _ => SHORTEST_PAUSE,
        };
        let (tools, exposed) = fetched?;
        state.tools = tools;
        if has_changed && std::mem::take(&mut state.is_shown) {
            self.changes.send_replace(());
        }
        Ok(exposed)
    }
}

/// A tool with the name that the agent calls it by.
fn exposed(mut definition: Object) -> Option<(String, Tool)> {
    let name = definition.string("name").filter(|name| Own::named(name).is_none())?.into_owned();
    let route = Route::parse(&definition.take("route")?.string()?)?;
    Some((name, Tool::new(route, definition.take("originalName")?.read()?, definition)))
}

fn listing(exposed: &[(String, Tool)], truncates: bool) -> Json {
    let own = Own::ALL.into_iter().filter(|own| truncates || *own != Own::ReadResult).map(Own::definition);
    Json::array(own.chain(exposed.iter().map(|(_, tool)| stack::shown(tool).into())))
}
