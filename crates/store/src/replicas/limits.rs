//! Token buckets and slots that all replicas draw on. Each draw is one script, timed by the server's clock.

use std::{
    collections::HashMap,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use portico_config::Rate;
use redis::{Script, cmd};
use tokio::time::sleep;

use super::Replicas;
use crate::{
    Result,
    redis::{Redis, timed_script},
};

/// A slot that is not renewed for this long is free again, since its replica must have died.
const SLOT_LIFETIME_MS: u32 = 10_000;
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);
const RENEWALS_AT_ONCE: usize = 1024;

/// The key holds the time at which the bucket will be full. Returns the microseconds until there is a token.
static TAKE_TOKEN: LazyLock<Script> = LazyLock::new(|| {
    Script::new(
        "
        local time = redis.call('TIME')
        local now, interval, burst = time[1] * 1e6 + time[2], tonumber(ARGV[1]), tonumber(ARGV[2])
        local full = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now) + interval
        local wait = full - now - burst * interval
        if wait > 0 then return wait end
        redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', math.ceil((full - now) / 1000) + 1)
        return 0
        ",
    )
});

/// The key holds each slot's holder, with the time at which it expires.
static TAKE_SLOT: LazyLock<Script> = LazyLock::new(|| {
    timed_script(
        "
        local lifetime, holder, cap = unpack(ARGV)
        redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
        if redis.call('ZCARD', KEYS[1]) >= tonumber(cap) then return 0 end
        redis.call('ZADD', KEYS[1], now + lifetime, holder)
        redis.call('PEXPIRE', KEYS[1], lifetime)
        return 1
    ",
    )
});

/// After the lifetime come two arguments for each key: the holder, and whether the server was told of it. If it was
/// told and has no such holder, the slot has been released meanwhile and is not added again.
static RENEW_SLOTS: LazyLock<Script> = LazyLock::new(|| {
    timed_script(
        "
        for number, key in ipairs(KEYS) do
            local holder, is_known = ARGV[2 * number], ARGV[2 * number + 1] == '1'
            redis.call('ZADD', key, is_known and 'XX' or 'CH', now + ARGV[1], holder)
            redis.call('PEXPIRE', key, ARGV[1])
        end
    ",
    )
});

/// The slots that this replica holds, by number.
#[derive(Default)]
pub struct Slots {
    held: Mutex<HashMap<u64, Held>>,
    last_number: AtomicU64,
}

struct Held {
    key: String,
    /// Whether the server has been told of it over the present connection.
    is_known: bool,
}

/// One slot of a concurrency limit that the replicas share. It is held until it is released or dropped.
#[must_use = "dropping it frees the slot"]
pub struct Slot {
    replicas: Replicas,
    number: u64,
    /// `None` once there is nothing to remove from the server.
    key: Option<String>,
}

pub async fn take_token(redis: &Redis, bucket: &str, rate: Rate) -> Result<Result<(), Duration>> {
    let interval = rate.interval.as_nanos().div_ceil(1000).to_string();
    // The key includes the rate, so that a bucket whose rate changes starts full, as a local one does.
    let key = redis.key(format_args!("tokens:{interval}:{}:{bucket}", rate.burst));
    let wait = redis.script(TAKE_TOKEN.key(key).arg(interval).arg(rate.burst)).await?;
    Ok(if wait == 0 { Ok(()) } else { Err(Duration::from_micros(wait)) })
}

impl Slot {
    pub(super) async fn take(replicas: &Replicas, limit: &str, cap: usize) -> Option<Self> {
        let key = replicas.0.redis.key(format_args!("slots:{limit}"));
        let number = replicas.0.slots.last_number.fetch_add(1, Relaxed);
        // The guard is made first, so that a call which is cancelled while the script runs leaves nothing behind.
        let mut slot = Self { replicas: replicas.clone(), number, key: Some(key.clone()) };
        let mut script = TAKE_SLOT.key(&key);
        script.arg(SLOT_LIFETIME_MS).arg(replicas.label(number)).arg(cap);
        let taken = replicas.0.redis.script(&script).await;
        if let Ok(false) = taken {
            slot.key = None;
            return None;
        }
        replicas.0.slots.held.lock().insert(number, Held { key, is_known: taken.is_ok() });
        Some(slot)
    }

    /// Frees the slot, and resolves once every replica would find it free.
    pub async fn release(mut self) {
        self.replicas.0.slots.held.lock().remove(&self.number);
        if let Some(key) = &self.key {
            remove_from_server(&self.replicas, key, self.number).await;
        }
        self.key = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(key) = self.key.take() else { return };
        let replicas = self.replicas.clone();
        let number = self.number;
        replicas.0.slots.held.lock().remove(&number);
        self.replicas.spawn(async move { remove_from_server(&replicas, &key, number).await });
    }
}

async fn remove_from_server(replicas: &Replicas, key: &str, number: u64) {
    drop(replicas.0.redis.command::<()>(cmd("ZREM").arg(key).arg(replicas.label(number))).await);
}

pub async fn keep_slots_renewed(replicas: Replicas) {
    loop {
        replicas.0.redis.connected().await.run_until_cancelled(renew_periodically(&replicas)).await;
        // The server may come back empty.
        replicas.0.slots.held.lock().values_mut().for_each(|held| held.is_known = false);
    }
}

async fn renew_periodically(replicas: &Replicas) {
    loop {
        let numbers: Vec<_> = replicas.0.slots.held.lock().keys().copied().collect();
        for numbers in numbers.chunks(RENEWALS_AT_ONCE) {
            let mut script = RENEW_SLOTS.arg(SLOT_LIFETIME_MS);
            for number in numbers {
                if let Some(Held { key, is_known }) = replicas.0.slots.held.lock().get_mut(number) {
                    script.key(&*key).arg(replicas.label(number)).arg(std::mem::replace(is_known, true));
                }
            }
            drop(replicas.0.redis.script::<()>(&script).await);
        }
        sleep(RENEWAL_INTERVAL).await;
    }
}
