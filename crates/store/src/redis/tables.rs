//! Each table is a hash of values, beside a sorted set of the times at which they expire.

use std::{sync::LazyLock, time::SystemTime};

use async_trait::async_trait;
use redis::{Script, ScriptInvocation};

use super::{Redis, timed_script};
use crate::{
    Result,
    backend::{Backend, Swap},
};

/// A script that begins by removing what has expired, by the server's clock.
fn table_script(body: &str) -> Script {
    const SWEEP: &str = "
        for _, key in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', now)) do
            redis.call('HDEL', KEYS[1], key)
            redis.call('ZREM', KEYS[2], key)
        end
    ";
    timed_script(&[SWEEP, body].concat())
}

static GET: LazyLock<Script> = LazyLock::new(|| table_script("return redis.call('HGET', KEYS[1], ARGV[1])"));
static LIST: LazyLock<Script> = LazyLock::new(|| table_script("return redis.call('HGETALL', KEYS[1])"));
static COUNT: LazyLock<Script> = LazyLock::new(|| table_script("return redis.call('HLEN', KEYS[1])"));
static SWAP: LazyLock<Script> = LazyLock::new(|| {
    table_script(
        "
        local key, is_expected, expected, new, lifetime = unpack(ARGV)
        if redis.call('HGET', KEYS[1], key) ~= (is_expected == '1' and expected) then return 0 end
        if new then redis.call('HSET', KEYS[1], key, new) else redis.call('HDEL', KEYS[1], key) end
        if lifetime then redis.call('ZADD', KEYS[2], now + lifetime, key) else redis.call('ZREM', KEYS[2], key) end
        return 1
        ",
    )
});

fn on_table(redis: &Redis, script: &'static Script, table: &str) -> ScriptInvocation<'static> {
    let mut invocation = script.key(redis.key(format_args!("shelf:{table}")));
    invocation.key(redis.key(format_args!("expiries:{table}")));
    invocation
}

#[async_trait]
impl Backend for Redis {
    async fn get(&self, table: &'static str, key: &str) -> Result<Option<Vec<u8>>> {
        self.script(on_table(self, &GET, table).arg(key)).await
    }

    async fn swap(&self, table: &'static str, key: &str, swap: Swap) -> Result<bool> {
        let Swap { expected, new, expires } = swap;
        let mut script = on_table(self, &SWAP, table);
        script.arg(key).arg(expected.is_some()).arg(expected.as_deref().unwrap_or_default());
        if let Some(value) = new {
            // The server gets a duration, so that the two clocks need not agree.
            let lifetime = expires.map(|time| time.duration_since(SystemTime::now()).unwrap_or_default());
            script.arg(&value[..]).arg(lifetime.map(|lifetime| lifetime.as_millis().to_string()));
        }
        self.script(&script).await
    }

    async fn list(&self, table: &'static str) -> Result<Vec<(String, Vec<u8>)>> {
        self.script(&on_table(self, &LIST, table)).await
    }

    async fn count(&self, table: &'static str) -> Result<usize> {
        self.script(&on_table(self, &COUNT, table)).await
    }
}
