//! What a sign-in asks of the issuer, beyond what every OAuth request has.

use std::collections::BTreeMap;

use portico_config::{GOOGLE, UpstreamOAuth};

use super::{discovery::Discovery, session::Scopes};

const OFFLINE: &str = "offline_access";

/// The scopes to ask for, with the one that brings a refresh token if the issuer has it.
pub fn with_offline_access(scopes: &Scopes, found: &Discovery) -> Scopes {
    // On its own, that scope would displace the scopes that the issuer grants when none is asked for.
    let is_wanted = !scopes.is_empty() && found.metadata.lists("scopes_supported", OFFLINE);
    scopes.clone().with(is_wanted.then_some(OFFLINE))
}

/// The further parameters of the page to which the person is sent.
pub fn parameters<'a>(
    settings: &'a UpstreamOAuth,
    found: &'a Discovery,
    asked: &Scopes,
) -> BTreeMap<&'a str, &'a str> {
    let mut parameters = BTreeMap::from([("resource", found.resource.as_str())]);
    // OpenID Connect ignores `offline_access` without this prompt. Entra ID, which names its cloud, does not, and
    // would refuse the prompt to everyone whose administrator consents for them.
    if asked.iter().any(|scope| scope == OFFLINE) && found.metadata.text("cloud_instance_name").is_none() {
        parameters.insert("prompt", "consent");
    }
    // Google gives a refresh token only if asked in this way, and without the prompt only at the first sign-in.
    if found.issuer == GOOGLE {
        parameters.extend([("access_type", "offline"), ("prompt", "consent")]);
    }
    parameters.extend(settings.authorize_params.iter().map(|(name, value)| (name.as_str(), value.as_str())));

    parameters
}
