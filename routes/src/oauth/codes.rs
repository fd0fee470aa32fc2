//! Authorization codes.

use std::time::{Duration, SystemTime};

use portico_oauth::hashed;
use portico_protocol::random_id;
use portico_store::{Change, Store, Table};
use serde::{Deserialize, Serialize};

use super::{
    Person,
    error::{OAuthError, OAuthResult},
    parameters::Parameters,
    request::AuthRequest,
};

/// Long enough to paste a URL from one machine into another.
const CODE_LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Serialize, Deserialize)]
pub struct Code {
    pub request: AuthRequest,
    pub person: Person,
    /// The id of the grant for which the code has been redeemed.
    pub spent_on: Option<String>,
}

pub struct Codes(Table<Code>);

impl Codes {
    pub fn new(store: &Store) -> Self {
        Self(store.table("codes"))
    }

    pub async fn issue(&self, request: &AuthRequest, person: Person) -> OAuthResult<String> {
        let code = random_id();
        let record = Code { request: request.clone(), person, spent_on: None };
        self.0.put(&hashed(&code), &record, Some(SystemTime::now() + CODE_LIFETIME)).await?;
        Ok(code)
    }

    /// Forgets the codes that this caller has yet to spend.
    pub async fn withdraw(&self, caller: &str) -> portico_store::Result<()> {
        for (key, code) in self.0.list().await? {
            if code.spent_on.is_none() && code.person.is_named(caller) {
                self.0.remove(&key).await?;
            }
        }
        Ok(())
    }

    /// Marks a code that `fits` as spent on `grant`, and returns it as it was before. A try that does not prove its right
    /// to the code changes nothing, so whoever has merely seen one cannot spoil it.
    pub async fn spend(
        &self,
        client_id: &str,
        form: &Parameters,
        grant: &str,
        fits: impl Fn(&Code) -> bool,
    ) -> OAuthResult<Code> {
        let key = hashed(form.required("code")?);
        let verifier = form.required("code_verifier")?;
        let check = |found: Option<Code>| {
            let code = found.ok_or("The code is unknown or has expired")?;
            let AuthRequest { recipient, challenge, .. } = &code.request;
            if recipient.client_id != client_id {
                return Err("The code is another client's");
            }
            // OAuth 2.1 lets a client leave out the redirect URI, since PKCE does its work.
            if form.get("redirect_uri").is_some_and(|uri| uri != recipient.redirect_uri) {
                return Err("The redirect_uri is not the one that the code was sent to");
            }
            let is_verified = (43..=128).contains(&verifier.len()) && hashed(verifier) == *challenge;
            is_verified.then_some(code).ok_or("The code_verifier is wrong")
        };
        let spend = |found| match check(found) {
            Ok(code) if code.spent_on.is_none() && fits(&code) => {
                let spent = Code { spent_on: Some(grant.to_owned()), ..code.clone() };
                (Change::Put(spent, Some(SystemTime::now() + CODE_LIFETIME)), Ok(code))
            }
            checked => (Change::Keep, checked),
        };
        self.0.update(&key, spend).await?.map_err(OAuthError::invalid_grant)
    }
}
