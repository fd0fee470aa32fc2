//! Checking passwords, slowly enough that guessing them is hopeless.

use std::time::{Duration, SystemTime};

use argon2::{Argon2, password_hash::PasswordVerifier};
use portico_oauth::hashed;
use portico_store::{Change, Store};
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};

const FREE_TRIES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_secs(15);
const MAX_DELAY: Duration = Duration::from_secs(15 * 60);
const COUNTER_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// A hash takes a core and 19 MiB, which strangers must not be able to take from calls.
static HASHING: Semaphore = Semaphore::const_new(2);
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Right,
    Wrong,
    /// The password was not checked, and may be tried again after this long.
    Throttled(Duration),
}

#[derive(Serialize, Deserialize)]
struct Tries {
    count: u32,
    last: SystemTime,
}

impl Tries {
    fn pause_left(&self, now: SystemTime) -> Option<Duration> {
        let pause = FIRST_DELAY.saturating_mul(2_u32.saturating_pow(self.count.checked_sub(FREE_TRIES)?));
        (self.last + pause.min(MAX_DELAY)).duration_since(now).ok()
    }
}

/// Checks a password against an argon2 hash. Wrong ones are counted under `counter`, by all replicas together.
/// Each counter is a record in the store, so strangers must not be able to make up many.
///
/// For an account that does not exist, pass another's hash and `exists: false`: the answer then takes as long.
pub async fn check(
    store: &Store,
    counter: &str,
    hash: &str,
    exists: bool,
    password: String,
) -> portico_store::Result<Verdict> {
    let Ok(Ok(permit)) = timeout(QUEUE_TIMEOUT, HASHING.acquire()).await else {
        return Ok(Verdict::Throttled(QUEUE_TIMEOUT));
    };
    let key = hashed(counter);
    let tries = store.table::<Tries>("password_tries");
    let now = SystemTime::now();
    // A try is counted before it is checked, so that many at once gain nothing.
    let count = |found: Option<Tries>| match found.as_ref().and_then(|tries| tries.pause_left(now)) {
        Some(left) => (Change::Keep, Some(left)),
        None => {
            let count = found.map_or(0, |tries| tries.count) + 1;
            (Change::Put(Tries { count, last: now }, Some(now + COUNTER_LIFETIME)), None)
        }
    };
    if let Some(left) = tries.update(&key, count).await? {
        return Ok(Verdict::Throttled(left));
    }
    let hash = hash.to_owned();
    let verified = spawn_blocking(move || {
        let _permit = permit;
        Argon2::default().verify_password(password.as_bytes(), hash.as_str()).is_ok()
    });
    if !(verified.await.unwrap_or(false) && exists) {
        return Ok(Verdict::Wrong);
    }
    tries.remove(&key).await.map(|_| Verdict::Right)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_begins_after_five_tries_and_doubles_up_to_a_quarter_of_an_hour() {
        let now = SystemTime::now();
        let pause = |count| Tries { count, last: now }.pause_left(now).map(|pause| pause.as_secs());
        assert_eq!(
            [4, 5, 6, 7, 11, 500].map(pause),
            [None, Some(15), Some(30), Some(60), Some(900), Some(900)]
        );
        assert_eq!(Tries { count: 5, last: now }.pause_left(now + Duration::from_secs(16)), None);
    }
}
