//! A person's lasting consent to one client, and the refresh token that goes with it.
//!
//! A refresh token is `<family>.<secret>`. The family never changes, and its digest is the grant's id. So any
//! token with the right family and a wrong secret is one that has been used before, however long ago.
//!
//! The answer to a refresh can be lost, so a token works until its successor has been used. A late retry gets a
//! successor of its own, and the first of them to be used ends the others. If a thief and the client got the same
//! one, they could go on taking turns, and neither would ever present a dead token.

use std::{
    cmp::Reverse,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_oauth::{hashed, token::revoke_tokens};
use portico_protocol::random_id;
use portico_store::{Change, Result, Store, Table};
use portico_telemetry::Incident;
use serde::{Deserialize, Serialize};

use super::{
    Person,
    codes::{Code, Codes},
    grant_index::GrantIndex,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// How long a grant lasts unused.
pub const IDLE_LIFETIME: Duration = DAY.saturating_mul(90);
/// The provider is asked only at sign-in, so this is how long an account outlives its removal there.
const PROVIDER_LIFETIME: Duration = DAY.saturating_mul(30);
/// How long a replaced token still works, for a client that refreshed twice at once.
const REPLACED_TOKEN_LIFETIME: Duration = Duration::from_secs(30);
const MAX_IN_GRACE: usize = 8;
const MAX_UNUSED: usize = 8;
const MAX_PER_PERSON: usize = 100;

/// What one person has allowed one client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// Who signed in.
    pub person: Person,
    /// The client that holds the grant.
    pub client_id: String,
    /// What that client calls itself. It may be empty.
    pub client_name: String,
    /// The URL to which the grant gives access.
    pub resource: String,
    /// When the person signed in.
    pub created: SystemTime,
    /// When the refresh token was last replaced.
    pub refreshed: SystemTime,
    /// When the grant ends, unless it is refreshed.
    pub expires: SystemTime,
    token_hash: String,
    /// The hashes of the tokens before, latest first, with when each was replaced.
    replaced: Vec<(String, SystemTime)>,
    /// The hashes of the earlier successors of the last token that was replaced, latest first. None has been used.
    #[serde(default)]
    unused: Vec<String>,
    /// How many late retries there have been. It makes each one's successor differ.
    #[serde(default)]
    retries: u64,
}

/// What a refresh token is to its grant.
enum Presented {
    /// The latest token.
    Current,
    /// A successor that was given out before the latest, for the same token.
    Unused,
    /// A token that has been replaced this many times, a moment ago.
    InGrace(usize),
    /// A token that was replaced longer ago, by a successor that nobody has used.
    Retried,
}

impl Grant {
    /// `None` if the token is dead.
    fn classify(&self, hash: &String, now: SystemTime) -> Option<Presented> {
        if *hash == self.token_hash {
            return Some(Presented::Current);
        }
        if self.unused.contains(hash) {
            return Some(Presented::Unused);
        }
        let position = self.replaced.iter().position(|(known, _)| known == hash)?;
        if now < self.replaced[position].1 + REPLACED_TOKEN_LIFETIME {
            return Some(Presented::InGrace(position + 1));
        }
        (position == 0).then_some(Presented::Retried)
    }

    /// Takes a refresh token, and returns what becomes of the grant and the token to use from now on.
    fn refresh(
        mut self,
        token: &RefreshToken,
        store: &Store,
        now: SystemTime,
    ) -> Result<(Change<Self>, Option<RefreshToken>)> {
        let hash = hashed(&token.0);
        match self.classify(&hash, now) {
            None => return Ok((Change::Keep, None)),
            Some(Presented::InGrace(age)) => {
                let current = (0..age).try_fold(token.clone(), |token, _| token.next(store, self.retries))?;
                return Ok((Change::Keep, Some(current)));
            }
            Some(Presented::Current) => self.unused.clear(),
            Some(Presented::Unused) => {
                self.unused.clear();
                self.replaced.clear();
            }
            Some(Presented::Retried) => {
                self.unused.insert(0, self.token_hash.clone());
                self.unused.truncate(MAX_UNUSED);
                self.replaced.clear();
                self.retries += 1;
            }
        }
        let next = token.next(store, self.retries)?;
        self.token_hash = hashed(&next.0);
        self.replaced.insert(0, (hash, now));
        self.replaced.truncate(MAX_IN_GRACE);
        self.refreshed = now;
        if !self.person.is_from_provider() {
            self.expires = now + IDLE_LIFETIME;
        }
        let expires = Some(self.expires);
        Ok((Change::Put(self, expires), Some(next)))
    }
}

#[derive(Clone)]
pub struct RefreshToken(pub String);

impl RefreshToken {
    pub fn generate() -> Self {
        Self(format!("{}.{}", random_id(), random_id()))
    }

    fn family(&self) -> &str {
        self.0.split('.').next().unwrap_or_default()
    }

    /// The id of the token's grant. People type it, so it has only letters and digits.
    pub fn grant(&self) -> String {
        hashed(self.family()).chars().filter(char::is_ascii_alphanumeric).take(20).collect()
    }

    /// The token that replaces this one. It is derived rather than random, so that two refreshes at once get the
    /// same token although only its hash is stored.
    fn next(&self, store: &Store, retries: u64) -> Result<Self> {
        let retry = if retries == 0 { String::new() } else { format!("retry {retries} of ") };
        let secret = store.key(&format!("{retry}the refresh token after {}", self.0))?;
        Ok(Self(format!("{}.{}", self.family(), BASE64_URL_SAFE_NO_PAD.encode(secret))))
    }
}

/// The table of grants.
pub struct Grants {
    store: Store,
    table: Table<Grant>,
    index: GrantIndex,
}

impl Grants {
    /// The grants in this store.
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            table: store.table("grants"),
            index: GrantIndex::new(store, IDLE_LIFETIME),
        }
    }

    /// Every grant with its id, the most recently used first.
    pub async fn list(&self) -> Result<Vec<(String, Grant)>> {
        let mut grants = self.table.list().await?;
        grants.sort_by_key(|(_, grant)| Reverse(grant.refreshed));
        Ok(grants)
    }

    /// Ends a grant and its access tokens, and returns it if it was there.
    pub async fn revoke(&self, id: &str, why: &str) -> Result<Option<Grant>> {
        let Some(grant) = self.get(id).await? else { return Ok(None) };
        // In this order, a failure halfway leaves a grant that can be revoked again.
        revoke_tokens(&self.store, id).await?;
        self.index.remove(&grant.person.name, id).await?;
        self.table.remove(id).await?;
        Incident::GrantRevoked.report("", &grant.person.name, format_args!("grant {id}: {why}"));
        Ok(Some(grant))
    }

    /// Ends the grant with this id, or all that this caller has or is about to get, and returns them.
    pub async fn revoke_named(&self, name: &str, why: &str) -> Result<Vec<(String, Grant)>> {
        Codes::new(&self.store).withdraw(name).await?;
        let mut named = self.list().await?;
        named.retain(|(id, grant)| id == name || grant.person.is_named(name));
        for (id, _) in &named {
            self.revoke(id, why).await?;
        }
        Ok(named)
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Option<Grant>> {
        self.table.get(id).await
    }

    pub(super) async fn create(&self, token: &RefreshToken, code: Code) -> Result<Grant> {
        let Code { request, person, .. } = code;
        self.make_room(&person.name).await?;
        let now = SystemTime::now();
        let grant = Grant {
            client_id: request.recipient.client_id,
            client_name: request.recipient.client_name,
            resource: request.resource,
            created: now,
            refreshed: now,
            expires: now + if person.is_from_provider() { PROVIDER_LIFETIME } else { IDLE_LIFETIME },
            person,
            token_hash: hashed(&token.0),
            replaced: Vec::new(),
            unused: Vec::new(),
            retries: 0,
        };
        self.table.put(&token.grant(), &grant, Some(grant.expires)).await?;
        // The grant comes first, or another sign-in could take its id for that of one which has expired.
        self.index.add(&grant.person.name, &token.grant()).await?;
        Ok(grant)
    }

    /// Keeps a grant that is about to be refreshed counted among its person's, even if an earlier release made it.
    pub(super) async fn keep_counted(&self, id: &str, grant: &Grant) -> Result<()> {
        self.complete_index().await?;
        self.index.add(&grant.person.name, id).await
    }

    async fn complete_index(&self) -> Result<()> {
        if self.index.is_complete().await? {
            return Ok(());
        }
        let grants = self.table.list().await?;
        self.index.complete(grants.into_iter().map(|(id, grant)| (grant.person.name, id))).await
    }

    /// Revokes as many of a person's grants as it takes for them to have one more.
    async fn make_room(&self, person: &str) -> Result<()> {
        self.complete_index().await?;
        let ids = self.index.ids(person).await?;
        if ids.len() < MAX_PER_PERSON {
            return Ok(());
        }
        let mut theirs = Vec::new();
        for id in ids {
            match self.table.read(&id).await? {
                Some(Ok(grant)) => theirs.push((grant.refreshed, id)),
                None | Some(Err(_)) => self.index.remove(person, &id).await?,
            }
        }
        theirs.sort_by_key(|(refreshed, _)| Reverse(*refreshed));
        for (_, id) in theirs.iter().skip(MAX_PER_PERSON - 1) {
            self.revoke(id, "it is the least used of too many").await?;
        }
        Ok(())
    }

    /// The token to use from now on, or `None` if this one is dead.
    pub(super) async fn rotate(&self, token: &RefreshToken, now: SystemTime) -> Result<Option<RefreshToken>> {
        let rotate = |found: Option<Grant>| match found.map(|grant| grant.refresh(token, &self.store, now)) {
            Some(Ok((change, next))) => (change, Ok(next)),
            Some(Err(error)) => (Change::Keep, Err(error)),
            None => (Change::Keep, Ok(None)),
        };
        let next = self.table.update(&token.grant(), rotate).await??;
        if next.is_none() {
            let why = "a refresh token was used again, so someone else may have it";
            self.revoke(&token.grant(), why).await?;
        }
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use portico_config::User;

    use super::*;

    fn grant(user: &str, token: &RefreshToken, created: SystemTime) -> Grant {
        Grant {
            person: Person::user(&User {
                name: user.into(),
                password_hash: String::new(),
                claims: Vec::new(),
            }),
            client_id: String::new(),
            client_name: String::new(),
            resource: String::new(),
            created,
            refreshed: created,
            expires: created + DAY,
            token_hash: hashed(&token.0),
            replaced: Vec::new(),
            unused: Vec::new(),
            retries: 0,
        }
    }

    #[tokio::test]
    async fn grants_from_before_the_index_count_towards_their_persons_cap_and_expired_ones_do_not() {
        let folder = tempfile::tempdir().unwrap();
        let grants = Grants::new(&Store::local(folder.path(), None));
        let start = SystemTime::now();
        let stored = |user: &str, number| {
            let created = start + Duration::from_secs(number);
            (format!("{user}{number}"), grant(user, &RefreshToken::generate(), created))
        };
        let all = (0..100).map(|number| stored("ada", number)).chain([stored("bob", 0)]);
        grants.table.insert_all(all, start + DAY).await.unwrap();

        grants.make_room("user:ada").await.unwrap();
        assert!(grants.get("ada0").await.unwrap().is_none());
        assert_eq!(grants.table.count().await.unwrap(), 100);

        // A replica of an earlier release makes a grant, and another grant expires.
        let (id, late) = stored("ada", 100);
        grants.table.put(&id, &late, None).await.unwrap();
        grants.keep_counted(&id, &late).await.unwrap();
        grants.table.remove("ada50").await.unwrap();
        grants.make_room("user:ada").await.unwrap();
        let ids = grants.index.ids("user:ada").await.unwrap();
        assert!(ids.len() == 99 && ids.contains("ada1") && ids.contains("ada100"));

        grants.revoke_named("user:bob", "a test").await.unwrap();
        assert!(grants.index.ids("user:bob").await.unwrap().is_empty());
    }

    #[tokio::test]
    async fn a_replaced_token_leads_to_the_current_one_for_thirty_seconds_and_then_revokes_its_grant() {
        let folder = tempfile::tempdir().unwrap();
        let grants = Grants::new(&Store::local(folder.path(), None));
        let first = RefreshToken::generate();
        let start = SystemTime::now();
        grants.table.put(&first.grant(), &grant("ada", &first, start), None).await.unwrap();
        let after =
            async |token, seconds| grants.rotate(token, start + Duration::from_secs(seconds)).await.unwrap();

        let second = after(&first, 0).await.unwrap();
        assert_eq!(after(&first, 1).await.unwrap().0, second.0);
        let third = after(&second, 2).await.unwrap();
        assert_ne!(third.0, second.0);
        assert_eq!(after(&first, 29).await.unwrap().0, third.0);
        assert_eq!(grants.list().await.unwrap()[0].1.expires, start + IDLE_LIFETIME + Duration::from_secs(2));

        assert!(after(&first, 30).await.is_none());
        assert!(after(&third, 30).await.is_none() && grants.list().await.unwrap().is_empty());
    }
}
