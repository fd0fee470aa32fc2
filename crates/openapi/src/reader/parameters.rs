//! Reading an operation's parameters.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::{
    Endpoint,
    encoding::read_encoding,
    inputs::Inputs,
    media,
    names::argument_names,
    reserved::{METHOD_OVERRIDE, Reserved},
};
use crate::{
    document::{Document, Node, Version},
    error::quoted,
    request::{Body, Encoding, Location, Parameter, PathTemplate, Style, loose_name},
    schema::{Outline, Translator},
    types::Types,
};

const MAX_PARAMETERS: usize = 512;
const MAX_NAME_BYTES: usize = 256;

/// A parameter as the document has it.
pub struct Declared<'a> {
    pub name: &'a str,
    /// Its `in`.
    pub place: &'a str,
    /// It is absent for a variable of the path that the document does not describe.
    pub node: Option<&'a Node<'a>>,
}

/// The parameters of the path and of the operation, whose own replace the path's.
pub fn declared<'a>(document: &Document<'a>, endpoint: &Endpoint<'a>) -> Result<Vec<Declared<'a>>, String> {
    let mut found = IndexMap::new();
    for node in endpoint.shared_parameters.iter().chain(endpoint.operation.items_of("parameters")) {
        let node = document.resolve(node)?;
        let name = document.text(node, "name")?.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        let name = name.ok_or("it has a parameter whose `name` is missing or too long")?;
        let place = document.text(node, "in")?.unwrap_or_default();
        let is_of_body = document.version == Version::Swagger2 && matches!(place, "body" | "formData");
        if !is_of_body && !matches!(place, "path" | "query" | "header" | "cookie") {
            return Err(format!("its parameter {} has no valid `in`", quoted(name)));
        }
        let key = if place == "header" { name.to_ascii_lowercase() } else { name.into() };
        found.insert((place, key), Declared { name, place, node: Some(node) });
        if found.len() > MAX_PARAMETERS {
            return Err("it has over 512 parameters".into());
        }
    }
    Ok(found.into_values().collect())
}

/// Turns the parameters outside the body into arguments.
pub struct ParameterReader<'r, 'd, 'a> {
    pub document: &'d Document<'a>,
    pub translator: &'r mut Translator<'d, 'a>,
    pub inputs: &'r mut Inputs,
    pub reserved: &'r Reserved,
}

impl<'a> ParameterReader<'_, '_, 'a> {
    /// The parameters by the names of their arguments, beginning with the path's.
    pub fn read(
        mut self,
        declared: &[Declared<'a>],
        path: &PathTemplate,
        has_body: bool,
    ) -> Result<IndexMap<String, Parameter>, String> {
        let variables = path.variables.iter().map(|name| {
            let found = declared.iter().find(|one| one.place == "path" && one.name == name);
            (name.as_str(), "path", found.and_then(|one| one.node))
        });
        let others = declared.iter().filter(|one| matches!(one.place, "query" | "header" | "cookie"));
        let others = others.filter(|one| !self.reserved.contains(one.place, one.name));
        let all: Vec<_> = variables.chain(others.map(|one| (one.name, one.place, one.node))).collect();

        // A name that needs no change is not given to another parameter that comes earlier.
        let exact: HashSet<_> = all.iter().map(|(name, ..)| *name).collect();
        let mut used: HashSet<_> = has_body.then(|| Body::ARGUMENT.to_owned()).into_iter().collect();
        let mut parameters = IndexMap::new();
        for (position, &(name, place, node)) in all.iter().enumerate() {
            for argument in argument_names(name, place) {
                self.document.charge(argument.len())?;
                if (argument == name || !exact.contains(&*argument))
                    && used.insert(argument.to_ascii_lowercase())
                {
                    let location = location(name, place, position)?;
                    let is_required = place == "path" || node.is_some_and(|node| node.flag("required"));
                    let encoding = self.read_value(&argument, place, node, is_required)?;
                    let taken_names = HashSet::new();
                    parameters.insert(
                        argument,
                        Parameter { name: name.into(), location, encoding, is_required, taken_names },
                    );
                    break;
                }
            }
        }
        for position in 0..parameters.len() {
            parameters[position].taken_names = self.taken_names(&parameters[position], &parameters)?;
        }
        Ok(parameters)
    }

    /// Adds a parameter's schema to the inputs, and returns how its value is written.
    fn read_value(
        &mut self,
        argument: &str,
        place: &str,
        node: Option<&'a Node<'a>>,
        is_required: bool,
    ) -> Result<Encoding, String> {
        self.document.charge(size_of::<Parameter>())?;
        let content = node.and_then(|node| node.members_of("content").next());
        let source = match content {
            Some((_, media)) => media.get("schema"),
            // In Swagger, a parameter is its own schema.
            None => node
                .and_then(|node| node.get("schema"))
                .or(node.filter(|_| self.document.version == Version::Swagger2)),
        };
        let outline = Outline::of(self.document, source.as_slice())?;
        let mut encoding = read_encoding(self.document, place, node, &outline)?;
        if let Some((media_type, _)) = content {
            self.document.charge(media_type.len())?;
            encoding.types = Types::SCALARS;
            encoding.style = if media::is_json(media_type) { Style::Json } else { Style::Plain };
        }
        let mut schema = self.translator.translate(source.as_slice(), "allOf")?;
        if source.is_none() && content.is_none() {
            encoding.types = Types::STRING;
            schema.insert("type".into(), "string".into());
        }
        let description = node.map(|node| self.document.text(node, "description")).transpose()?;
        self.inputs.add(argument, schema, description.flatten(), is_required);
        Ok(encoding)
    }

    /// The names that a parameter's members cannot have, if it may be an exploded object.
    fn taken_names(
        &self,
        own: &Parameter,
        all: &IndexMap<String, Parameter>,
    ) -> Result<HashSet<String>, String> {
        let is_spread = |one: &Parameter| {
            one.encoding.style == Style::Plain
                && one.encoding.explode
                && one.encoding.types.overlaps(Types::OBJECT)
        };
        if !is_spread(own) {
            return Ok(HashSet::new());
        }
        let credentials =
            if own.location == Location::Cookie { &self.reserved.cookies } else { &self.reserved.query };
        let others = all.values().filter(|other| other.location == own.location && other.name != own.name);
        // Two objects may declare one member, and then either may give it.
        let is_open = own.encoding.members.is_none();
        let names = others.flat_map(|other| {
            let members = other.encoding.members.iter().filter(move |_| is_open && is_spread(other));
            members.flatten().chain([&other.name])
        });
        let names = names.chain(credentials).map(String::as_str).chain([METHOD_OVERRIDE]);
        names.map(|name| self.document.charge(name.len()).map(|()| loose_name(name))).collect()
    }
}

fn location(name: &str, place: &str, position: usize) -> Result<Location, String> {
    Ok(match place {
        "path" => Location::Path(position),
        "query" => Location::Query,
        "cookie" => Location::Cookie,
        _ => Location::Header(name.parse().map_err(|_| format!("{} cannot name a header", quoted(name)))?),
    })
}
