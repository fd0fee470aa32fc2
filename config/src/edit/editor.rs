//! The upstreams of a document's tree: finding, adding, changing and removing them.

use std::path::Path;

use serde_json::{Map, Value};

use super::{EditError, Form, refuse, tools, tree};
use crate::{
    mcp_servers::{
        client_file::WRAPPERS,
        names,
        server::{SWITCHES, URLS},
    },
    paths, value,
    variables::Variables,
};

/// The trees of the config file and of `tool_config.json`, while an edit is made to them.
pub struct Editor<'a> {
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
pub struct EntryPosition {
    pub name: String,
    /// Its key in a JSON file, or its position in a YAML one.
    pub key: String,
    parent: String,
}

impl EntryPosition {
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
        let at_top = members("").filter(|(_, entry)| is_server(entry));
        servers.extend(at_top.map(|(key, _)| (String::new(), key)));
    }
    servers
}

impl Editor<'_> {
    /// A value as the loader will read it.
    pub fn expanded(&self, value: &Value) -> String {
        self.variables.expand(tree::text(value).unwrap_or_default(), self.folder).text.trim().to_owned()
    }

    pub fn positions(&self) -> Vec<EntryPosition> {
        if !self.is_json {
            let entries = self.root["upstreams"].as_array().into_iter().flatten().enumerate();
            let position = |(index, entry): (usize, &Value)| EntryPosition {
                name: self.expanded(&entry["name"]),
                key: index.to_string(),
                parent: "/upstreams".into(),
            };
            return entries.map(position).collect();
        }
        let servers = servers(&self.root, &self.variables.process.working_dir);
        let names = names::assign(&servers.iter().map(|(_, key)| key.as_str()).collect::<Vec<_>>());
        let named = servers.into_iter().zip(names);
        named.map(|((parent, key), name)| EntryPosition { name, key: key.clone(), parent }).collect()
    }

    /// A disabled upstream may share its name with the one that runs, which is then the one that is meant.
    pub fn position(&self, name: &str) -> Result<EntryPosition, EditError> {
        let named = self.positions().into_iter().filter(|position| position.name == name);
        named.min_by_key(|position| !self.is_enabled(self.entry(position))).ok_or_else(unknown)
    }

    pub fn entry(&self, position: &EntryPosition) -> &Value {
        self.root.pointer(&position.pointer()).unwrap_or(&Value::Null)
    }

    pub fn entry_mut(&mut self, name: &str) -> Result<&mut Value, EditError> {
        let pointer = self.position(name)?.pointer();
        self.root.pointer_mut(&pointer).ok_or_else(unknown)
    }

    pub fn forms(&self) -> Vec<Form> {
        self.positions().into_iter().map(|position| self.form_at(position)).collect()
    }

    pub fn form(&self, name: &str) -> Result<Form, EditError> {
        Ok(self.form_at(self.position(name)?))
    }

    fn form_at(&self, position: EntryPosition) -> Form {
        let entry = self.entry(&position);
        Form { enabled: self.is_enabled(entry), name: position.name, ..Form::read(entry, self.is_json) }
    }

    fn is_enabled(&self, entry: &Value) -> bool {
        SWITCHES.into_iter().all(|(key, off)| value::boolean(&self.expanded(&entry[key])) != Ok(off))
    }

    pub fn add(&mut self, form: Form) -> Result<String, EditError> {
        let name = self.unused_name(&form.name)?;
        let enabled = form.enabled;
        let mut entry =
            Value::from(Map::from_iter((!self.is_json).then(|| ("name".into(), name.as_str().into()))));
        form.write(&mut entry, self.is_json)?;
        if self.is_json {
            let wrapper =
                WRAPPERS.into_iter().find(|parent| self.root.pointer(parent).is_some_and(Value::is_object));
            let parent = self.positions().pop().map(|position| position.parent).or(wrapper.map(String::from));
            let siblings = match parent {
                Some(parent) => self.root.pointer_mut(&parent).ok_or_else(unknown)?,
                None => tree::map(&mut self.root).entry("mcpServers").or_insert(Value::Null),
            };
            if siblings.get(&name).is_some() {
                return refuse(format_args!("The file already uses `{name}` for something else."));
            }
            tree::put(siblings, &[&name], Some(entry));
        } else {
            let others = self.root["upstreams"].as_array().into_iter().flatten().cloned();
            let upstreams = others.chain([entry]).collect();
            tree::put(&mut self.root, &["upstreams"], Some(upstreams));
        }
        self.add_spare_route(&name)?;
        self.enable(&name, enabled)?;
        Ok(name)
    }

    pub fn change(&mut self, name: &str, form: Form) -> Result<String, EditError> {
        let new_name = form.name.trim().to_owned();
        let enabled = form.enabled;
        let is_json = self.is_json;
        form.write(self.entry_mut(name)?, is_json)?;
        if new_name != name {
            self.rename(name, &new_name)?;
        }
        self.enable(&new_name, enabled)?;
        Ok(new_name)
    }

    fn rename(&mut self, old: &str, new: &str) -> Result<(), EditError> {
        let position = self.position(old)?;
        let new = self.unused_name(new)?;
        if !self.is_json {
            tree::put(self.entry_mut(old)?, &["name"], Some(new.as_str().into()));
            return self.add_spare_route(&new);
        }
        for (key, tool) in tools::keys_of(self, old) {
            tree::rename(tree::map(&mut self.tool_config["tools"]), &key, &format!("{new}__{tool}"));
        }
        let parent = tree::map(self.root.pointer_mut(&position.parent).ok_or_else(unknown)?);
        if parent.contains_key(&new) {
            return refuse(format_args!("The file already uses `{new}` for something else."));
        }
        tree::rename(parent, &position.key, &new);
        Ok(())
    }

    /// Gives a name such as `metrics` the route that it needs, since a form has no field for it. JSON needs none.
    fn add_spare_route(&mut self, name: &str) -> Result<(), EditError> {
        let route = paths::spare_route(name, self.path_prefix).filter(|_| !self.is_json);
        let entry = self.entry_mut(name)?;
        if let Some(route) = route.filter(|_| entry["route"].is_null()) {
            tree::put(entry, &["route"], Some(route.into()));
        }
        Ok(())
    }

    /// Switches an upstream on or off with the keys that its entry has, or else with the one that other entries use.
    pub fn enable(&mut self, name: &str, enabled: bool) -> Result<(), EditError> {
        let entry = self.entry(&self.position(name)?);
        if self.is_enabled(entry) == enabled {
            return Ok(());
        }
        let mut switches: Vec<_> = SWITCHES.into_iter().filter(|(key, _)| !entry[key].is_null()).collect();
        if switches.iter().any(|(key, _)| tree::text(&entry[key]).is_some_and(|text| text.contains("${"))) {
            return refuse(format_args!("A variable switches `{name}` on and off. Change that."));
        }
        if switches.is_empty() {
            let positions = self.positions();
            let is_used = |(key, _): &(&str, bool)| {
                positions.iter().any(|position| !self.entry(position)[key].is_null())
            };
            let usual = if self.is_json { ("disabled", true) } else { ("enabled", false) };
            switches.push(SWITCHES.into_iter().find(is_used).unwrap_or(usual));
        }
        let entry = self.entry_mut(name)?;
        switches.into_iter().for_each(|(key, off)| tree::put(entry, &[key], Some((off != enabled).into())));
        Ok(())
    }

    pub fn delete(&mut self, name: &str) -> Result<(), EditError> {
        let position = self.position(name)?;
        for (key, _) in tools::keys_of(self, name) {
            tree::map(&mut self.tool_config["tools"]).shift_remove(&key);
        }
        match (self.root.pointer_mut(&position.parent), position.key.parse()) {
            (Some(Value::Array(entries)), Ok(index)) => _ = entries.remove(index),
            (Some(Value::Object(entries)), _) => _ = entries.shift_remove(&position.key),
            _ => return Err(unknown()),
        }
        // A reload takes a file that does not say where its servers would be for one that is half written.
        if position.parent.is_empty() && self.positions().is_empty() {
            tree::put(&mut self.root, &["mcpServers"], Some(Map::new().into()));
        }
        Ok(())
    }

    fn unused_name(&self, name: &str) -> Result<String, EditError> {
        let name = value::name(name.trim())
            .map_err(|expected| EditError::invalid(format_args!("A name must be {expected}.")))?;
        if self.position(&name).is_ok() {
            return refuse(format_args!("There is already an upstream named `{name}`."));
        }
        Ok(name)
    }
}

fn unknown() -> EditError {
    EditError::invalid("The config file has no upstream of this name.")
}
