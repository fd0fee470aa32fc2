//! Profiles: named sets of tools, each with an endpoint of its own.

use portico_protocol::{CatalogMode, Rules};

use super::{Field, Table, declare::declare, gateway::CATALOG_MODES, rules};
use crate::{Result, value};

declare! {
    /// What `/mcp/<name>` shows, of all that a caller may use.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Profile, read from (table, gateway_mode: CatalogMode) {
        /// Unique among profiles and upstreams; 1 to 64 of A-Za-z0-9_-.
        name: String { shape: Text; parse: value::name; required: "a profile needs a `name`"; }
        /// What it has.
        rules: Rules { read: rules::read(table)?; }
        /// upstream or upstream/tool patterns that it has.
        allow { shape: List(&Text); part_of: rules; }
        /// Patterns that it leaves out.
        deny { shape: List(&Text); part_of: rules; }
        /// Which of its tools clients see listed.
        catalog_mode: CatalogMode { one_of: CATALOG_MODES; default: gateway_mode; }
        /// What clients are told in place of the upstreams' instructions.
        instructions: Option<String> {
            shape: Text; read: table.get("instructions").map(Field::text).transpose()?;
        }
    }
}

pub(super) fn read_all(gateway: &Table<'_>, gateway_mode: CatalogMode) -> Result<Vec<Profile>> {
    let mut profiles: Vec<Profile> = Vec::new();
    for field in gateway.items("profiles")? {
        let table = field.table()?;
        let profile = Profile::read(&table, gateway_mode)?;
        if profiles.iter().any(|other| other.name == profile.name) {
            return Err(table.error(format_args!("there is already a profile named `{}`", profile.name)));
        }
        profiles.push(profile);
    }
    Ok(profiles)
}
