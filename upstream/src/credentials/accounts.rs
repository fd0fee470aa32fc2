//! Every account of one process: the gateway's own at each upstream, and each caller's.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;
use portico_config::{Config, GrantType, Launch, Remote, UpstreamConfig, UpstreamOAuth};
use portico_oauth::token::CallerSigner;
use portico_protocol::{Caller, printable, redact::Redactor};
use portico_store::Store;
use portico_telemetry::Incident;
use tokio::sync::broadcast;
use tokio_util::task::TaskTracker;
use url::Url;

use super::{
    Account, AccountChange, AccountError, CallerCredentials, Connection, CredentialsError, Disconnected,
    Pending, Secrets, SignedIn, SignedOut,
    account::Holder,
    callers::{
        Mirror, Roster, connection, lookup, removal, secrets,
        watcher::{Watcher, revise_owners_once},
    },
    discovery::{ProtectedResource, oauth_of},
    error::{SignInError, shown},
    sign_in,
};

/// The accounts that are in use, so that all who act as one of them share its tokens and its renewals.
///
/// What concerns callers is answered from memory, once it has been [`loaded`](Self::loaded). A change is in force at
/// every replica by the time that its method returns.
pub struct Accounts {
    mirror: Arc<Mirror>,
    signer: CallerSigner,
    /// It runs from the first configuration that stores anything for callers.
    watcher: OnceLock<Watcher>,
    tasks: TaskTracker,
    gateways: Mutex<Vec<Weak<Account>>>,
    /// The settings that the callers' accounts at each upstream share.
    resources: Mutex<HashMap<String, Arc<ProtectedResource>>>,
}

/// The `oauth` of an upstream at which each caller has their own token.
fn callers_oauth(upstream: &UpstreamConfig) -> Option<(&Remote, &UpstreamOAuth)> {
    oauth_of(&upstream.launch).filter(|(_, settings)| settings.varies_by_caller())
}

impl Accounts {
    /// The accounts whose sessions are kept in this store.
    pub fn new(store: Store, redactor: Arc<Redactor>) -> Self {
        Self {
            signer: CallerSigner::new(&store),
            mirror: Arc::new(Mirror::new(store, redactor)),
            watcher: OnceLock::new(),
            tasks: TaskTracker::new(),
            gateways: Mutex::default(),
            resources: Mutex::default(),
        }
    }

    /// The accounts of a configuration, for a command that only deletes some.
    pub fn unwatched(config: &Config, redactor: Arc<Redactor>) -> Self {
        let accounts = Self::new(Store::of(config), redactor);
        accounts.mirror.set_roster(Roster::of(config));
        accounts
    }

    /// Takes on the callers and upstreams of a configuration, and follows the store if callers keep anything there.
    pub fn reconfigure(&self, config: &Config) {
        self.mirror.set_roster(Roster::of(config));
        self.resources
            .lock()
            .retain(|name, _| config.upstreams.iter().any(|upstream| upstream.name == *name));
        self.watcher.get().into_iter().for_each(Watcher::reconfigured);
        for upstream in &config.upstreams {
            if callers_oauth(upstream).is_some() || !upstream.caller_secrets.is_empty() {
                self.mirror.redactor.learn(&upstream.name, []);
                self.watcher.get_or_init(|| Watcher::start(&self.mirror));
            }
        }
        // An upstream that is off now may come back, and by then someone else may have a removed caller's name.
        if self.watcher.get().is_none() && config.access.is_required() {
            tokio::spawn(revise_owners_once(Arc::clone(&self.mirror)));
        }
    }

    /// Waits for the renewals that are under way, so that no new token is lost.
    pub(crate) async fn finish_renewals(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The gateway's own account for exactly these settings, if they have `oauth`. Where callers have their own, it is
    /// the operator's sign-in, which may read the lists and do nothing else.
    pub fn of(&self, name: &str, launch: &Launch) -> Option<Arc<Account>> {
        let (remote, settings) = oauth_of(launch)?;
        let mut in_use = self.gateways.lock();
        in_use.retain(|account| account.strong_count() > 0);
        let mut accounts = in_use.iter().filter_map(Weak::upgrade);
        accounts.find(|account| account.name == name && account.resource.remote == *remote).or_else(|| {
            self.mirror.redactor.learn(name, []);
            let resource = Arc::new(ProtectedResource::new(remote, settings));
            let account = Arc::new(Account::new(name, resource, None, &self.mirror, &self.tasks));
            in_use.push(Arc::downgrade(&account));
            Some(account)
        })
    }

    /// The gateway's own account at one of a configuration's upstreams, or why that upstream has none.
    pub fn named(&self, config: &Config, upstream: &str) -> Result<Arc<Account>, AccountError> {
        let name = printable(upstream, 100);
        let found = config.upstream(upstream);
        let found =
            found.ok_or_else(|| AccountError(format!("there is no enabled upstream named `{name}`")))?;
        let why = match &found.launch {
            Launch::Remote(_) => "has no `oauth`; add `oauth: {}` to it",
            Launch::Command(_) => "is a command, and OAuth is for one with a `url`",
            Launch::RelayOnly => "has only a relay, and OAuth is for one with a `url`",
            Launch::Blocked(why) => &format!("cannot be used: {why}"),
        };
        self.of(upstream, &found.launch).ok_or_else(|| AccountError(format!("upstream `{name}` {why}")))
    }

    /// Waits, for a bounded time, for the first attempt to read callers' accounts. After that it returns at once.
    pub async fn loaded(&self) {
        if let Some(watcher) = self.watcher.get() {
            watcher.first_attempt().await;
        }
    }

    /// Fails while it is not known what callers have stored.
    pub fn check_loaded(&self) -> Result<(), CredentialsError> {
        match self.watcher.get().map(Watcher::first_read) {
            None | Some(Some(Ok(()))) => Ok(()),
            Some(unread) => Err(CredentialsError::Store(unread.and_then(Result::err))),
        }
    }

    /// Fills in callers' headers, and signs the JWTs in them.
    pub fn signer(&self) -> &CallerSigner {
        &self.signer
    }

    /// Tells of each change to a caller's account, whichever process made it.
    pub fn changes(&self) -> broadcast::Receiver<AccountChange> {
        self.mirror.changes.subscribe()
    }

    /// Everything of the caller's own that an MCP call to this upstream needs.
    pub fn credentials(
        &self,
        upstream: &UpstreamConfig,
        caller: &Caller,
    ) -> Result<CallerCredentials, CredentialsError> {
        let find = || {
            let account = self.resource(upstream).map(|resource| self.account(upstream, resource, caller));
            let account = account.transpose()?;
            let secrets = self.secrets(upstream, caller);
            let missing =
                upstream.secrets_for_calls().into_iter().filter(|name| !secrets.contains_key(*name));
            match Vec::from_iter(missing.map(str::to_owned)) {
                missing if missing.is_empty() => Ok(CallerCredentials { account, secrets }),
                missing => Err(CredentialsError::MissingSecrets(missing)),
            }
        };
        let loaded = self.check_loaded();
        find().map_err(|error| loaded.err().filter(|_| error.needs_account()).unwrap_or(error))
    }

    /// The secrets that a caller has for this upstream, whether or not they are all that it needs.
    pub fn secrets(&self, upstream: &UpstreamConfig, caller: &Caller) -> Secrets {
        lookup::secrets(&self.mirror, upstream, caller)
    }

    fn resource(&self, upstream: &UpstreamConfig) -> Option<Arc<ProtectedResource>> {
        let (remote, settings) = callers_oauth(upstream)?;
        let mut resources = self.resources.lock();
        resources.get(&upstream.name).filter(|known| known.remote == *remote).cloned().or_else(|| {
            let resource = Arc::new(ProtectedResource::new(remote, settings));
            resources.insert(upstream.name.clone(), Arc::clone(&resource));
            Some(resource)
        })
    }

    fn account(
        &self,
        upstream: &UpstreamConfig,
        resource: Arc<ProtectedResource>,
        caller: &Caller,
    ) -> Result<Arc<Account>, CredentialsError> {
        let owner = self.mirror.roster().owner(&upstream.name, resource.digest.clone(), caller.name());
        let key = owner.key();
        let is_exchange = resource.settings.grant == GrantType::TokenExchange;
        let mut entry = if is_exchange {
            caller.token().ok_or(CredentialsError::NoTokenToExchange)?;
            self.mirror.check_room(&key).map_err(|_| CredentialsError::Full)?;
            self.mirror.entries.entry(key).or_default()
        } else {
            self.mirror.entries.get_mut(&key).ok_or(CredentialsError::NotConnected)?
        };
        let session = lookup::own_session(&entry.records, &owner);
        if !is_exchange {
            session
                .ok_or(CredentialsError::NotConnected)?
                .usable_tokens()
                .map_err(|_| CredentialsError::Expired)?;
        }
        let is_current = |account: &&Arc<Account>| {
            Arc::ptr_eq(&account.resource, &resource)
                && account.holder.as_ref().is_some_and(|holder| holder.owner.is_same_caller(&owner))
        };
        if let Some(account) = entry.account.as_ref().filter(is_current) {
            account.note_caller(caller);
            return Ok(Arc::clone(account));
        }
        let session_id = session.filter(|_| !is_exchange).map(|session| session.id.clone());
        let holder = Holder::new(owner, caller, session_id, entry.ended.clone(), &self.mirror);
        let account = Account::new(&upstream.name, resource, Some(holder), &self.mirror, &self.tasks);
        account.start_with(session);
        Ok(Arc::clone(entry.account.insert(Arc::new(account))))
    }

    /// What a caller has connected at an upstream, or `None` if it asks nothing of callers.
    pub fn connection(&self, upstream: &UpstreamConfig, caller: &Caller) -> Option<Connection> {
        let roster = self.mirror.roster();
        let records = self.mirror.records(&roster.key(&upstream.name, caller.name()));
        connection::describe(&records, &roster, upstream, caller.name(), roster.access.secrets_of(caller))
    }

    /// Every connection for which some caller has stored something, by upstream and then by caller.
    pub fn connections(&self) -> Vec<Connection> {
        connection::all(&self.mirror)
    }

    /// An account through which a caller can begin a new session.
    fn for_sign_in(&self, upstream: &UpstreamConfig, caller: &Caller) -> Result<Account, AccountError> {
        let resource =
            self.resource(upstream).filter(|resource| resource.settings.grant != GrantType::TokenExchange);
        let resource =
            resource.ok_or_else(|| self.shown("callers do not sign in to this upstream".into()))?;
        let owner = self.mirror.roster().owner(&upstream.name, resource.digest.clone(), caller.name());
        self.mirror.check_room(&owner.key()).map_err(|error| self.shown(error))?;
        let holder = Holder::new(owner, caller, None, Default::default(), &self.mirror);
        Ok(Account::new(&upstream.name, resource, Some(holder), &self.mirror, &self.tasks))
    }

    /// Begins a caller's own sign-in, and returns the page to send them to. Its issuer sends them on to `redirect_uri`.
    pub async fn begin(
        &self,
        upstream: &UpstreamConfig,
        caller: &Caller,
        redirect_uri: &Url,
    ) -> Result<(Url, Pending), AccountError> {
        self.for_sign_in(upstream, caller)?.begin(redirect_uri).await
    }

    /// Takes the query with which the caller came back. It fails if the sign-in was begun for anyone else.
    pub async fn finish(
        &self,
        upstream: &UpstreamConfig,
        caller: &Caller,
        pending: Pending,
        query: &str,
    ) -> Result<SignedIn, AccountError> {
        let account = self.for_sign_in(upstream, caller)?;
        let caller = caller.clone();
        let query = query.to_owned();
        self.uncancellable(async move {
            let signed_in = sign_in::finish(&account, pending, &query).await?;
            Incident::AccountConnected.report(&account.name, caller.name(), "signed in");
            Ok(signed_in)
        })
        .await
    }

    /// Stores these of a caller's secrets, and keeps their others. If one is unfit, none is stored.
    pub async fn set_secrets(
        &self,
        upstream: &UpstreamConfig,
        caller: &Caller,
        values: BTreeMap<String, String>,
    ) -> Result<(), AccountError> {
        let mirror = Arc::clone(&self.mirror);
        let upstream = upstream.clone();
        let caller = caller.clone();
        self.uncancellable(async move { secrets::set(&mirror, &upstream, &caller, values).await }).await
    }

    /// Deletes one of a caller's stored secrets.
    pub async fn remove_secret(
        &self,
        upstream: &UpstreamConfig,
        caller: &Caller,
        name: &str,
    ) -> Result<(), AccountError> {
        let mirror = Arc::clone(&self.mirror);
        let upstream = upstream.clone();
        let caller = caller.clone();
        let name = name.to_owned();
        self.uncancellable(async move { secrets::remove(&mirror, &upstream, &caller, &name).await }).await
    }

    /// Deletes a caller's tokens and secrets at an upstream, and says what became of the tokens. `why` is journalled.
    pub async fn disconnect(
        &self,
        upstream: &str,
        caller: &str,
        why: &str,
    ) -> Result<SignedOut, AccountError> {
        let mirror = Arc::clone(&self.mirror);
        let [upstream, caller, why] = [upstream, caller, why].map(str::to_owned);
        let deleted =
            self.uncancellable(async move { removal::disconnect(&mirror, &upstream, &caller, &why).await });
        Ok(deleted.await?.map_or(SignedOut::Already, |deleted| deleted.tokens))
    }

    /// Deletes a caller's tokens and secrets at every upstream, even one that is no longer configured.
    pub async fn forget(&self, caller: &str) -> Result<Vec<Disconnected>, AccountError> {
        removal::forget(&self.mirror, caller).await.map_err(|error| self.shown(error))
    }

    /// Runs a change to its end even if the browser that asked for it goes away. Otherwise a record could change with
    /// nobody being told, or tokens be deleted and not revoked.
    async fn uncancellable<T: Send + 'static>(
        &self,
        change: impl Future<Output = Result<T, SignInError>> + Send + 'static,
    ) -> Result<T, AccountError> {
        let outcome = self.tasks.spawn(change).await.unwrap_or_else(|lost| Err(lost.to_string().into()));
        outcome.map_err(|error| self.shown(error))
    }

    fn shown(&self, error: SignInError) -> AccountError {
        shown(&self.mirror.redactor, error)
    }
}
