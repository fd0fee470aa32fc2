use portico_protocol::{Capabilities, Client, Revision};
use tokio::time::sleep;

use super::*;
use crate::{
    context::RequestContext,
    mcp::{
        session_id::{self, find},
        tests::{context, context_of},
    },
};

const MINUTE: Duration = Duration::from_secs(60);

fn issue(context: &RequestContext) -> String {
    session_id::issue(context, &Client::bare(Revision::LAST_LEGACY))
}

/// A new session with some live state.
fn marked(context: &RequestContext) -> String {
    let id = issue(context);
    find(context, &id).unwrap().listener.set_log_level(LogLevel::Error);
    id
}

fn is_marked(context: &RequestContext, id: &str) -> bool {
    find(context, id).unwrap().listener.client().log_level.is_some()
}

#[tokio::test(start_paused = true)]
async fn live_state_goes_after_thirty_idle_minutes_but_the_id_still_works() {
    let context = context();
    let id = marked(&context);
    for _ in 0..2 {
        sleep(30 * MINUTE).await;
        assert!(is_marked(&context, &id));
    }
    sleep(32 * MINUTE).await;
    assert!(!is_marked(&context, &id));
}

#[tokio::test]
async fn another_policy_starts_the_live_state_anew_and_another_caller_cannot() {
    let anonymous = context();
    let [admin, guest, stranger] = [("ada", "admin"), ("ada", "guest"), ("bob", "guest")]
        .map(|(name, entry)| context_of(Caller::with_entry(name, Some(entry)), &anonymous));
    let id = marked(&admin);
    let old = find(&admin, &id).unwrap();
    assert_eq!(find(&stranger, &id).err(), Some(SessionError::Unknown));
    assert!(is_marked(&admin, &id) && !old.ended.is_cancelled());

    let new = find(&guest, &id).unwrap();
    assert!(!is_marked(&guest, &id) && old.ended.is_cancelled());
    assert!(Arc::ptr_eq(&new, &find(&guest, &id).unwrap()) && !new.ended.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn an_open_stream_is_activity() {
    let context = context();
    let id = marked(&context);
    let stream = find(&context, &id).unwrap().open_stream();
    sleep(120 * MINUTE).await;
    drop(stream);
    sleep(29 * MINUTE).await;
    assert!(is_marked(&context, &id));
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_idlest_give_way_and_those_in_use_never_do() {
    let context = context();
    let idlest = marked(&context);
    sleep(2 * MINUTE).await;
    let mut in_use: Vec<_> = (1..MAX_LIVE).map(|_| find(&context, &issue(&context)).unwrap()).collect();
    let newest = find(&context, &issue(&context)).unwrap();
    assert_eq!(find(&context, &idlest).err(), Some(SessionError::Full));

    in_use.clear();
    sleep(2 * MINUTE).await;
    drop(newest);
    assert!(!is_marked(&context, &idlest));
    let live = &context.gateway.sessions.live;
    assert!(live.len() < MAX_LIVE);
    assert_eq!(live.iter().filter(|live| live.session.idle_sweeps.load(Relaxed) == 0).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_callers_flood_of_sessions_costs_another_neither_state_nor_room() {
    let flooder = context();
    let ada = context_of(Caller::new("ada"), &flooder);
    let idlest = marked(&ada);
    sleep(2 * MINUTE).await;
    let in_use: Vec<_> = std::iter::from_fn(|| find(&flooder, &issue(&flooder)).ok()).collect();
    assert_eq!(in_use.len(), MAX_LIVE - 1);
    assert!(find(&ada, &issue(&ada)).is_ok());

    drop(in_use);
    (0..2 * EVICTION_BATCH).for_each(|_| drop(find(&flooder, &issue(&flooder)).unwrap()));
    assert!(is_marked(&ada, &idlest));
}

#[tokio::test]
async fn a_deleted_id_works_again_once_65536_later_ones_are_deleted() {
    let context = context();
    let sessions = &context.gateway.sessions;
    let id = issue(&context);
    sessions.end(&find(&context, &id).unwrap()).await;
    (1..65_536).for_each(|number| sessions.end_here(&number.to_string()));
    assert_eq!(find(&context, &id).err(), Some(SessionError::Unknown));
    sessions.end_here("one more");
    assert!(find(&context, &id).is_ok());
}

#[tokio::test]
async fn an_id_keeps_capabilities_beyond_the_eighth() {
    let context = context();
    let capabilities = Capabilities::from_bits_retain(1 << 31 | 1 << 8 | 1);
    let id = session_id::issue(&context, &Client { capabilities, ..Client::bare(Revision::LAST_LEGACY) });
    assert_eq!(find(&context, &id).unwrap().listener.client().capabilities.bits(), 0x8000_0101);
}
