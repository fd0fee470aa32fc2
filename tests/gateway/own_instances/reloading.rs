//! Reloads that change who the callers are.

use serde_json::json;

use super::{pid_of, stopped, team};
use crate::{
    admin::{Browser, with_admin},
    fixture::Script,
    harness::{Gateway, Profile},
};

#[tokio::test]
async fn no_child_passes_from_one_caller_to_another() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(&["ada"], up.upstream())).await;
    let mut used = vec![pid_of(&gateway.caller("ada", Profile::LEGACY).await).await];
    for callers in [&["ada", "bob"][..], &["bob"], &["eve"]] {
        gateway.reload(team(callers, up.upstream())).await;
        for earlier in std::mem::take(&mut used) {
            stopped(earlier).await;
        }
        for name in callers {
            let pid = pid_of(&gateway.caller(name, Profile::LEGACY).await).await;
            assert!(!used.contains(&pid));
            used.push(pid);
        }
    }
}

#[tokio::test]
async fn a_caller_who_stays_keeps_its_child_and_one_who_is_removed_loses_it() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(&["ada", "bob", "eve"], up.upstream())).await;
    let (ada, bob) = gateway.ada_and_bob(Profile::LEGACY).await;
    let adas = pid_of(&ada).await;
    let bobs = pid_of(&bob).await;
    gateway.reload(team(&["ada", "bob", "eve"], up.upstream())).await;
    assert_eq!(pid_of(&bob).await, bobs);
    gateway.reload(team(&["ada", "eve", "joe"], up.upstream())).await;
    stopped(bobs).await;
    assert_eq!(pid_of(&ada).await, adas);
    assert_eq!(up.processes.all().len(), 3);

    gateway.reload(team(&["ada", "eve"], up.with(json!({"idle_timeout": "50ms"})))).await;
    stopped(adas).await;
}

#[tokio::test]
async fn a_subscription_outlasts_the_arrival_of_a_second_caller() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(team(&["ada"], up.upstream())).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    ada.watch(&["up://readme"]).await;
    gateway.reload(team(&["ada", "bob"], up.upstream())).await;
    up.wait_for(2, "resources/subscribe").await;
    ada.call("up__run").await;
    up.announce("notifications/resources/updated", json!({"uri": "up://readme"}));
    ada.notified("notifications/resources/updated").await;
}

#[tokio::test]
async fn a_restart_reaches_every_callers_child() {
    let up = Script::child("up").start().await;
    let gateway = Gateway::start(with_admin(team(&["ada", "bob"], up.upstream()))).await;
    let ada = gateway.caller("ada", Profile::LEGACY).await;
    let before = pid_of(&ada).await;
    Browser::logged_in(&gateway).await.act("/upstreams/up/restart", &[]).await;
    assert_ne!(pid_of(&ada).await, before);
    stopped(before).await;
}
