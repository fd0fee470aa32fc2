//! The styles in which OpenAPI writes a value as text.

use std::collections::HashSet;

use portico_protocol::Json;

use super::value::{self, Escape, MAX_ITEMS, TOO_MANY_ITEMS, check_type};
use crate::{error::quoted, types::Types};

const MAX_DEEP_OBJECT_LEVELS: usize = 8;
const MAX_DEEP_NAME_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `simple`, `form` and the delimited styles, which differ only in their place and their delimiter.
    Plain,
    Label,
    Matrix,
    DeepObject,
    /// The whole value as JSON.
    Json,
    /// A form's field that names no style: an array repeats the field, and an object is JSON.
    Field,
}

/// How one parameter or field is written, and which values it takes.
#[derive(Debug)]
pub struct Encoding {
    pub style: Style,
    pub explode: bool,
    pub delimiter: &'static str,
    pub types: Types,
    pub item_types: Types,
    /// The members that an object may have, unless it may have any.
    pub members: Option<HashSet<String>>,
}

/// A name that is not yet escaped, and a value that is.
pub type Pair = (String, String);

enum Pieces {
    One(String),
    List(Vec<String>),
    Map(Vec<(String, String)>),
}

impl Encoding {
    /// A form's field of which the document says nothing.
    pub const ANY_FIELD: Self = Self {
        style: Style::Field,
        explode: true,
        delimiter: ",",
        types: Types::ALL,
        item_types: Types::ALL,
        members: None,
    };

    /// Writes a value for a path or a header.
    pub fn text(&self, name: &str, value: &Json, escape: Escape) -> Result<String, String> {
        let named = || format!(";{}=", escape(name));
        Ok(match (self.style, self.explode, self.pieces(value)?) {
            (Style::Matrix, true, Pieces::List(items)) => {
                check_pieces(&items, ";")?;
                items.iter().map(|item| named() + &escape(item)).collect()
            }
            (Style::Matrix, true, map @ Pieces::Map(_)) => format!(";{}", join(map, ";", true, escape)?),
            (Style::Matrix, _, pieces) => named() + &join(pieces, ",", false, escape)?,
            (Style::Label, true, pieces) => format!(".{}", join(pieces, ".", true, escape)?),
            (Style::Label, false, pieces) => format!(".{}", join(pieces, ",", false, escape)?),
            (_, explode, pieces) => join(pieces, self.delimiter, explode, escape)?,
        })
    }

    /// Writes a value for a query, a cookie or a form. An exploded object's members become names of their own, so
    /// `is_taken` says which names belong to something else.
    pub fn pairs(
        &self,
        name: &str,
        value: &Json,
        escape: Escape,
        is_taken: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Pair>, String> {
        if self.style == Style::DeepObject {
            check_type(value, self.types)?;
            let mut pairs = Vec::new();
            return deep_pairs(name.into(), value, escape, 0, &mut pairs).map(|()| pairs);
        }
        Ok(match self.pieces(value)? {
            Pieces::List(items) if self.explode => {
                items.iter().map(|item| (name.into(), escape(item).into())).collect()
            }
            Pieces::Map(members) if self.explode => {
                if let Some((key, _)) = members.iter().find(|(key, _)| is_taken(key)) {
                    return Err(format!(
                        "cannot have the member {}, which names something else",
                        quoted(key)
                    ));
                }
                members.into_iter().map(|(key, text)| (key, escape(&text).into())).collect()
            }
            pieces => vec![(name.into(), join(pieces, self.delimiter, false, escape)?)],
        })
    }

    fn pieces(&self, value: &Json) -> Result<Pieces, String> {
        if self.style == Style::Json {
            return Ok(Pieces::One(value.text().into()));
        }
        check_type(value, self.types)?;
        Ok(match Types::of(value) {
            Types::ARRAY => {
                let text = |item: &Json| {
                    check_type(item, self.item_types)
                        .map_err(|reason| format!("has an item that {reason}"))?;
                    value::text(item).map(String::from)
                };
                Pieces::List(value::items(value)?.iter().map(text).collect::<Result<_, _>>()?)
            }
            Types::OBJECT if self.style != Style::Field => Pieces::Map(self.member_pieces(value)?),
            _ => Pieces::One(value::text(value)?.into()),
        })
    }

    fn member_pieces(&self, object: &Json) -> Result<Vec<(String, String)>, String> {
        let mut pieces = Vec::new();
        for (key, member) in value::members(object)?.iter() {
            if self.members.as_ref().is_some_and(|known| !known.contains(key)) {
                return Err(format!("has the unknown member {}", quoted(key)));
            }
            let values = match Types::of(member) {
                Types::NONE => continue,
                Types::ARRAY if self.explode => value::items(member)?,
                _ => vec![member.clone()],
            };
            for one in values {
                check_type(&one, Types::SCALARS).map_err(|reason| format!("has a member that {reason}"))?;
                pieces.push((key.into(), value::text(&one)?.into()));
            }
            if pieces.len() > MAX_ITEMS {
                return Err(TOO_MANY_ITEMS.into());
            }
        }
        Ok(pieces)
    }
}

fn join(pieces: Pieces, delimiter: &str, explode: bool, escape: Escape) -> Result<String, String> {
    let escaped: Vec<String> = match pieces {
        Pieces::One(text) => return Ok(escape(&text).into()),
        Pieces::List(items) => {
            check_pieces(&items, delimiter)?;
            items.iter().map(|item| escape(item).into()).collect()
        }
        Pieces::Map(members) => {
            let between = if explode { "=" } else { delimiter };
            check_pieces(members.iter().map(|(key, _)| key), between)?;
            check_pieces(members.iter().flat_map(|(key, text)| [key, text]), delimiter)?;
            let between = written(between, escape);
            members.iter().map(|(key, text)| format!("{}{between}{}", escape(key), escape(text))).collect()
        }
    };
    Ok(escaped.join(&written(delimiter, escape)))
}

fn written(delimiter: &str, escape: Escape) -> String {
    if matches!(delimiter, "," | ";" | "=") { delimiter.into() } else { escape(delimiter).into() }
}

/// Most servers decode a value before they split it, so escaping a delimiter would not keep an item whole.
fn check_pieces<'a>(pieces: impl IntoIterator<Item = &'a String>, delimiter: &str) -> Result<(), String> {
    if pieces.into_iter().any(|piece| piece.contains(delimiter)) {
        return Err(format!("cannot have {delimiter:?} within an item, because that separates its items"));
    }
    Ok(())
}

fn deep_pairs(
    name: String,
    value: &Json,
    escape: Escape,
    depth: usize,
    pairs: &mut Vec<Pair>,
) -> Result<(), String> {
    if depth > MAX_DEEP_OBJECT_LEVELS || name.len() > MAX_DEEP_NAME_BYTES {
        return Err("is nested too deeply".into());
    }
    match Types::of(value) {
        Types::NONE => {}
        Types::OBJECT => {
            for (key, member) in value::members(value)?.iter() {
                if key.contains(['[', ']']) {
                    return Err("cannot have a bracket in a member's name".into());
                }
                deep_pairs(format!("{name}[{key}]"), member, escape, depth + 1, pairs)?;
            }
        }
        Types::ARRAY => {
            for (index, item) in value::items(value)?.iter().enumerate() {
                deep_pairs(format!("{name}[{index}]"), item, escape, depth + 1, pairs)?;
            }
        }
        _ if pairs.len() == MAX_ITEMS => return Err(TOO_MANY_ITEMS.into()),
        _ => pairs.push((name, escape(&value::text(value)?).into())),
    }
    Ok(())
}
