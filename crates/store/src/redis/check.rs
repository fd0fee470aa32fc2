//! Finding out whether the server lets its user do all that a replica does.

use std::sync::Arc;

use redis::{Cmd, cmd};

use super::{Redis, Subscription};
use crate::Result;

/// Each command that replicas use on keys, in scripts too, with what follows the key. In this order they fit one
/// key and leave it empty. docs/replicas.md has the matching ACL, under which the tests run replicas.
const KEY_COMMANDS: &[&[&str]] = &[
    &["SET", "1", "PX", "10000"],
    &["SETEX", "10", "1"],
    &["EXPIRE", "10"],
    &["PEXPIRE", "10000"],
    &["GET"],
    &["GETDEL"],
    &["HSET", "field", "1"],
    &["HGET", "field"],
    &["HGETALL"],
    &["HLEN"],
    &["HDEL", "field"],
    &["ZADD", "1", "member"],
    &["ZCARD"],
    &["ZRANGEBYSCORE", "0", "0"],
    &["ZREMRANGEBYSCORE", "0", "0"],
    &["ZREM", "member"],
    &["RPUSH", "1"],
    &["LRANGE", "0", "0"],
    &["LTRIM", "0", "0"],
    &["UNLINK"],
];

/// Connects as a replica does, and tries every command. Running replicas take no notice.
pub async fn check(redis: &Redis) -> Result<()> {
    let name = format!("check:{:x}", fastrand::u64(..));
    let key = redis.key(&name);
    let broadcast_channel = redis.key("all");
    // If it subscribed to the broadcast channel, the replicas would count it as one of them and wait for its answers.
    let channels = vec![redis.key(format_args!("replica:{name}"))];
    redis.start(Some(Subscription { channels, heartbeat_key: None, receive: Arc::new(drop) }));

    let run = async |command: &Cmd| redis.command::<()>(command).await;
    run(&cmd("PING")).await?;
    run(&cmd("TIME")).await?;
    run(cmd("PUBLISH").arg(&broadcast_channel).arg("")).await?;
    run(cmd("PUBSUB").arg("NUMSUB").arg(&broadcast_channel)).await?;
    let script: String = redis.command(cmd("SCRIPT").arg("LOAD").arg("return 1")).await?;
    run(cmd("EVALSHA").arg(script).arg(1).arg(&key)).await?;
    for words in KEY_COMMANDS {
        if let Err(error) = run(cmd(words[0]).arg(&key).arg(&words[1..])).await {
            drop(run(cmd("UNLINK").arg(&key)).await);
            return Err(error);
        }
    }
    Ok(())
}
