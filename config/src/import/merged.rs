//! The servers of all files, each once and under a name of its own.

use std::{
    collections::{HashMap, HashSet},
    mem,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::Imported;
use crate::{
    Warning,
    document::{Entry, Node},
    mcp_servers::{self, names, server::Server},
    paths,
    report::quoted,
    variables::Variables,
};

/// A server as one file has it.
pub struct Candidate {
    /// Its key in the client's file.
    pub key: String,
    pub enabled: bool,
    /// The project that it starts in because it has no `cwd`. The same command is another program elsewhere.
    pub project: Option<PathBuf>,
    pub server: Server,
}

/// The keys that say how a server is started, with their values.
type Launch = Vec<(Rc<str>, serde_json::Value)>;

#[derive(Default)]
pub struct MergedServers {
    /// Each server, with the files that have it.
    servers: Vec<(Candidate, Vec<PathBuf>)>,
    /// The positions of the servers that start alike.
    by_launch: HashMap<Launch, Vec<usize>>,
}

impl MergedServers {
    /// Servers that two files start alike are one, whatever they are called. An entry that is on replaces one that
    /// is off. Otherwise the first to set a key decides it, and the restrictions of both hold.
    pub fn add(&mut self, mut new: Candidate, file: &Path) -> Vec<Warning> {
        let launch = new.server.launch.iter().map(|entry| (Rc::clone(&entry.key), entry.node.to_json()));
        let alike = self.by_launch.entry(launch.collect()).or_default();
        // Two entries of one file are there on purpose, for example to show different tools.
        let duplicates = alike.iter().map(|&at| (at, &self.servers[at])).filter(|(_, (other, files))| {
            may_share_project(other, &new)
                && (other.key == new.key || files.iter().all(|known| known != file))
        });
        let closest =
            duplicates.min_by_key(|(_, (other, _))| (other.project != new.project, other.key != new.key));
        let Some((at, _)) = closest else {
            alike.push(self.servers.len());
            self.servers.push((new, vec![file.to_owned()]));
            return Vec::new();
        };
        let (first, files) = &mut self.servers[at];
        files.extend(files.iter().all(|known| known != file).then(|| file.to_owned()));
        if first.enabled != new.enabled {
            if new.enabled {
                mem::swap(first, &mut new);
            }
            let off = quoted(&new.key);
            let on = quoted(&first.key);
            return vec![new.server.location.warning(format_args!(
                "{off} is switched off, but the same server is on at {}, so that entry, {on}, is imported",
                first.server.location
            ))];
        }
        first.project = first.project.take().or(new.project);
        let kept = &mut first.server;
        let Server { location, settings, tools, .. } = new.server;
        let differs = |one: &Entry, other: &Entry| one.node.to_json() != other.node.to_json();
        let repeats = format!("{} repeats the server at {}", quoted(&new.key), kept.location);
        let mut warnings = Vec::new();
        if let Some((one, other)) = kept.tools.entry(&location).zip(tools.entry(&location))
            && differs(&one, &other)
        {
            warnings.push(location.warning(format_args!("{repeats}, so a tool that either hides is hidden")));
        }
        kept.tools.restrict(tools);
        for setting in settings {
            match kept.settings.iter().find(|known| known.key == setting.key) {
                None => kept.settings.push(setting),
                Some(known) if differs(known, &setting) => {
                    let problem = format!("{repeats}, whose {} is kept", quoted(&setting.key));
                    warnings.push(location.warning(problem));
                }
                Some(_) => {}
            }
        }
        warnings
    }

    /// Each upstream, with its entry for the new file.
    pub fn named(self, variables: &Variables<'_>) -> Vec<(Imported, Node)> {
        let names =
            names::assign(&self.servers.iter().map(|(candidate, _)| &*candidate.key).collect::<Vec<_>>());
        let taken: HashSet<_> = names.iter().map(String::as_str).collect();
        let upstream = |((candidate, files), name): ((Candidate, _), &String)| {
            let Candidate { enabled, mut server, .. } = candidate;
            let mut first = vec![Entry::text("name", &server.location, name)];
            first.extend((!enabled).then(|| Entry::text("enabled", &server.location, "false")));
            if server.settings.iter().all(|entry| &*entry.key != "route") {
                let is_free = |route: &String| !taken.contains(&route[1..]);
                let route = mcp_servers::spare_route(name, "")
                    .filter(is_free)
                    .or_else(|| paths::spare_route(name, ""));
                server.settings.extend(route.map(|route| Entry::text("route", &server.location, &route)));
            }
            let node = server.upstream(first, variables);
            let untold = if node.get("url").is_some() { "remote" } else { "stdio" };
            let kind = node.get("kind").and_then(Node::as_text).unwrap_or(untold).to_owned();
            (Imported { name: name.clone(), kind, enabled, files }, node)
        };
        self.servers.into_iter().zip(&names).map(upstream).collect()
    }
}

/// An entry that belongs to no project matches that of any project.
fn may_share_project(a: &Candidate, b: &Candidate) -> bool {
    a.project.as_ref().zip(b.project.as_ref()).is_none_or(|(a, b)| a == b)
}
