//! The stored requests. All of one caller's are in one record, so each change to them is a single compare-and-swap:
//! two replicas cannot both take one answer, or pass the cap together.

use std::{sync::Arc, time::SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_config::CallRule;
use portico_oauth::hashed;
use portico_protocol::{Json, canonical, indented, random_bytes, with_visible_characters};
use portico_runtime::offload;
use portico_store::{Change, Store, Table};
use portico_telemetry::Incident;

use crate::{Answer, Answerer, Kind, ProposedCall, Request};

const MAX_PER_CALLER: usize = 20;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// With the cap on each, this bounds the store.
const MAX_STORED: usize = 10_000;
/// To sort and indent more than this takes a millisecond.
const LARGE_ARGUMENT_BYTES: usize = 16 << 10;

/// Why a request was not made, or not answered. Each text is a sentence without its full stop.
#[derive(Debug, thiserror::Error)]
pub enum ApprovalError {
    /// The caller has all the requests that it may have.
    #[error("{MAX_PER_CALLER} of this caller's calls are waiting for an answer already")]
    TooMany,
    /// All callers together have.
    #[error("{MAX_STORED} calls are waiting for an answer already")]
    Full,
    /// The arguments are too long.
    #[error("the arguments are over {} MiB, which is more than a person is asked to read", MAX_ARGUMENT_BYTES >> 20)]
    TooLarge,
    /// There is no such request, or none that this person may see.
    #[error("there is no such request; it may have expired or been declined, or its call may have been made")]
    Unknown,
    /// Someone else was first.
    #[error("the request has been answered already")]
    Answered,
    /// It needs an approval, and the call is this person's own.
    #[error("nobody approves their own call")]
    OwnCall,
    /// It needs a confirmation, and the call is not this person's own.
    #[error("only the caller's own person can confirm a call")]
    AnothersCall,
    /// The store cannot be used.
    #[error(transparent)]
    Store(#[from] portico_store::Error),
}

type Result<T> = std::result::Result<T, ApprovalError>;

/// Where a call stands.
#[derive(Debug)]
pub enum Standing {
    /// It has just left this request.
    Asked(Request),
    /// An earlier call like it has, and nobody has answered.
    Waiting(Request),
    /// It has taken a yes, and may run.
    Granted(Request),
    /// It has taken a no.
    Declined(Request),
}

/// The arguments of a request.
#[derive(serde::Serialize, serde::Deserialize)]
struct Arguments {
    /// The key of the record that has the request.
    owner_key: String,
    text: String,
}

/// The requests of all callers.
#[derive(Clone)]
pub struct Approvals {
    store: Store,
    by_caller: Table<Vec<Request>>,
    /// By the id of their request.
    arguments: Table<Arguments>,
}

impl Approvals {
    /// The requests in a store.
    pub fn new(store: Store) -> Self {
        let by_caller = store.encrypted_table("approvals");
        Self { by_caller, arguments: store.encrypted_table("approval_arguments"), store }
    }

    /// Takes the answer to a call if it has one, and otherwise sees to it that a request is waiting. Also returns the
    /// arguments as a person is shown them.
    pub async fn present(&self, call: &ProposedCall) -> Result<(Standing, String)> {
        let text = readable(call.arguments.clone()).await?;
        let fresh = new_request(call, &text);
        let owner_key = self.key_of(&fresh.owner)?;
        if let Some(standing) = self.change(&owner_key, |requests| take_answer(requests, &fresh)).await? {
            return Ok((self.settle(standing).await, text));
        }
        if self.by_caller.get(&owner_key).await?.is_some_and(|all| is_at_cap(&all)) {
            return Err(ApprovalError::TooMany);
        }
        if self.arguments.count().await? >= MAX_STORED {
            return Err(ApprovalError::Full);
        }
        // The arguments go first, so that no request is ever shown without them. They last as long as an answer could.
        let arguments = Arguments { owner_key: owner_key.clone(), text };
        self.arguments.put(&fresh.id, &arguments, Some(fresh.expires + fresh.lifetime)).await?;
        let added = self.change(&owner_key, |requests| add(requests, &fresh)).await?;
        if !matches!(added, Some(Standing::Asked(_))) {
            self.arguments.remove(&fresh.id).await?;
        }
        Ok((self.settle(added.ok_or(ApprovalError::TooMany)?).await, arguments.text))
    }

    /// Deletes the arguments of a request whose yes is being used. They expire in any case, so a failure changes nothing.
    async fn settle(&self, standing: Standing) -> Standing {
        if let Standing::Granted(request) = &standing {
            drop(self.arguments.remove(&request.id).await);
        }
        standing
    }

    /// Puts back a yes whose call never reached its upstream, so that the person need not be asked again.
    pub async fn give_back(&self, request: Request, text: String) -> Result<()> {
        let owner_key = self.key_of(&request.owner)?;
        let arguments = Arguments { owner_key: owner_key.clone(), text };
        self.arguments.put(&request.id, &arguments, Some(request.expires)).await?;
        // It goes first, since a request for the same call may have been left meanwhile.
        self.change(&owner_key, |requests| requests.insert(0, request.clone())).await
    }

    /// The requests that someone may see and whose calls may yet run, oldest first.
    pub async fn list(&self, answerer: &Answerer<'_>, rules: &[Arc<CallRule>]) -> Result<Vec<Request>> {
        let mut requests = match answerer {
            Answerer::Caller(caller) if !rules.iter().any(|rule| rule.has_approver(caller)) => {
                self.by_caller.get(&self.key_of(caller.lasting_name())?).await?.unwrap_or_default()
            }
            _ => self.by_caller.list().await?.into_iter().flat_map(|(_, requests)| requests).collect(),
        };
        requests.retain(|it| !it.has_lapsed() && !is_declined(it) && answerer.may_see(it, rules));
        requests.sort_by_key(|request| request.created);
        Ok(requests)
    }

    /// One request that someone may see, with its arguments as they are shown.
    pub async fn find(
        &self,
        id: &str,
        answerer: &Answerer<'_>,
        rules: &[Arc<CallRule>],
    ) -> Result<(Request, String)> {
        let Arguments { owner_key, text } = self.arguments_of(id).await?;
        let mut requests = self.by_caller.get(&owner_key).await?.into_iter().flatten();
        let found = requests.find(|it| it.id == id && !it.has_lapsed() && answerer.may_see(it, rules));
        Ok((found.ok_or(ApprovalError::Unknown)?, text))
    }

    /// Records an answer. A no also takes back a yes that has not been used.
    pub async fn answer(
        &self,
        id: &str,
        answerer: &Answerer<'_>,
        is_yes: bool,
        rules: &[Arc<CallRule>],
    ) -> Result<Request> {
        let Arguments { owner_key, .. } = self.arguments_of(id).await?;
        let record = |requests: &mut Vec<Request>| {
            let request = requests.iter_mut().find(|it| it.id == id && answerer.may_see(it, rules));
            let request = request.ok_or(ApprovalError::Unknown)?;
            match (&request.answer, request.kind) {
                (Some(earlier), _) if is_yes || !earlier.is_yes => return Err(ApprovalError::Answered),
                _ if !is_yes || answerer.may_grant(request, rules) => {}
                (_, Kind::Approval) => return Err(ApprovalError::OwnCall),
                (_, Kind::Confirmation) => return Err(ApprovalError::AnothersCall),
            }
            if request.answer.replace(Answer { is_yes, by: answerer.name() }).is_none() {
                request.expires = SystemTime::now() + request.lifetime;
            }
            Ok(request.clone())
        };
        let request = self.change(&owner_key, record).await??;
        if !is_yes {
            // Otherwise a caller could fill the store, by declining each of its own requests to make room for the next.
            self.arguments.remove(id).await?;
        }
        if request.kind == Kind::Approval {
            let Request { upstream, tool, caller, .. } = &request;
            let detail =
                format_args!("{} {} the call of {caller} (request {id})", answerer.name(), request.state());
            Incident::ApprovalDecided.report(upstream, tool, detail);
        }
        Ok(request)
    }

    /// Deletes the requests of the caller with this lasting name, and returns how many there were.
    pub async fn forget(&self, owner: &str) -> Result<usize> {
        // This keeps a command from creating a secret key where nothing has been stored.
        if self.by_caller.count().await? == 0 {
            return Ok(0);
        }
        let requests = self.by_caller.take(&self.key_of(owner)?).await?.unwrap_or_default();
        for request in &requests {
            self.arguments.remove(&request.id).await?;
        }
        Ok(requests.len())
    }

    async fn arguments_of(&self, id: &str) -> Result<Arguments> {
        self.arguments.read(id).await?.and_then(|read| read.ok()).ok_or(ApprovalError::Unknown)
    }

    /// The key names nobody. It changes with the secret key, so a record that can no longer be read is in nobody's way.
    fn key_of(&self, owner: &str) -> Result<String> {
        Ok(BASE64_URL_SAFE_NO_PAD.encode(self.store.key(&format!("approvals of {owner}"))?))
    }

    /// Changes the requests of one caller that have not lapsed, atomically.
    async fn change<T>(&self, owner_key: &str, mut change: impl FnMut(&mut Vec<Request>) -> T) -> Result<T> {
        let decide = |found: Option<Vec<Request>>| {
            let mut requests = found.unwrap_or_default();
            requests.retain(|request| !request.has_lapsed());
            let before = requests.clone();
            let outcome = change(&mut requests);
            let change = match requests.iter().map(|request| request.expires).max() {
                _ if requests == before => Change::Keep,
                Some(expires) => Change::Put(requests, Some(expires)),
                None => Change::Remove,
            };
            (change, outcome)
        };
        Ok(self.by_caller.update(owner_key, decide).await?)
    }
}

/// The arguments in the one form that a person is shown, whichever way they were written.
async fn readable(arguments: Json) -> Result<String> {
    let size = arguments.text().len();
    if size > MAX_ARGUMENT_BYTES {
        return Err(ApprovalError::TooLarge);
    }
    let write = move || with_visible_characters(&indented(&canonical(&arguments))).into_owned();
    let text = if size > LARGE_ARGUMENT_BYTES { offload(write).await } else { write() };
    Some(text).filter(|text| text.len() <= MAX_ARGUMENT_BYTES).ok_or(ApprovalError::TooLarge)
}

fn new_request(call: &ProposedCall, arguments: &str) -> Request {
    let created = SystemTime::now();
    let same = (call.kind, &call.rule, &call.upstream, &call.tool, arguments);
    Request {
        // It is typed after a flag, where one that began with a dash would not do.
        id: format!("{:016x}", u64::from_le_bytes(random_bytes())),
        kind: call.kind,
        caller: call.caller.name().into(),
        upstream: call.upstream.clone(),
        tool: call.tool.clone(),
        rule: call.rule.clone(),
        message: call.message.clone(),
        created,
        expires: created + call.lifetime,
        answer: None,
        owner: call.caller.lasting_name().into(),
        via: call.via,
        digest: hashed(Json::of(&same).text()),
        lifetime: call.lifetime,
    }
}

/// Where a call stands, if there is a request for one like it. A request that has its answer is removed.
fn take_answer(requests: &mut Vec<Request>, call: &Request) -> Option<Standing> {
    let position = requests.iter().position(|request| request.digest == call.digest)?;
    Some(match requests[position].answer.as_ref().map(|answer| answer.is_yes) {
        None => Standing::Waiting(requests[position].clone()),
        Some(true) => Standing::Granted(requests.remove(position)),
        Some(false) => Standing::Declined(requests.remove(position)),
    })
}

/// Adds a request, unless one like it has come first. Returns `None` if there is no room.
fn add(requests: &mut Vec<Request>, fresh: &Request) -> Option<Standing> {
    if let Some(standing) = take_answer(requests, fresh) {
        return Some(standing);
    }
    if is_at_cap(requests) {
        return None;
    }
    // A no that nobody has come back for gives way, so that declining requests makes room.
    if requests.len() >= MAX_PER_CALLER {
        requests.remove(requests.iter().position(is_declined)?);
    }
    requests.push(fresh.clone());
    Some(Standing::Asked(fresh.clone()))
}

fn is_declined(request: &Request) -> bool {
    request.answer.as_ref().is_some_and(|answer| !answer.is_yes)
}

fn is_at_cap(requests: &[Request]) -> bool {
    requests.iter().filter(|request| !request.has_lapsed() && !is_declined(request)).count() >= MAX_PER_CALLER
}
