//! The gateway's files stay hidden from a running child when they are replaced.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::rig::{Host, Rig, SECRET, env_text, serving, shell, with_server};
use crate::harness::{Launch, Profile, Transport, until};

/// Saves a file as editors do.
fn replace(launch: &Launch, name: &str, text: &str) {
    fs::write(launch.path("draft"), text).unwrap();
    fs::rename(launch.path("draft"), launch.path(name)).unwrap();
}

#[tokio::test]
async fn the_very_next_call_cannot_read_a_file_that_was_replaced_by_a_rename() {
    for host in Host::FULL {
        for settings in [json!({}), json!({"sandbox": {"write": ["."]}})] {
            let rig = host.start(serving(&[shell("up", settings)])).await;
            let launch = &rig.gateway.launch;
            let pid = rig.output("echo $SERVER").await;
            for _ in 0..3 {
                replace(launch, ".env", &env_text());
                rig.assert_cannot(&["cat .env"]).await;
                replace(launch, "portico.yaml", &launch.read("portico.yaml"));
                rig.assert_cannot(&["touch portico.yaml"]).await;
            }
            assert_eq!(rig.output("echo $SERVER").await, pid);
        }
    }
}

#[tokio::test]
async fn a_replaced_file_is_hidden_from_a_child_that_gets_no_call() {
    for host in Host::FULL {
        let rig = host.start(serving(&[shell("up", json!({}))])).await;
        let launch = &rig.gateway.launch;
        let waiting =
            "until [ -e go ]; do sleep 0.01; done; while [ -f .env ]; do sleep 0.01; done; touch hidden";
        rig.output(&format!("({waiting}) >/dev/null 2>&1 &")).await;
        replace(launch, ".env", &env_text());
        fs::write(launch.path("go"), "").unwrap();
        until("the file to be hidden", async || launch.path("hidden").exists()).await;
    }
}

#[tokio::test]
async fn a_secret_that_kubernetes_updates_stays_hidden() {
    for host in Host::all() {
        let launch = serving(&[shell("up", json!({}))]).file("volume/secret/..1/env", env_text());
        symlink("..1", launch.path("volume/secret/..data")).unwrap();
        symlink("..data/env", launch.path("volume/secret/env")).unwrap();
        let rig = host.start(launch.args(&["--env-file", "/srv/secret/env"])).await;
        rig.assert_cannot(&["cat /srv/secret/env"]).await;

        let launch = rig.gateway.launch.clone().file("volume/secret/..2/env", env_text());
        symlink("..2", launch.path("volume/secret/..next")).unwrap();
        fs::rename(launch.path("volume/secret/..next"), launch.path("volume/secret/..data")).unwrap();
        rig.assert_can(&["test -e /srv/secret/..2/env"]).await;
        rig.assert_cannot(&["cat /srv/secret/env", "cat /srv/secret/..2/env"]).await;
    }
}

#[tokio::test]
async fn a_key_that_certbot_renews_stays_hidden_with_the_earlier_ones() {
    for host in Host::FULL {
        let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = pair.signing_key.serialize_pem();
        let tls = json!({"cert_file": "live/cert.pem", "key_file": "live/key.pem"});
        let launch = with_server(Launch::new(json!({"tls": tls, "upstreams": [shell("up", json!({}))]})))
            .file("live/cert.pem", pair.cert.pem())
            .file("archive/site/privkey1.pem", &key)
            .file("archive/site/privkey2.pem", &key);
        symlink("../archive/site/privkey2.pem", launch.path("live/key.pem")).unwrap();
        let (gateway, client) = host.adopt(launch).connect(Profile::LEGACY.over(Transport::Stdio)).await;
        let rig = Rig { gateway, client };
        rig.assert_cannot(&["cat live/key.pem", "cat archive/site/privkey1.pem"]).await;

        let launch = rig.gateway.launch.clone().file("archive/site/privkey3.pem", &key);
        fs::remove_file(launch.path("live/key.pem")).unwrap();
        symlink("../archive/site/privkey3.pem", launch.path("live/key.pem")).unwrap();
        rig.assert_cannot(&["cat live/key.pem", "cat archive/site/privkey2.pem"]).await;
        rig.assert_can(&["cat live/cert.pem"]).await;
    }
}

#[tokio::test]
async fn a_reload_hides_a_config_that_has_gained_a_secret() {
    for host in Host::FULL {
        let rig = host.start(serving(&[shell("up", json!({}))])).await;
        rig.assert_can(&["cat portico.yaml"]).await;
        rig.gateway
            .reload(json!({"redact": {"values": [SECRET]}, "upstreams": [shell("up", json!({}))]}))
            .await;
        rig.assert_cannot(&["cat portico.yaml"]).await;
    }
}
