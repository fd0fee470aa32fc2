//! Values that differ from caller to caller, such as `${caller.dir}/memory.jsonl`.

use std::{
    ffi::OsString,
    fmt,
    path::{self, Component, Path, PathBuf},
};

use crate::{debug::debug_only, variables::Expanded};

/// Each variable, as it is written.
const VARIABLES: [(&str, CallerVariable); 1] = [("${caller.dir}", CallerVariable::Dir)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum CallerVariable {
    Dir,
}

/// What the `${caller.*}` variables stand for, for one caller of one upstream.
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
    Variable(CallerVariable),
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
            let (_, variable) =
                VARIABLES.into_iter().find(|(written, _)| *written == &text[place.clone()])?;
            pieces.extend([Piece::Text(text[end..place.start].into()), Piece::Variable(variable)]);
            end = place.end;
        }
        pieces.push(Piece::Text(text[end..].into()));
        Some(Self(pieces))
    }

    /// Whether it differs from caller to caller.
    pub fn varies(&self) -> bool {
        self.0.iter().any(|piece| matches!(piece, Piece::Variable(_)))
    }

    /// Whether it is `${caller.dir}`, or a path below that.
    pub fn is_in_caller_dir(&self) -> bool {
        let [Piece::Text(before), Piece::Variable(CallerVariable::Dir), Piece::Text(after)] = &self.0[..]
        else {
            return false;
        };
        before.is_empty()
            && after.to_string_lossy().chars().next().is_none_or(path::is_separator)
            && Path::new(after).components().all(|step| step != Component::ParentDir)
    }

    /// The value for one caller.
    pub fn fill(&self, values: CallerValues<'_>) -> OsString {
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.as_os_str(),
            Piece::Variable(CallerVariable::Dir) => values.dir.as_os_str(),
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
