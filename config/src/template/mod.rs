//! Values that differ from caller to caller, such as `${caller.dir}/memory.jsonl` or `Bearer ${caller.secrets.key}`.
//!
//! A child's values are filled in two steps. The *personal* variables come first, and may refuse the call.
//! `${caller.dir}` follows when the process starts and its folder has been made.

mod headers;
mod place;
mod values;
mod variable;

use std::{
    ffi::OsString,
    fmt,
    path::{self, Component, Path, PathBuf},
};

use self::place::Place;
pub use self::{
    headers::{CALLER_JWT_PREFIX, HeaderTemplates, JwtParties},
    values::{FillError, SecretValues},
};
pub(crate) use self::{place::Setting, values::PersonalValues, variable::Variable};
use crate::{debug::debug_only, variables::Expanded};

/// What `${caller.dir}` stands for, for one caller of one upstream.
#[derive(Clone, Copy)]
pub struct CallerValues<'a> {
    /// The caller's private folder.
    pub dir: &'a Path,
}

impl CallerValues<'_> {
    /// Values that leave each variable as it is written, for where there is no caller.
    pub fn as_written() -> Self {
        Self { dir: Path::new("${caller.dir}") }
    }
}

/// A value whose environment variables are filled in, and whose `${caller.*}` variables are still to be.
///
/// It is kept in pieces, so no text that has been filled in is ever searched for variables again.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Template(Vec<Piece>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Piece {
    Text(OsString),
    Variable(Variable),
}

// Its text may be a secret.
debug_only!(Template {});

impl Template {
    /// The value that is this text for every caller.
    pub fn literal(text: impl Into<OsString>) -> Self {
        Self(vec![Piece::Text(text.into())])
    }

    /// Cuts an expanded value at its caller's variables. `None` if one of them does not exist.
    pub(crate) fn parse(Expanded { text, caller_variables, .. }: &Expanded) -> Option<Self> {
        let mut pieces = Vec::new();
        let mut end = 0;
        for place in caller_variables {
            let variable = Variable::parse(&text[place.clone()])?;
            pieces.extend([Piece::Text(text[end..place.start].into()), Piece::Variable(variable)]);
            end = place.end;
        }
        pieces.push(Piece::Text(text[end..].into()));
        Some(Self(pieces))
    }

    /// Whether it differs from caller to caller.
    pub fn varies(&self) -> bool {
        self.variables().next().is_some()
    }

    /// Whether it holds a caller's credential, or says who the caller is.
    pub fn is_personal(&self) -> bool {
        self.variables().any(Variable::is_personal)
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.indexed_variables().map(|(_, variable)| variable)
    }

    fn indexed_variables(&self) -> impl Iterator<Item = (usize, &Variable)> {
        self.0.iter().enumerate().filter_map(|(index, piece)| match piece {
            Piece::Variable(variable) => Some((index, variable)),
            Piece::Text(_) => None,
        })
    }

    fn place(&self, index: usize, setting: Setting) -> Place {
        // The name of a claim may be a URL, which must not pass for text around this variable.
        let outline = |pieces: &[Piece]| -> String {
            let texts = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => text.to_string_lossy(),
                Piece::Variable(Variable::Dir) => "${caller.dir}".into(),
                Piece::Variable(_) => "${caller}".into(),
            });
            texts.collect()
        };
        Place::between(&outline(&self.0[..index]), &outline(&self.0[index + 1..]), setting)
    }

    /// The same value with one caller's personal variables filled in.
    pub(crate) fn for_caller(&self, values: PersonalValues<'_>, setting: Setting) -> Result<Self, FillError> {
        let mut filled = self.clone();
        for (index, variable) in self.indexed_variables().filter(|(_, variable)| variable.is_personal()) {
            filled.0[index] = Piece::Text(values.text(variable, self.place(index, setting))?.into());
        }
        Ok(filled)
    }

    /// The same value with this text for each personal variable.
    pub(crate) fn with_placeholder(&self, text: &str) -> Self {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Variable(variable) if variable.is_personal() => Piece::Text(text.into()),
            other => other.clone(),
        });
        Self(pieces.collect())
    }

    /// Fails if this value of a secret could not be filled in.
    pub(crate) fn check_secret(&self, name: &str, value: &str, setting: Setting) -> Result<(), FillError> {
        let mut uses = self.indexed_variables().filter(|(_, variable)| variable.secret() == Some(name));
        uses.try_for_each(|(index, _)| values::secret_text(name, value, self.place(index, setting)).map(drop))
    }

    /// Whether it is `${caller.dir}`, or a path below that.
    pub fn is_in_caller_dir(&self) -> bool {
        let [Piece::Text(before), Piece::Variable(Variable::Dir), Piece::Text(after)] = &self.0[..] else {
            return false;
        };
        before.is_empty()
            && after.to_string_lossy().chars().next().is_none_or(path::is_separator)
            && Path::new(after).components().all(|step| step != Component::ParentDir)
    }

    /// The value for one caller. A personal variable that is still in it stays as it is written.
    pub fn fill(&self, values: CallerValues<'_>) -> OsString {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Variable(Variable::Dir) => values.dir.into(),
            Piece::Variable(personal) => personal.to_string().into(),
        });
        pieces.collect()
    }

    /// The path for one caller.
    pub fn fill_path(&self, values: CallerValues<'_>) -> PathBuf {
        self.fill(values).into()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fill(CallerValues::as_written()).display().fmt(f)
    }
}
