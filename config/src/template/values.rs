//! What the personal variables stand for, and why one may stand for nothing.

use std::{collections::BTreeMap, error::Error, sync::Arc};

use portico_protocol::Caller;
use serde_json::Value;

use super::{Variable, place::Place};

/// One caller's values for `${caller.secrets.*}`, by name.
pub type SecretValues = BTreeMap<String, String>;

/// Why a template has no value for a caller. Its text is for that caller, and never holds a value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FillError {
    /// The caller has no secret of this name.
    #[error("the caller has no value for the secret `{0}`")]
    MissingSecret(String),
    /// The caller's secret cannot stand where the config puts it.
    #[error("the caller's secret `{name}` {reason}")]
    #[expect(missing_docs, reason = "the message says what the fields are")]
    UnfitSecret { name: String, reason: &'static str },
    /// The caller has no value for this variable.
    #[error("the caller has no {0}")]
    Missing(String),
    /// The caller's value cannot stand where the config puts it.
    #[error("the caller's value for `{variable}` {reason}")]
    #[expect(missing_docs, reason = "the message says what the fields are")]
    Unfit { variable: String, reason: &'static str },
    /// The gateway's key is out of reach.
    #[error("the gateway cannot sign `${{caller.jwt}}`")]
    Unsigned(#[source] Arc<dyn Error + Send + Sync>),
}

impl FillError {
    /// The secret that the caller has to store, or store again, if that is what it takes.
    pub fn secret(&self) -> Option<&str> {
        match self {
            Self::MissingSecret(name) | Self::UnfitSecret { name, .. } => Some(name),
            Self::Missing(_) | Self::Unfit { .. } | Self::Unsigned(_) => None,
        }
    }
}

/// All that is known of one caller of one upstream.
#[derive(Clone, Copy)]
pub(crate) struct PersonalValues<'a> {
    pub caller: &'a Caller,
    pub secrets: &'a SecretValues,
    pub jwt: Option<&'a str>,
}

impl PersonalValues<'_> {
    /// The text that stands for a variable in this place.
    pub(super) fn text(self, variable: &Variable, place: Place) -> Result<String, FillError> {
        let missing = |what: &str| FillError::Missing(format!("{what} for `{variable}`"));
        let unfit = |reason| FillError::Unfit { variable: variable.to_string(), reason };
        let identity = |text: &str| place.identity(&[text.to_owned()], false).map_err(unfit);
        match variable {
            Variable::Dir => Err(missing("folder")),
            Variable::Jwt => self.jwt.map(str::to_owned).ok_or_else(|| missing("token")),
            Variable::Name => identity(self.caller.lasting_name()),
            Variable::Email => identity(self.caller.email().ok_or_else(|| missing("verified address"))?),
            Variable::Claim(name) => {
                let claim = self.caller.claim(name).ok_or_else(|| missing("claim"))?;
                let items = items(claim).ok_or_else(|| unfit("is not text, a number or a list of them"))?;
                if items.is_empty() {
                    return Err(missing("claim"));
                }
                place.identity(&items, claim.is_array()).map_err(unfit)
            }
            Variable::Secret(name) => secret_text(name, self.secrets.get(name).map_or("", |it| it), place),
        }
    }
}

pub(super) fn secret_text(name: &str, value: &str, place: Place) -> Result<String, FillError> {
    if value.trim().is_empty() {
        return Err(FillError::MissingSecret(name.to_owned()));
    }
    place.secret(value).map_err(|reason| FillError::UnfitSecret { name: name.to_owned(), reason })
}

/// A claim's one value or many, without the blank ones. `None` if it has more structure than a list.
fn items(claim: &Value) -> Option<Vec<String>> {
    let values = claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice);
    let texts = values.iter().map(|value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null => Some(String::new()),
        Value::Array(_) | Value::Object(_) => None,
    });
    texts.filter(|text| text.as_ref().is_none_or(|text| !text.trim().is_empty())).collect()
}
