//! The `${caller.*}` variables.

use std::fmt;

use crate::value;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Variable {
    Dir,
    Name,
    Email,
    Claim(String),
    Secret(String),
    Jwt,
}

impl Variable {
    /// The variable that is written exactly like this, braces included.
    pub fn parse(written: &str) -> Option<Self> {
        let name = written.strip_prefix("${caller.")?.strip_suffix('}')?;
        // A claim's name may be a URL. `:-` would begin a default, which none of these takes.
        let is_claim = |claim: &str| {
            !claim.is_empty()
                && !claim.contains(":-")
                && !claim.contains(|c: char| c.is_whitespace() || c.is_control() || "${}".contains(c))
        };
        match (name, name.split_once('.')) {
            ("dir", _) => Some(Self::Dir),
            ("name", _) => Some(Self::Name),
            ("email", _) => Some(Self::Email),
            ("jwt", _) => Some(Self::Jwt),
            (_, Some(("claims", claim))) if is_claim(claim) => Some(Self::Claim(claim.to_owned())),
            (_, Some(("secrets", secret))) => value::name(secret).ok().map(Self::Secret),
            _ => None,
        }
    }

    /// Whether it is a credential or says who is calling, as all but the folder do.
    pub fn is_personal(&self) -> bool {
        *self != Self::Dir
    }

    pub fn secret(&self) -> Option<&str> {
        if let Self::Secret(name) = self { Some(name) } else { None }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, member) = match self {
            Self::Dir => ("dir", ""),
            Self::Name => ("name", ""),
            Self::Email => ("email", ""),
            Self::Jwt => ("jwt", ""),
            Self::Claim(claim) => ("claims.", &**claim),
            Self::Secret(secret) => ("secrets.", &**secret),
        };
        write!(f, "${{caller.{name}{member}}}")
    }
}
