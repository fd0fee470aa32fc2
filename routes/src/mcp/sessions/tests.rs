use portico_protocol::{Credential, Via};
use tokio::time::sleep;

use super::*;
use crate::mcp::tests::peer;

const MINUTE: Duration = Duration::from_secs(60);

fn issue(peer: &Peer) -> String {
    Sessions::issue(peer, &Client::bare(Revision::LAST_LEGACY))
}

fn find(peer: &Peer, id: &str) -> Result<Arc<Session>, Refusal> {
    peer.gateway.sessions.find(peer, id)
}

/// A new session with some live state.
fn marked(peer: &Peer) -> String {
    let id = issue(peer);
    find(peer, &id).unwrap().listener.set_log_level(LogLevel::Error);
    id
}

fn is_marked(peer: &Peer, id: &str) -> bool {
    find(peer, id).unwrap().listener.client().log_level.is_some()
}

#[tokio::test(start_paused = true)]
async fn live_state_goes_after_thirty_idle_minutes_but_the_id_still_works() {
    let peer = peer();
    let id = marked(&peer);
    for _ in 0..2 {
        sleep(30 * MINUTE).await;
        assert!(is_marked(&peer, &id));
    }
    sleep(32 * MINUTE).await;
    assert!(!is_marked(&peer, &id));
}

#[tokio::test]
async fn another_policy_starts_the_live_state_anew_and_another_caller_cannot() {
    let anonymous = peer();
    let [admin, guest, stranger] =
        [("ada", "admin"), ("ada", "guest"), ("bob", "guest")].map(|(name, entry)| {
            let caller = Caller::with_entry(name, Some(entry));
            let credential = Credential { caller, ..Credential::clone(&anonymous.credential) };
            Peer::new(Arc::clone(&anonymous.gateway), Arc::new(credential), Via::Mcp)
        });
    let id = marked(&admin);
    let old = find(&admin, &id).unwrap();
    assert_eq!(find(&stranger, &id).err(), Some(Refusal::Unknown));
    assert!(is_marked(&admin, &id) && !old.ended.is_cancelled());

    let new = find(&guest, &id).unwrap();
    assert!(!is_marked(&guest, &id) && old.ended.is_cancelled());
    assert!(Arc::ptr_eq(&new, &find(&guest, &id).unwrap()) && !new.ended.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn an_open_stream_is_activity() {
    let peer = peer();
    let id = marked(&peer);
    let stream = find(&peer, &id).unwrap().notices();
    sleep(120 * MINUTE).await;
    drop(stream);
    sleep(29 * MINUTE).await;
    assert!(is_marked(&peer, &id));
}

#[tokio::test(start_paused = true)]
async fn at_the_cap_the_idlest_give_way_and_those_in_use_never_do() {
    let peer = peer();
    let idlest = marked(&peer);
    sleep(2 * MINUTE).await;
    let mut in_use: Vec<_> = (1..MAX_LIVE).map(|_| find(&peer, &issue(&peer)).unwrap()).collect();
    let newest = find(&peer, &issue(&peer)).unwrap();
    assert_eq!(find(&peer, &idlest).err(), Some(Refusal::Full));

    in_use.clear();
    sleep(2 * MINUTE).await;
    drop(newest);
    assert!(!is_marked(&peer, &idlest));
    let live = &peer.gateway.sessions.live;
    assert!(live.len() < MAX_LIVE);
    assert_eq!(live.iter().filter(|live| live.session.idle_sweeps.load(Relaxed) == 0).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn one_callers_flood_of_sessions_costs_another_neither_state_nor_room() {
    let flooder = peer();
    let ada = Peer::new(
        Arc::clone(&flooder.gateway),
        Arc::new(Credential::without_expiry(Caller::new("ada"))),
        Via::Mcp,
    );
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
    let peer = peer();
    let (sessions, id) = (&peer.gateway.sessions, issue(&peer));
    sessions.end(&find(&peer, &id).unwrap()).await;
    (1..65_536).for_each(|number| sessions.end_here(&number.to_string()));
    assert_eq!(find(&peer, &id).err(), Some(Refusal::Unknown));
    sessions.end_here("one more");
    assert!(find(&peer, &id).is_ok());
}

#[tokio::test]
async fn an_id_keeps_capabilities_beyond_the_eighth() {
    let peer = peer();
    let capabilities = Capabilities::from_bits(1 << 31 | 1 << 8 | 1);
    let id = Sessions::issue(&peer, &Client { capabilities, ..Client::bare(Revision::LAST_LEGACY) });
    assert_eq!(find(&peer, &id).unwrap().listener.client().capabilities.bits(), 0x8000_0101);
}
