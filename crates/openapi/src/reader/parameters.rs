//! Reading an operation's parameters.

use std::collections::HashSet;

use http::HeaderName;
use indexmap::IndexMap;

use super::{
    Endpoint,
    encoding::read_encoding,
    inputs::Inputs,
    media,
    names::{argument_name, is_argument_name},
    reserved::{METHOD_OVERRIDE, Reserved},
};
use crate::{
    document::{Document, Node, Version},
    error::quoted,
    request::{Body, Location, Parameter, PathTemplate, Style, loose_name},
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
pub struct ParameterReader<'r, 'a> {
    pub document: &'r Document<'a>,
    pub reserved: &'r Reserved,
    pub path: &'r PathTemplate,
    pub has_body: bool,
}

impl<'a> ParameterReader<'_, 'a> {
    pub fn read(
        &self,
        declared: &[Declared<'a>],
        translator: &mut Translator<'_, 'a>,
        inputs: &mut Inputs,
    ) -> Result<IndexMap<String, Parameter>, String> {
        let variables = self.path.variables.iter().map(|name| {
            let found = declared.iter().find(|one| one.place == "path" && one.name == name);
            (name.as_str(), "path", found.and_then(|one| one.node))
        });
        let others = declared.iter().filter(|one| matches!(one.place, "query" | "header" | "cookie"));
        let others = others.filter(|one| !self.reserved.contains(one.place, one.name));
        let all: Vec<_> = variables.chain(others.map(|one| (one.name, one.place, one.node))).collect();

        // A name that needs no change is not given to another parameter that comes earlier.
        let exact: HashSet<_> =
            all.iter().map(|(name, ..)| *name).filter(|name| is_argument_name(name)).collect();
        let mut used: HashSet<_> = self.has_body.then(|| Body::ARGUMENT.to_owned()).into_iter().collect();
        let mut parameters = IndexMap::new();
        for (position, &(name, place, node)) in all.iter().enumerate() {
            let argument = argument_name(name, place, |candidate| {
                let is_affordable = self.document.charge(candidate.len()).is_ok();
                let is_free = !used.contains(&candidate.to_ascii_lowercase());
                // Once the limit is reached any name will do, since the operation is skipped.
                !is_affordable || is_free && (candidate == name || !exact.contains(candidate))
            });
            used.insert(argument.to_ascii_lowercase());
            let location = match place {
                "path" => Location::Path(position),
                "query" => Location::Query,
                "cookie" => Location::Cookie,
                _ => Location::Header(
                    HeaderName::try_from(name)
                        .map_err(|_| format!("{} cannot name a header", quoted(name)))?,
                ),
            };
            let content = node.and_then(|node| node.members_of("content").next());
            let source = match content {
                Some((_, media)) => media.get("schema"),
                None if self.document.version == Version::Swagger2 => {
                    node.map(|node| node.get("schema").unwrap_or(node))
                }
                None => node.and_then(|node| node.get("schema")),
            };
            let outline = Outline::of(self.document, source.as_slice())?;
            let mut encoding = read_encoding(self.document, place, node, &outline)?;
            if let Some((media_type, _)) = content {
                self.document.charge(media_type.len())?;
                encoding.types = Types::SCALARS;
                encoding.style = if media::is_json(media_type) { Style::Json } else { Style::Plain };
            }
            let mut schema = translator.translate(source.as_slice(), "allOf")?;
            if source.is_none() && content.is_none() {
                schema.insert("type".into(), "string".into());
            }
            let is_required = place == "path" || node.is_some_and(|node| node.flag("required"));
            let description = node.map(|node| self.document.text(node, "description")).transpose()?;
            inputs.add(&argument, schema, description.flatten(), is_required);

            let may_explode = encoding.explode && encoding.types.overlaps(Types::OBJECT);
            let taken_names =
                if may_explode { self.taken_names(declared, name, place)? } else { HashSet::new() };
            parameters.insert(
                argument,
                Parameter { name: name.into(), location, encoding, is_required, taken_names },
            );
        }
        Ok(parameters)
    }

    /// The names that the members of an exploded object cannot have.
    fn taken_names(
        &self,
        declared: &[Declared<'a>],
        name: &str,
        place: &str,
    ) -> Result<HashSet<String>, String> {
        let credentials = if place == "cookie" { &self.reserved.cookies } else { &self.reserved.query };
        let others = declared.iter().filter(|other| other.place == place && other.name != name);
        let names = others.map(|other| other.name).chain(credentials.iter().map(String::as_str));
        names
            .chain([METHOD_OVERRIDE])
            .map(|name| self.document.charge(name.len()).map(|()| loose_name(name)))
            .collect()
    }
}
