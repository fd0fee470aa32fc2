//! Authorization codes.

use std::time::{Duration, SystemTime};

use portico_protocol::random_id;
use portico_store::{Change, Store, Table};
use serde::{Deserialize, Serialize};

use super::{Person, fault::Fault, hashed, parameters::Parameters, request::Request};

/// Long enough to paste a URL from one machine into another.
const LIFETIME: Duration = Duration::from_secs(300);

#[derive(Clone, Serialize, Deserialize)]
pub struct Code {
    pub request: Request,
    pub person: Person,
    /// The grant that it has become.
    pub spent_on: Option<String>,
}

pub struct Codes(Table<Code>);

impl Codes {
    pub fn new(store: &Store) -> Self {
        Self(store.table("codes"))
    }

    pub async fn issue(&self, request: &Request, person: Person) -> Result<String, Fault> {
        let (code, record) = (random_id(), Code { request: request.clone(), person, spent_on: None });
        self.0.put(&hashed(&code), &record, Some(SystemTime::now() + LIFETIME)).await?;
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
    ) -> Result<Code, Fault> {
        let (key, verifier) = (hashed(form.required("code")?), form.required("code_verifier")?);
        let judge = |found: Option<Code>| {
            let code = found.ok_or("The code is unknown or has expired")?;
            match &code.request {
                Request { recipient, .. } if recipient.client_id != client_id => {
                    Err("The code is another client's")
                }
                // OAuth 2.1 lets a client leave it out, since PKCE does its work.
                Request { recipient, .. }
                    if form.get("redirect_uri").is_some_and(|uri| uri != recipient.redirect_uri) =>
                {
                    Err("The redirect_uri is not the one that the code was sent to")
                }
                Request { challenge, .. }
                    if !(43..=128).contains(&verifier.len()) || hashed(verifier) != *challenge =>
                {
                    Err("The code_verifier is wrong")
                }
                _ => Ok(code),
            }
        };
        let spend = |found| match judge(found) {
            Ok(code) if code.spent_on.is_none() && fits(&code) => (
                Change::Put(
                    Code { spent_on: Some(grant.to_owned()), ..code.clone() },
                    Some(SystemTime::now() + LIFETIME),
                ),
                Ok(code),
            ),
            judged => (Change::Keep, judged),
        };
        self.0.update(&key, spend).await?.map_err(Fault::grant)
    }
}
