//! Whether another replica is still there.
//!
//! A replica is *present* while it is subscribed to its channel and its heartbeat has not expired. The first ends at
//! once when it is killed, and the second when it hangs or its machine is cut off.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, WeakShared},
};
use parking_lot::Mutex;
use redis::Script;
use tokio::time::sleep;

use super::{ReplicaId, Replicas};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A replica may send its last messages and stop at once, and those still count.
const LAST_MESSAGES_DELAY: Duration = Duration::from_millis(100);

static IS_PRESENT: LazyLock<Script> = LazyLock::new(|| presence_script("return is_present(ARGV[2])"));

/// A script that can call `is_present(id)`. Its first argument is the `prefix` of all keys.
pub fn presence_script(body: &str) -> Script {
    const IS_PRESENT: &str = "
        local prefix = ARGV[1]
        local function is_present(id)
            return redis.call('GET', prefix .. 'pulse:' .. id)
                and redis.call('PUBSUB', 'NUMSUB', prefix .. 'replica:' .. id)[2] > 0
        end
    ";
    Script::new(&[IS_PRESENT, body].concat())
}

/// Resolves once a replica is no longer present.
pub type Departure = Shared<BoxFuture<'static, ()>>;

/// The departures that are being waited for. However many wait for one replica, it is checked once a second.
#[derive(Default)]
pub struct Departures(Mutex<HashMap<ReplicaId, WeakShared<BoxFuture<'static, ()>>>>);

pub fn departure(replicas: &Replicas, replica: ReplicaId) -> Departure {
    let mut departures = replicas.0.departures.0.lock();
    // A replica that has lost the store can come back under the same id.
    let awaited =
        |departure: &WeakShared<_>| departure.upgrade().filter(|it: &Departure| it.peek().is_none());
    if let Some(departure) = departures.get(&replica).and_then(awaited) {
        return departure;
    }
    departures.retain(|_, departure| awaited(departure).is_some());
    let departure = until_absent(replicas.clone(), replica).boxed().shared();
    departures.extend(departure.downgrade().map(|weak| (replica, weak)));
    departure
}

async fn until_absent(replicas: Replicas, replica: ReplicaId) {
    let redis = &replicas.0.redis;
    loop {
        sleep(CHECK_INTERVAL).await;
        if let Ok(false) = redis.script(IS_PRESENT.arg(redis.key("")).arg(replica.to_string())).await {
            return sleep(LAST_MESSAGES_DELAY).await;
        }
    }
}
