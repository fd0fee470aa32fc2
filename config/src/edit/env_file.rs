//! Moving the secrets of a new upstream into the `.env` file.

use std::{collections::BTreeMap, ffi::OsStr};

use encoding_rs::UTF_8;

use super::{EditError, Form, disk::Replacement, file, mask, refuse};
use crate::{
    Input, Process, document, dotenv,
    variables::{Part, parts},
};

const HEADING: &str = "# Secrets for Portico's config. Keep this file out of version control.\n";

/// The variables that an edit adds to the `.env` file.
pub struct NewVariables<'a> {
    process: &'a Process,
    /// What the `.env` files have already.
    existing: &'a BTreeMap<String, String>,
    pub added: Vec<(String, String)>,
}

impl<'a> NewVariables<'a> {
    pub fn new(process: &'a Process, existing: &'a BTreeMap<String, String>) -> Self {
        Self { process, existing, added: Vec::new() }
    }

    /// Puts a reference in the place of each secret that the form spells out.
    pub fn take_secrets(&mut self, form: &mut Form) -> Result<(), EditError> {
        let upstream = form.name.clone();
        mask::replace_secrets(form, |label, written| match parts(written).as_slice() {
            [Part::Text(secret)] => {
                format!("${{{}}}", self.name_for(&crate::secrets::variable_for(&upstream, label), secret))
            }
            // A variable's value is not expanded, so one that holds a reference has to stay.
            _ => written.to_owned(),
        });
        if self.added.iter().any(|(_, secret)| secret.contains('\r')) {
            return refuse("A secret holds a carriage return, which a .env file cannot. Leave that out.");
        }
        Ok(())
    }

    /// The first name from `stem` on that is free, or that has this very secret already.
    fn name_for(&mut self, stem: &str, secret: &str) -> String {
        let mut name = stem.to_owned();
        for number in 2_u64.. {
            let added = self.added.iter().find(|(added, _)| *added == name).map(|(_, value)| value);
            match added.or(self.existing.get(&name)) {
                // The process's own variables win over the file's.
                _ if self.process.variables.contains_key(OsStr::new(&name)) => {}
                Some(value) if value == secret => break,
                Some(_) => {}
                None => {
                    self.added.push((name.clone(), secret.to_owned()));
                    break;
                }
            }
            name = format!("{stem}_{number}");
        }
        name
    }

    /// The file with the new variables at its end, unless there are none.
    pub fn appended_to(&self, (path, bytes): &Input) -> Result<Option<Replacement>, EditError> {
        if self.added.is_empty() {
            return Ok(None);
        }
        if bytes.is_none() && path.exists() {
            return refuse(format_args!(
                "{} is no file that could take the secrets. Name one with --env-file.",
                path.display()
            ));
        }
        let mut text =
            document::with_line_feeds(&UTF_8.decode(bytes.as_deref().unwrap_or(HEADING.as_bytes())).0);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        text.extend(self.added.iter().map(|(name, secret)| dotenv::line(name, secret)));
        Ok(Some(file::replacement(path, bytes.as_deref(), Some(&text))))
    }
}
