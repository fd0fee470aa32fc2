//! Reading a request's body: within its limit, in good time, and only while there is room for it.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use portico_protocol::{
    Caller,
    headers::{JSON, is_media_type},
};
use portico_runtime::{Budget, Charge, Quota};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{context::RequestContext, error::Rejection};

/// The longest silence in the middle of a body, and the furthest that an upload may fall behind.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
/// The slowest upload, in bytes a second, so that a trickle cannot hold memory for ever.
const MIN_RATE: f64 = 4096.0;
/// How long a rejected body is read and discarded. Closing on unread data resets the connection, and the
/// client might never see the response.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// Charges a body's bytes as they arrive, so that merely announcing a large one holds nothing.
struct BodyBudget<'a> {
    quota: &'a Arc<Quota>,
    caller: &'a Caller,
    charge: Option<Charge>,
}

impl BodyBudget<'_> {
    /// Charges what has arrived, unless it is already clear that the whole body would not fit.
    fn charge(&mut self, arrived: usize, announced: usize) -> bool {
        let whole = arrived.max(announced);
        whole <= Budget::SMALL || {
            let charge = self.charge.get_or_insert_with(|| self.quota.open());
            let paid = charge.amount();
            charge.could_grow(self.caller, whole - paid) && charge.grow(self.caller, arrived - paid)
        }
    }
}

/// Reads a caller's body of at most `body_limit`, which counts against `buffer_limit` until its calls end.
pub async fn read_charged(
    context: &mut RequestContext,
    headers: &HeaderMap,
    body: Body,
) -> Result<Bytes, Rejection> {
    let limit = context.gateway.current().config.body_limit;
    let mut budget =
        BodyBudget { quota: &context.gateway.budget.requests, caller: context.caller(), charge: None };
    let read = read_or_discard(headers, body, limit, Some(&mut budget)).await?;
    context.body_charge = budget.charge.map(Arc::new);
    Ok(read)
}

/// Reads a body of at most `limit` bytes, from someone who need not be a caller.
pub async fn read_body(headers: &HeaderMap, body: Body, limit: usize) -> Result<Bytes, Rejection> {
    read_or_discard(headers, body, limit, None).await
}

/// Returns the body if its `Content-Type` is JSON.
pub fn require_json(headers: &HeaderMap, body: Body) -> Result<Body, Rejection> {
    if is_media_type(headers.get(header::CONTENT_TYPE), JSON) {
        return Ok(body);
    }
    discard(headers, body);
    Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "Content-Type must be application/json"))
}

async fn read_or_discard(
    headers: &HeaderMap,
    mut body: Body,
    limit: usize,
    budget: Option<&mut BodyBudget<'_>>,
) -> Result<Bytes, Rejection> {
    let read = match headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        true => Err(Rejection::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "A compressed body is not accepted")),
        false => read(&mut body, headers, limit, budget).await,
    };
    if read.as_ref().is_err_and(|Rejection(status, _)| *status != StatusCode::REQUEST_TIMEOUT) {
        discard(headers, body);
    }
    read
}

fn discard(headers: &HeaderMap, mut body: Body) {
    // A client that waits for `100 Continue` has sent nothing, and reading would invite it to.
    if !headers.contains_key(header::EXPECT) {
        tokio::spawn(timeout(DISCARD_TIMEOUT, async move { while let Some(Ok(_)) = body.frame().await {} }));
    }
}

async fn read(
    body: &mut Body,
    headers: &HeaderMap,
    limit: usize,
    mut budget: Option<&mut BodyBudget<'_>>,
) -> Result<Bytes, Rejection> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut admit = |arrived: usize| match &mut budget {
        _ if arrived.max(announced) > limit => Err(Rejection::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format_args!("The request is larger than body_limit ({limit} bytes)"),
        )),
        Some(budget) => match budget.charge(arrived, announced) {
            true => Ok(()),
            false => Err(Rejection::limited(budget.quota.refuse(), headers)),
        },
        None => Ok(()),
    };
    admit(0)?;
    let mut collected = Vec::new();
    let mut deadline = Instant::now() + STALL_TIMEOUT;
    while !body.is_end_stream() {
        let chunk = match timeout_at(deadline, body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => break,
            Ok(Some(Err(_))) => Err(Rejection::new(StatusCode::BAD_REQUEST, "The request body was cut off"))?,
            Err(_) => Err(Rejection::new(StatusCode::REQUEST_TIMEOUT, "The request body stalled"))?,
        };
        admit(collected.len() + chunk.len())?;
        if collected.is_empty() && body.is_end_stream() {
            return Ok(chunk);
        }
        collected.extend_from_slice(&chunk);
        // A fast start earns no time for later, or megabytes could be held for hours at no cost.
        let earned = Duration::from_secs_f64(chunk.len() as f64 / MIN_RATE);
        deadline = (deadline + earned).min(Instant::now() + STALL_TIMEOUT);
    }
    Ok(collected.into())
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::{StreamExt, stream};

    use super::*;

    /// Sends a first chunk and then nine more, five seconds apart.
    async fn upload(first: usize, later: usize) -> Result<usize, StatusCode> {
        let mut body = Body::from_stream(stream::iter(0..10).then(move |index| async move {
            tokio::time::sleep(Duration::from_secs(5)).await;
            Ok::<_, Infallible>(vec![b' '; if index == 0 { first } else { later }])
        }));
        let read = read(&mut body, &HeaderMap::new(), usize::MAX, None).await;
        read.map(|bytes| bytes.len()).map_err(|Rejection(status, _)| status)
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_trickles_is_refused_however_it_began_but_a_slow_one_is_read() {
        assert_eq!(upload(1, 1).await, Err(StatusCode::REQUEST_TIMEOUT));
        assert_eq!(upload(1 << 20, 1).await, Err(StatusCode::REQUEST_TIMEOUT));
        assert_eq!(upload(30_000, 30_000).await, Ok(300_000));
    }
}
