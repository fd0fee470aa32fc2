//! The callers of one configuration, as the owners of records.

use std::{collections::HashMap, sync::Arc, time::SystemTime};

use portico_config::{Access, Config, Login, UpstreamConfig};
use portico_oauth::hashed;

use super::{Owner, record_key};

/// The kinds of caller, by how their names begin, that a configuration does not name one by one.
const UNLISTED_KINDS: [&str; 4] = [Login::OIDC, "oauth:", "oauth-client:", "admin:"];

#[derive(Default)]
pub struct Roster {
    pub access: Arc<Access>,
    pub upstreams: Vec<Arc<UpstreamConfig>>,
    /// The callers with a token or a password in the configuration, by name.
    listed: HashMap<String, Listed>,
    /// Their names, by their lasting names.
    names: HashMap<String, String>,
}

struct Listed {
    lasting_name: String,
    credential: String,
}

impl Roster {
    pub fn of(config: &Config) -> Self {
        let access = Arc::clone(&config.access);
        let tokens = access.tokens.iter().map(|token| (token.caller.clone(), hex::encode(token.sha256)));
        let users = access.login().into_iter().flat_map(|login| &login.users);
        let users = users.map(|user| ([Login::USER, &user.name].concat(), user.password_hash.clone()));
        let listed = tokens.chain(users).map(|(name, credential)| {
            let listed = Listed { lasting_name: access.lasting_name(&name), credential: hashed(&credential) };
            (name, listed)
        });
        let listed: HashMap<_, _> = listed.collect();
        let names = listed.iter().map(|(name, listed)| (listed.lasting_name.clone(), name.clone())).collect();
        Self { access, upstreams: config.upstreams.clone(), listed, names }
    }

    pub fn upstream(&self, name: &str) -> Option<&UpstreamConfig> {
        self.upstreams.iter().find(|upstream| upstream.name == name).map(Arc::as_ref)
    }

    pub fn lasting_name<'a>(&'a self, caller: &'a str) -> &'a str {
        self.listed.get(caller).map_or(caller, |listed| &listed.lasting_name)
    }

    /// The name by which the owner of a record calls now.
    pub fn name_of<'a>(&'a self, owner: &'a Owner) -> &'a str {
        self.names.get(&owner.caller).unwrap_or(&owner.caller)
    }

    pub fn key(&self, upstream: &str, caller: &str) -> String {
        record_key(upstream, self.lasting_name(caller))
    }

    /// The owner of what this caller would store now.
    pub fn owner(&self, upstream: &str, server: String, caller: &str) -> Owner {
        let issuer = match caller.split_once(':') {
            Some(("oidc", _)) => self.access.login().and_then(|login| Some(&login.oidc.as_ref()?.issuer)),
            Some(("oauth" | "oauth-client", _)) => self.access.oauth.as_ref().map(|oauth| &oauth.issuer),
            _ => None,
        };
        Owner {
            upstream: upstream.to_owned(),
            server,
            caller: self.lasting_name(caller).to_owned(),
            issuer: issuer.cloned(),
            credential: self.listed.get(caller).map(|listed| listed.credential.clone()),
            was_removed: false,
            since: SystemTime::now(),
        }
    }

    fn current(&self, owner: &Owner) -> Owner {
        Owner { since: owner.since, ..self.owner(&owner.upstream, owner.server.clone(), self.name_of(owner)) }
    }

    /// Without authentication, as under `--stdio`, the configuration says nothing of who has been removed.
    fn has_removed(&self, owner: &Owner) -> bool {
        self.access.is_required()
            && !self.names.contains_key(&owner.caller)
            && !UNLISTED_KINDS.iter().any(|kind| owner.caller.starts_with(kind))
    }

    /// Whether the owner of a record is still a caller, as far as the configuration can tell.
    pub fn has(&self, owner: &Owner) -> bool {
        !self.has_removed(owner) && owner.is_same_caller(&self.current(owner))
    }

    /// The owner as it should be stored from now on, if that differs: marked as removed, or with a new credential.
    pub fn revised(&self, owner: &Owner) -> Option<Owner> {
        let revised = match self.has_removed(owner) {
            true => Owner { was_removed: true, ..owner.clone() },
            false => Some(self.current(owner)).filter(|current| owner.is_same_caller(current))?,
        };
        (revised != *owner).then_some(revised)
    }
}
