//! The upstreams of a document's tree: finding, adding, changing and removing them.

use std::path::Path;

use serde_json::{Map, Value};

use super::{Form, Refusal, tools, tree};
use crate::{
    mcp_servers::{
        names,
        server::{SWITCHES, URLS},
    },
    paths, value,
    variables::Variables,
};

/// Where a JSON file may keep its servers, in the loader's order.
const WRAPPERS: [&str; 4] = ["/mcpServers", "/servers", "/mcp/servers", "/mcp_servers"];

pub struct Roster<'a> {
    pub root: Value,
    pub tool_config: Value,
    pub is_json: bool,
    pub variables: Variables<'a>,
    pub folder: &'a Path,
    pub separator: &'a str,
    pub path_prefix: &'a str,
    pub notes: Vec<String>,
}

/// Where an upstream is written.
pub struct Seat {
    pub name: String,
    /// Its key in a JSON file, or its position in a YAML one.
    pub key: String,
    parent: String,
}

impl Seat {
    fn pointer(&self) -> String {
        format!("{}/{}", self.parent, pointer_step(&self.key))
    }
}

fn pointer_step(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

pub fn is_server(entry: &Value) -> bool {
    URLS.into_iter().chain(["command"]).any(|key| !entry[key].is_null())
}

/// Each server of a JSON document, as the pointer to its parent and its key there.
pub fn servers<'a>(root: &'a Value, working_dir: &Path) -> Vec<(String, &'a String)> {
    let members = |parent: &str| root.pointer(parent).and_then(Value::as_object).into_iter().flatten();
    // Claude Code keeps a project's private servers in the user's file.
    let projects = members("/projects").filter(|(folder, _)| Path::new(folder) == working_dir);
    let parents = projects.map(|(folder, _)| format!("/projects/{}/mcpServers", pointer_step(folder)));
    let mut servers = Vec::new();
    for parent in parents.chain(WRAPPERS.map(String::from)) {
        servers.extend(members(&parent).map(|(key, _)| (parent.clone(), key)));
    }
    if !WRAPPERS.into_iter().any(|parent| root.pointer(parent).is_some_and(Value::is_object)) {
        servers
            .extend(members("").filter(|(_, entry)| is_server(entry)).map(|(key, _)| (String::new(), key)));
    }
    servers
}

impl Roster<'_> {
    /// A value as the loader will read it.
    pub fn expanded(&self, value: &Value) -> String {
        self.variables.expand(tree::text(value).unwrap_or_default(), self.folder).text.trim().to_owned()
    }

    pub fn seats(&self) -> Vec<Seat> {
        if !self.is_json {
            let entries = self.root["upstreams"].as_array().into_iter().flatten().enumerate();
            let seat = |(index, entry): (usize, &Value)| Seat {
                name: self.expanded(&entry["name"]),
                key: index.to_string(),
                parent: "/upstreams".into(),
            };
            return entries.map(seat).collect();
        }
        let servers = servers(&self.root, &self.variables.process.working_dir);
        let names = names::assign(&servers.iter().map(|(_, key)| key.as_str()).collect::<Vec<_>>());
        servers
            .into_iter()
            .zip(names)
            .map(|((parent, key), name)| Seat { name, key: key.clone(), parent })
            .collect()
    }

    /// A disabled upstream may share its name with the one that runs, which is then the one that is meant.
    pub fn seat(&self, name: &str) -> Result<Seat, Refusal> {
        let named = self.seats().into_iter().filter(|seat| seat.name == name);
        named.min_by_key(|seat| !self.is_enabled(self.entry(seat))).ok_or_else(unknown)
    }

    pub fn entry(&self, seat: &Seat) -> &Value {
        self.root.pointer(&seat.pointer()).unwrap_or(&Value::Null)
    }

    pub fn entry_mut(&mut self, name: &str) -> Result<&mut Value, Refusal> {
        let pointer = self.seat(name)?.pointer();
        self.root.pointer_mut(&pointer).ok_or_else(unknown)
    }

    pub fn forms(&self) -> Vec<Form> {
        self.seats().into_iter().map(|seat| self.form_at(seat)).collect()
    }

    pub fn form(&self, name: &str) -> Result<Form, Refusal> {
        Ok(self.form_at(self.seat(name)?))
    }

    fn form_at(&self, seat: Seat) -> Form {
        let entry = self.entry(&seat);
        Form { enabled: self.is_enabled(entry), name: seat.name, ..Form::read(entry, self.is_json) }
    }

    fn is_enabled(&self, entry: &Value) -> bool {
        SWITCHES.into_iter().all(|(key, off)| value::boolean(&self.expanded(&entry[key])) != Ok(off))
    }

    pub fn add(&mut self, form: Form) -> Result<String, Refusal> {
        let (name, enabled) = (self.vacant(&form.name)?, form.enabled);
        let mut entry =
            Value::from(Map::from_iter((!self.is_json).then(|| ("name".into(), name.as_str().into()))));
        form.write(&mut entry, self.is_json)?;
        if self.is_json {
            let wrapper =
                WRAPPERS.into_iter().find(|parent| self.root.pointer(parent).is_some_and(Value::is_object));
            let parent = self.seats().pop().map(|seat| seat.parent).or(wrapper.map(String::from));
            let siblings = match parent {
                Some(parent) => self.root.pointer_mut(&parent).ok_or_else(unknown)?,
                None => tree::map(&mut self.root).entry("mcpServers").or_insert(Value::Null),
            };
            if siblings.get(&name).is_some() {
                return Err(Refusal::invalid(format_args!(
                    "The file already uses `{name}` for something else."
                )));
            }
            tree::put(siblings, &[&name], Some(entry));
        } else {
            tree::list(tree::map(&mut self.root).entry("upstreams").or_insert(Value::Null)).push(entry);
        }
        self.find_route(&name)?;
        self.enable(&name, enabled)?;
        Ok(name)
    }

    pub fn change(&mut self, name: &str, form: Form) -> Result<String, Refusal> {
        let (new_name, enabled, is_json) = (form.name.trim().to_owned(), form.enabled, self.is_json);
        form.write(self.entry_mut(name)?, is_json)?;
        if new_name != name {
            self.rename(name, &new_name)?;
        }
        self.enable(&new_name, enabled)?;
        Ok(new_name)
    }

    fn rename(&mut self, old: &str, new: &str) -> Result<(), Refusal> {
        let (seat, new) = (self.seat(old)?, self.vacant(new)?);
        if !self.is_json {
            tree::put(self.entry_mut(old)?, &["name"], Some(new.as_str().into()));
            return self.find_route(&new);
        }
        for (key, tool) in tools::keys_of(self, old) {
            tree::rename(tree::map(&mut self.tool_config["tools"]), &key, &format!("{new}__{tool}"));
        }
        let parent = tree::map(self.root.pointer_mut(&seat.parent).ok_or_else(unknown)?);
        if parent.contains_key(&new) {
            return Err(Refusal::invalid(format_args!("The file already uses `{new}` for something else.")));
        }
        tree::rename(parent, &seat.key, &new);
        Ok(())
    }

    /// A form has no field for the route that a name such as `metrics` needs. JSON's loader finds its own.
    fn find_route(&mut self, name: &str) -> Result<(), Refusal> {
        let route = paths::spare_route(name, self.path_prefix).filter(|_| !self.is_json);
        let entry = self.entry_mut(name)?;
        if let Some(route) = route.filter(|_| entry["route"].is_null()) {
            tree::put(entry, &["route"], Some(route.into()));
        }
        Ok(())
    }

    /// Uses the switches that the entry has, or else the kind that its neighbours have.
    pub fn enable(&mut self, name: &str, enabled: bool) -> Result<(), Refusal> {
        let entry = self.entry(&self.seat(name)?);
        if self.is_enabled(entry) == enabled {
            return Ok(());
        }
        let mut switches: Vec<_> = SWITCHES.into_iter().filter(|(key, _)| !entry[key].is_null()).collect();
        if switches.iter().any(|(key, _)| tree::text(&entry[key]).is_some_and(|text| text.contains("${"))) {
            return Err(Refusal::invalid(format_args!(
                "A variable switches `{name}` on and off. Change that."
            )));
        }
        if switches.is_empty() {
            let seats = self.seats();
            let is_used = |(key, _): &(&str, bool)| seats.iter().any(|seat| !self.entry(seat)[key].is_null());
            let usual = if self.is_json { ("disabled", true) } else { ("enabled", false) };
            switches.push(SWITCHES.into_iter().find(is_used).unwrap_or(usual));
        }
        let entry = self.entry_mut(name)?;
        switches.into_iter().for_each(|(key, off)| tree::put(entry, &[key], Some((off != enabled).into())));
        Ok(())
    }

    pub fn delete(&mut self, name: &str) -> Result<(), Refusal> {
        let seat = self.seat(name)?;
        for (key, _) in tools::keys_of(self, name) {
            tree::map(&mut self.tool_config["tools"]).shift_remove(&key);
        }
        match (self.root.pointer_mut(&seat.parent), seat.key.parse()) {
            (Some(Value::Array(entries)), Ok(index)) => _ = entries.remove(index),
            (Some(Value::Object(entries)), _) => _ = entries.shift_remove(&seat.key),
            _ => return Err(unknown()),
        }
        // A reload takes a file that does not say where its servers would be for one that is half written.
        if seat.parent.is_empty() && self.seats().is_empty() {
            tree::put(&mut self.root, &["mcpServers"], Some(Map::new().into()));
        }
        Ok(())
    }

    fn vacant(&self, name: &str) -> Result<String, Refusal> {
        let name = value::name(name.trim())
            .map_err(|expected| Refusal::invalid(format_args!("A name must be {expected}.")))?;
        if self.seat(&name).is_ok() {
            return Err(Refusal::invalid(format_args!("There is already an upstream named `{name}`.")));
        }
        Ok(name)
    }
}

fn unknown() -> Refusal {
    Refusal::invalid("The config file has no upstream of this name.")
}
