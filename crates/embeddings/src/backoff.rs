//! The pauses between attempts at an endpoint that fails.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Sleeps after this many failures in a row, twice as long for each.
pub async fn pause_after(failures: u32) {
    let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
    tokio::time::sleep(FIRST_PAUSE.saturating_mul(factor).min(LONGEST_PAUSE)).await;
}
