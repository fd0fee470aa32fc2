//! Turns an upstream's edit form into an edit, merging it with any change that the file has had since.

use std::sync::Arc;

use http::StatusCode;
use portico_config::edit::{Edit, EditError, Form};

use super::form;
use crate::admin::{Admin, AdminError, Result, fields::Fields};

pub struct Submitted {
    pub edit: Edit,
    /// The version of the file that the edit was worked out for.
    pub version: String,
    /// How saving the edit would undo someone else's, unless the page has been told so already.
    pub conflict: Option<AdminError>,
}

impl Submitted {
    pub async fn read(admin: &Arc<Admin>, name: String, fields: &Fields) -> Result<Self> {
        let file = admin.editor.file().await?;
        if let Some(why) = &file.read_only {
            return Err(EditError::ReadOnly(why.clone()).into());
        }
        let is_outdated = fields.get("version") != file.version;
        let current = file.upstream(&name);
        let shown = serde_json::from_str::<Form>(fields.get("shown")).ok();
        let shown = shown.or_else(|| current.filter(|_| !is_outdated).cloned()).ok_or(EditError::Conflict)?;
        let typed = form::read(fields, &shown)?;

        let (edit, conflict) = match current {
            Some(current) => {
                let (form, clashes) = typed.merged(&shown, current);
                let conflict = (!clashes.is_empty()).then(|| {
                    format!(
                        "Since this page was loaded, the file has changed in what you changed too: {}. Nothing was \
                         saved. Save again to replace that with what you typed.",
                        clashes.join(", ")
                    )
                });
                (Edit::Change { name, form }, conflict)
            }
            None => {
                let conflict = format!(
                    "Since this page was loaded, {name} has been removed from the file or renamed. Nothing was saved. \
                     Save again to add it as it is here."
                );
                (Edit::Add(typed), Some(conflict))
            }
        };
        let conflict = conflict.filter(|_| is_outdated).map(|text| AdminError {
            status: StatusCode::CONFLICT,
            text,
            version: Some(file.version.clone()),
        });
        Ok(Self { edit, version: file.version, conflict })
    }
}
