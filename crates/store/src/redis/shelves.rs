//! Each shelf is a hash of values, beside a sorted set of the times at which they expire.

use std::{sync::LazyLock, time::SystemTime};

use async_trait::async_trait;
use redis::{Script, ScriptInvocation};

use super::Link;
use crate::{Backend, Record, Result};

/// A script that begins by removing what has expired, by the server's clock.
fn on_shelf(body: &str) -> Script {
    const SWEEP: &str = "
        local time = redis.call('TIME')
        local now = time[1] * 1000 + math.floor(time[2] / 1000)
        for _, key in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
            redis.call('HDEL', KEYS[1], key)
            redis.call('ZREM', KEYS[2], key)
        end
    ";
    Script::new(&[SWEEP, body].concat())
}

static GET: LazyLock<Script> = LazyLock::new(|| on_shelf("return redis.call('HGET', KEYS[1], ARGV[1])"));
static LIST: LazyLock<Script> = LazyLock::new(|| on_shelf("return redis.call('HGETALL', KEYS[1])"));
static COUNT: LazyLock<Script> = LazyLock::new(|| on_shelf("return redis.call('HLEN', KEYS[1])"));
static SWAP: LazyLock<Script> = LazyLock::new(|| {
    on_shelf(
        "
        local key, is_expected, expected, new, lifetime = unpack(ARGV)
        if redis.call('HGET', KEYS[1], key) ~= (is_expected == '1' and expected) then return 0 end
        if new then redis.call('HSET', KEYS[1], key, new) else redis.call('HDEL', KEYS[1], key) end
        if lifetime then redis.call('ZADD', KEYS[2], now + lifetime, key) else redis.call('ZREM', KEYS[2], key) end
        return 1
        ",
    )
});

impl Link {
    fn with_shelf(&self, script: &'static Script, shelf: &str) -> ScriptInvocation<'static> {
        let mut invocation = script.key(self.key(format_args!("shelf:{shelf}")));
        invocation.key(self.key(format_args!("expiries:{shelf}")));
        invocation
    }
}

#[async_trait]
impl Backend for Link {
    async fn get(&self, shelf: &'static str, key: &str) -> Result<Option<Vec<u8>>> {
        self.script(self.with_shelf(&GET, shelf).arg(key)).await
    }

    async fn swap(
        &self,
        shelf: &'static str,
        key: &str,
        expected: Option<Vec<u8>>,
        new: Option<Record>,
    ) -> Result<bool> {
        let mut swap = self.with_shelf(&SWAP, shelf);
        swap.arg(key).arg(expected.is_some()).arg(expected.as_deref().unwrap_or_default());
        if let Some(Record { value, expires }) = new {
            // As a length of time, so that the two clocks need not agree.
            let lifetime = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
            swap.arg(&value[..]).arg(lifetime.map(|lifetime| lifetime.as_millis().to_string()));
        }
        self.script(&swap).await
    }

    async fn list(&self, shelf: &'static str) -> Result<Vec<(String, Vec<u8>)>> {
        self.script(&self.with_shelf(&LIST, shelf)).await
    }

    async fn count(&self, shelf: &'static str) -> Result<usize> {
        self.script(&self.with_shelf(&COUNT, shelf)).await
    }
}
