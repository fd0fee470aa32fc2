//! Names that one replica at a time holds.
//!
//! Each replica records its claims in a hash of its own, and they count for as long as that replica is
//! [present](super::presence). So no claim is renewed by itself, and those of a dead replica all go at once.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use redis::{Script, ScriptInvocation, cmd};
use tokio::{sync::OnceCell, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{ReplicaId, Replicas, envelope::Message, presence::presence_script};
use crate::{Result, redis::HEARTBEAT_SECONDS};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// The hash of a dead replica expires after this long, unless another replica has removed it by then.
const HASH_LIFETIME_MS: u32 = 60_000;
const RECORDS_AT_ONCE: usize = 512;

/// A script that can call `holder(name)`, which looks at the other replicas. The key lists those that have claims.
pub fn holder_script(body: &str) -> Script {
    const HOLDER: &str = "
        local me, others = ARGV[2], {}
        local function claims(id) return prefix .. 'claims:' .. id end
        for _, id in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', '+inf')) do
            if id ~= me and is_present(id) then
                table.insert(others, id)
            elseif id ~= me then
                redis.call('UNLINK', claims(id))
                redis.call('ZREM', KEYS[1], id)
            end
        end
        local function holder(name)
            for _, id in ipairs(others) do
                if redis.call('HGET', claims(id), name) then return id end
            end
            return ''
        end
    ";
    presence_script(&[HOLDER, body].concat())
}

static FIND: LazyLock<Script> = LazyLock::new(|| holder_script("return holder(ARGV[3])"));

/// The last arguments are the name and the number of each claim. Returns how many records this replica had before,
/// and for each name the other replica that holds it.
static RECORD: LazyLock<Script> = LazyLock::new(|| {
    holder_script(
        "
        local heartbeat_seconds, lifetime, ousted = ARGV[3], ARGV[4], ARGV[5]
        local before, holders = redis.call('HLEN', claims(me)), {}
        for at = 6, #ARGV, 2 do
            local name, number = ARGV[at], ARGV[at + 1]
            if ousted ~= '' then redis.call('HDEL', claims(ousted), name) end
            local id = holder(name)
            if id == '' then redis.call('HSET', claims(me), name, number) else redis.call('HDEL', claims(me), name) end
            table.insert(holders, id)
        end
        redis.call('ZADD', KEYS[1], 0, me)
        redis.call('PEXPIRE', claims(me), lifetime)
        redis.call('SETEX', prefix .. 'pulse:' .. me, heartbeat_seconds, 1)
        return {before, holders}
        ",
    )
});

/// The number keeps a late release from removing a newer claim to the same name.
static RELEASE: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end",
    )
});

/// Which replica holds a name.
pub enum Holder {
    /// This one does, until the last reference to the claim is dropped.
    This(Arc<Claim>),
    /// Another one does.
    Other(ReplicaId),
}

/// The claims of this replica, by name.
#[derive(Default)]
pub struct Claims {
    by_name: Mutex<HashMap<String, Weak<Claim>>>,
    last_number: AtomicU64,
    /// Set when the store may lack some of them.
    are_in_doubt: AtomicBool,
    is_leaving: AtomicBool,
}

impl Claims {
    fn all(&self) -> Vec<Arc<Claim>> {
        self.by_name.lock().values().filter_map(Weak::upgrade).collect()
    }
}

/// This replica's hold on a name.
pub struct Claim {
    replicas: Replicas,
    name: String,
    number: u64,
    /// The outcome of the first try: the other replica that holds the name, if one does.
    other_holder: OnceCell<Option<ReplicaId>>,
    /// Whether the store has ever had it. One that was made during an outage gives way to those from before.
    was_recorded: AtomicBool,
    lost: CancellationToken,
}

impl Claim {
    /// Resolves once another replica has turned out to hold the name, or this one has given up all its claims.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// The claim to a name that this replica has or is trying for, or else a new one.
    fn of(replicas: &Replicas, name: &str) -> Arc<Self> {
        let mut by_name = replicas.0.claims.by_name.lock();
        by_name.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let claim = Arc::new(Self {
                replicas: replicas.clone(),
                name: name.to_owned(),
                number: replicas.0.claims.last_number.fetch_add(1, Relaxed),
                other_holder: OnceCell::new(),
                was_recorded: AtomicBool::new(false),
                lost: CancellationToken::new(),
            });
            by_name.insert(name.to_owned(), Arc::downgrade(&claim));
            claim
        })
    }

    fn is_held(&self) -> bool {
        self.other_holder.get() == Some(&None)
    }

    fn give_up(&self) {
        let mut by_name = self.replicas.0.claims.by_name.lock();
        if by_name.get(&self.name).is_some_and(|listed| std::ptr::eq(listed.as_ptr(), self)) {
            by_name.remove(&self.name);
        }
        self.lost.cancel();
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.lost.is_cancelled() {
            return;
        }
        self.give_up();
        let replicas = self.replicas.clone();
        let mut release = RELEASE.key(own_hash(&replicas));
        release.arg(&self.name).arg(self.number);
        // A record that outlives its claim does no harm: whoever it leads here has this replica claim the name again.
        self.replicas.spawn(async move { drop(replicas.0.redis.script::<()>(&release).await) });
    }
}

fn own_hash(replicas: &Replicas) -> String {
    replicas.0.redis.key(format_args!("claims:{}", replicas.id()))
}

pub fn invocation(replicas: &Replicas, script: &'static Script) -> ScriptInvocation<'static> {
    let mut invocation = script.key(replicas.0.redis.key("claimants"));
    invocation.arg(replicas.0.redis.key("")).arg(replicas.id().to_string());
    invocation
}

pub async fn find(replicas: &Replicas, name: &str) -> Result<Option<ReplicaId>> {
    if !replicas.0.claimed.may_have(name) {
        return Ok(None);
    }
    let holder: String = replicas.0.redis.script(invocation(replicas, &FIND).arg(name)).await?;
    Ok(ReplicaId::parse(&holder))
}

pub async fn claim(replicas: &Replicas, name: &str, ousted: Option<ReplicaId>) -> Holder {
    let claim = Claim::of(replicas, name);
    match *claim.other_holder.get_or_init(|| first_try(&claim, ousted)).await {
        Some(holder) => {
            claim.give_up();
            Holder::Other(holder)
        }
        None => Holder::This(claim),
    }
}

async fn first_try(claim: &Arc<Claim>, ousted: Option<ReplicaId>) -> Option<ReplicaId> {
    let replicas = &claim.replicas;
    // After an outage, the claims from before are recorded first.
    replicas.0.redis.recovered().await;
    if replicas.0.claims.is_leaving.load(Relaxed) {
        return find(replicas, &claim.name).await.ok()?.filter(|holder| Some(*holder) != ousted);
    }
    let holders = record(replicas, std::slice::from_ref(claim), ousted).await;
    holders.ok()?.pop()?
}

/// Records each claim that no other replica holds, and returns the other holder of each.
async fn record(
    replicas: &Replicas,
    claims: &[Arc<Claim>],
    ousted: Option<ReplicaId>,
) -> Result<Vec<Option<ReplicaId>>> {
    let mut script = invocation(replicas, &RECORD);
    script
        .arg(HEARTBEAT_SECONDS)
        .arg(HASH_LIFETIME_MS)
        .arg(ousted.map(|id| id.to_string()).unwrap_or_default());
    for claim in claims {
        script.arg(&claim.name).arg(claim.number);
    }
    let Claims { by_name, are_in_doubt, .. } = &replicas.0.claims;
    let outcome = replicas.0.redis.script::<(usize, Vec<String>)>(&script).await;
    let (records_before, holders) = outcome.inspect_err(|_| are_in_doubt.store(true, Relaxed))?;
    // This has made the hash anew, so the next renewal would not notice that it had been lost.
    are_in_doubt.fetch_or(records_before == 0 && by_name.lock().len() > claims.len(), Relaxed);
    claims.iter().for_each(|claim| claim.was_recorded.store(true, Relaxed));
    let won = claims.iter().zip(&holders).filter(|(_, holder)| holder.is_empty());
    let names: Vec<_> = won.map(|(claim, _)| claim.name.clone()).collect();
    if !names.is_empty() {
        drop(replicas.0.pubsub.send(None, 0, Message::Claimed(names)).await);
    }
    Ok(holders.iter().map(|holder| ReplicaId::parse(holder)).collect())
}

pub async fn give_up_all(replicas: &Replicas) {
    replicas.0.claims.is_leaving.store(true, Relaxed);
    let claims = replicas.0.claims.all();
    if !claims.is_empty() {
        drop(replicas.0.redis.command::<()>(cmd("UNLINK").arg(own_hash(replicas))).await);
        claims.iter().for_each(|claim| claim.give_up());
    }
}

pub async fn keep_claims_recorded(replicas: Replicas) {
    loop {
        replicas.0.redis.connected().await.run_until_cancelled(renew_periodically(&replicas)).await;
        // The server may come back empty, and the others may have taken this replica for gone.
        replicas.0.claims.are_in_doubt.store(true, Relaxed);
    }
}

async fn renew_periodically(replicas: &Replicas) {
    let Claims { by_name, are_in_doubt, is_leaving, .. } = &replicas.0.claims;
    let renewal = cmd("PEXPIRE").arg(own_hash(replicas)).arg(HASH_LIFETIME_MS).take();
    while !is_leaving.load(Relaxed) {
        let has_claims = !by_name.lock().is_empty();
        let is_lost = has_claims && matches!(replicas.0.redis.command(&renewal).await, Ok(false));
        if are_in_doubt.swap(false, Relaxed) || is_lost {
            record_again(replicas, true).await;
            replicas.0.redis.recovered().await;
            record_again(replicas, false).await;
        }
        sleep(RENEWAL_INTERVAL).await;
    }
    std::future::pending().await
}

/// Records the claims that have been recorded before, or those that have not. Any that another replica holds are lost.
async fn record_again(replicas: &Replicas, was_recorded: bool) {
    let mut claims = replicas.0.claims.all();
    claims.retain(|claim| claim.is_held() && claim.was_recorded.load(Relaxed) == was_recorded);
    for claims in claims.chunks(RECORDS_AT_ONCE) {
        let holders = record(replicas, claims, None).await.unwrap_or_default();
        claims
            .iter()
            .zip(holders)
            .filter(|(_, holder)| holder.is_some())
            .for_each(|(claim, _)| claim.give_up());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replicas::tests::disconnected;

    #[tokio::test]
    async fn without_the_store_a_name_is_held_here_by_one_claim_until_that_is_dropped() {
        let (replicas, _port) = disconnected();
        let holders = tokio::join!(replicas.claim("name", None), replicas.claim("name", None));
        let (Holder::This(first), Holder::This(second)) = holders else { panic!("it is held elsewhere") };
        assert!(Arc::ptr_eq(&first, &second));
        drop((first, second));
        assert!(replicas.0.claims.by_name.lock().is_empty());
    }
}
