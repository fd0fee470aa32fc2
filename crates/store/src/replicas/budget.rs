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
use crate::Result;

/// A slot that is not renewed for this long is free again: its replica has died.
const SLOT_TERM_MS: u32 = 10_000;
const RENEWAL: Duration = Duration::from_secs(3);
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

const NOW: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
";

/// The key holds each slot's holder, with the time at which it expires.
static TAKE_SLOT: LazyLock<Script> = LazyLock::new(|| {
    let body = "
        local term, holder, cap = unpack(ARGV)
        redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
        if redis.call('ZCARD', KEYS[1]) >= tonumber(cap) then return 0 end
        redis.call('ZADD', KEYS[1], now + term, holder)
        redis.call('PEXPIRE', KEYS[1], term)
        return 1
    ";
    Script::new(&[NOW, body].concat())
});

/// After the term, two arguments for each key: the holder, and whether the server should know of it. One that
/// it should know of and does not has been released meanwhile.
static RENEW_SLOTS: LazyLock<Script> = LazyLock::new(|| {
    let body = "
        for number, key in ipairs(KEYS) do
            local holder, is_known = ARGV[2 * number], ARGV[2 * number + 1] == '1'
            redis.call('ZADD', key, is_known and 'XX' or 'CH', now + ARGV[1], holder)
            redis.call('PEXPIRE', key, ARGV[1])
        end
    ";
    Script::new(&[NOW, body].concat())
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

/// One of a budget's slots, until it is released or dropped.
#[must_use = "dropping it frees the slot"]
pub struct Slot {
    replicas: Replicas,
    number: u64,
    /// `None` once the server has nothing to forget.
    key: Option<String>,
}

impl Replicas {
    /// Takes a token from the bucket with this name, or says how long until there is one.
    pub async fn take_token(&self, bucket: &str, rate: Rate) -> Result<Result<(), Duration>> {
        let interval = rate.interval.as_nanos().div_ceil(1000).to_string();
        // With its rate in its name, a bucket that is given another starts full, as a local one does.
        let key = self.0.link.key(format_args!("tokens:{interval}:{}:{bucket}", rate.burst));
        let wait = self.0.link.script(TAKE_TOKEN.key(key).arg(interval).arg(rate.burst)).await?;
        Ok(if wait == 0 { Ok(()) } else { Err(Duration::from_micros(wait)) })
    }

    /// Takes one of a budget's `cap` slots, if one is free. While the store is away one always is, and it is
    /// counted once the store is back.
    pub async fn take_slot(&self, budget: &str, cap: usize) -> Option<Slot> {
        let key = self.0.link.key(format_args!("slots:{budget}"));
        let number = self.0.slots.last_number.fetch_add(1, Relaxed);
        // Made first, so that a call which is cancelled while the script runs leaves nothing behind.
        let mut slot = Slot { replicas: self.clone(), number, key: Some(key.clone()) };
        let mut script = TAKE_SLOT.key(&key);
        let taken = self.0.link.script(script.arg(SLOT_TERM_MS).arg(self.holder(number)).arg(cap)).await;
        if let Ok(false) = taken {
            slot.key = None;
            return None;
        }
        self.0.slots.held.lock().insert(number, Held { key, is_known: taken.is_ok() });
        Some(slot)
    }

    fn holder(&self, number: u64) -> String {
        self.label(&number.to_string())
    }

    pub(super) async fn renew_slots(self) {
        loop {
            let lost = self.0.link.connected().await;
            let renewing = async {
                loop {
                    self.renew().await;
                    sleep(RENEWAL).await;
                }
            };
            lost.run_until_cancelled(renewing).await;
            // It may come back empty.
            self.0.slots.held.lock().values_mut().for_each(|held| held.is_known = false);
        }
    }

    async fn renew(&self) {
        let numbers: Vec<_> = self.0.slots.held.lock().keys().copied().collect();
        for numbers in numbers.chunks(RENEWALS_AT_ONCE) {
            let mut script = RENEW_SLOTS.arg(SLOT_TERM_MS);
            for number in numbers {
                if let Some(Held { key, is_known }) = self.0.slots.held.lock().get_mut(number) {
                    script.key(&*key).arg(self.holder(*number)).arg(std::mem::replace(is_known, true));
                }
            }
            drop(self.0.link.script::<()>(&script).await);
        }
    }

    async fn forget(&self, key: &str, number: u64) {
        drop(self.0.link.command::<()>(cmd("ZREM").arg(key).arg(self.holder(number))).await);
    }
}

impl Slot {
    /// Frees the slot, and resolves once every replica would find it free.
    pub async fn release(mut self) {
        self.replicas.0.slots.held.lock().remove(&self.number);
        if let Some(key) = &self.key {
            self.replicas.forget(key, self.number).await;
        }
        self.key = None;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let Some(key) = self.key.take() else { return };
        let (replicas, number) = (self.replicas.clone(), self.number);
        replicas.0.slots.held.lock().remove(&number);
        self.replicas.run_errand(async move { replicas.forget(&key, number).await });
    }
}
