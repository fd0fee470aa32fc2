//! Who has signed in, and whether the configuration still lets them in.

use portico_config::{Access, Allow, GOOGLE, Kept, Login, User};
use portico_oauth::{hashed, token::Claims};
use portico_protocol::{Caller, CallerDetails};
use serde::{Deserialize, Serialize};

/// Someone who has proved who they are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Person {
    /// Their name as a caller.
    pub name: String,
    proof: Proof,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Proof {
    /// A digest of the password's hash, so that a new password signs everyone out who had the old one.
    Password(String),
    Provider {
        issuer: String,
        claims: Claims,
    },
}

impl Person {
    pub(super) fn user(user: &User) -> Self {
        Self { name: [Login::USER, &user.name].concat(), proof: Proof::Password(hashed(&user.password_hash)) }
    }

    /// `claims` has an `email` only if it is verified. The address makes the name readable, and the subject makes it
    /// unique, since addresses change hands.
    pub(super) fn at_provider(issuer: &str, subject: &str, claims: Claims) -> Self {
        let email = claims.identifier("email").map(|email| format!("{email}/")).unwrap_or_default();
        Self {
            name: [Login::OIDC, &email, subject].concat(),
            proof: Proof::Provider { issuer: issuer.to_owned(), claims },
        }
    }

    /// Whether this is their name as a caller. A user's may be in any case, as it may when they sign in.
    pub(super) fn is_named(&self, caller: &str) -> bool {
        self.name == caller || !self.is_from_provider() && self.name.eq_ignore_ascii_case(caller)
    }

    pub(super) fn is_from_provider(&self) -> bool {
        matches!(self.proof, Proof::Provider { .. })
    }

    /// What their access tokens carry for upstreams. For a user, the config has it.
    pub(super) fn details(&self, kept: &Kept) -> CallerDetails {
        match &self.proof {
            Proof::Password(_) => CallerDetails::default(),
            Proof::Provider { claims, .. } => claims.details(kept, true),
        }
    }

    /// The `clients` entries that apply to them, if there are any, or why they are not admitted.
    pub fn entry(&self, access: &Access) -> Result<Option<String>, &'static str> {
        let login = access.login().ok_or("signing in is off")?;
        let entry = match &self.proof {
            Proof::Password(digest) => {
                let user = login.user(&self.name).ok_or("the user has been removed")?;
                if hashed(&user.password_hash) != *digest {
                    return Err("the password has changed");
                }
                Claims::of_user(user).entry(&access.claim_rules)
            }
            Proof::Provider { issuer, claims } => {
                let provider = login.oidc.as_ref().filter(|oidc| oidc.issuer == *issuer);
                admit(&provider.ok_or("the provider has changed")?.allow, issuer, claims)?;
                claims.entry(&access.claim_rules)
            }
        };
        entry.ok_or("the account's claims match no entry in clients")
    }

    /// The caller that they are, with their address for a page to show, or why they are not admitted.
    pub(crate) fn caller(&self, access: &Access) -> Result<Caller, &'static str> {
        let email = match &self.proof {
            Proof::Password(_) => None,
            Proof::Provider { claims, .. } => claims.identifier("email").map(str::to_owned),
        };
        let caller = Caller::with_entry(&self.name, self.entry(access)?.as_deref());
        Ok(caller.with_details(CallerDetails { email, ..CallerDetails::default() }))
    }
}

/// Whether `login.oidc.allow` lets an account in, or why not.
fn admit(allow: &Allow, issuer: &str, claims: &Claims) -> Result<(), &'static str> {
    if !allow.claims.is_empty() && claims.satisfy(&allow.claims) {
        return Ok(());
    }
    let no_email = "login.oidc.allow does not match the account, which has no verified e-mail address";
    let email = claims.identifier("email").ok_or(no_email)?;
    if allow.lists_address(email) {
        return Ok(());
    }
    let domain = email.rsplit_once('@').map(|(_, domain)| domain).filter(|domain| allow.lists_domain(domain));
    let domain = domain.ok_or("login.oidc.allow does not match the account")?;
    // Anyone who once had mail at a domain can keep a personal Google account under that address. Only `hd` says
    // that the domain's owner manages the account.
    let is_gmail = ["gmail.com", "googlemail.com"].iter().any(|own| domain.eq_ignore_ascii_case(own));
    if issuer != GOOGLE || is_gmail {
        return Ok(());
    }
    match claims.identifier("hd") {
        Some(organization) if allow.lists_domain(organization) => Ok(()),
        Some(_) => Err("the Google account's organization, its hd claim, is not in login.oidc.allow.domains"),
        None => Err(
            "the Google account has no hd claim, so it is a personal one, which login.oidc.allow.domains does not let in",
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_domain_is_matched_whole_and_in_any_case() {
        let allow = Allow {
            emails: vec!["ada@mail.example".into()],
            domains: vec!["example.com".into()],
            claims: vec![],
        };
        let admits = |email| {
            let claims = serde_json::from_value(json!({"email": email})).unwrap();
            admit(&allow, "https://id.example.com", &claims).is_ok()
        };
        for listed in ["Ada@Mail.example", "bob@EXAMPLE.com"] {
            assert!(admits(listed), "{listed}");
        }
        for other in [
            "bob@mail.example",
            "bob@evilexample.com",
            "bob@sub.example.com",
            "example.com",
            "a@example.com@evil.example",
            "bob@example.com.evil.example",
        ] {
            assert!(!admits(other), "{other}");
        }
    }
}
