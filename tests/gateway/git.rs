//! Real git through the relay.

use std::fs;

use http::{Method, request::Parts};
use serde_json::json;

use crate::{
    fixture::{Fixture, Forge, Script},
    harness::{Gateway, Profile, assert_has, assert_mentions, entry, token},
};

/// A gateway in front of `project.git`, which has one commit, pushed to it from the clone `seed`.
struct GitSetup {
    forge: Forge,
    gateway: Gateway,
    _up: Fixture,
}

impl GitSetup {
    async fn start() -> Self {
        let forge = Forge::start().await;
        let up = Script::child("git").start().await;
        forge.git("init --bare project.git").await;
        forge.git("clone project.git seed").await;
        let gateway = Gateway::shared(up.with(json!({"relay_port": forge.port}))).await;
        let hosting = Self { forge, gateway, _up: up };
        hosting.publish("seed").await;
        hosting
    }

    async fn with_header() -> Self {
        let hosting = Self::start().await;
        let header = format!("Authorization: Bearer {}", token("ada"));
        let key = format!("http.{}.extraHeader", hosting.gateway.url("/"));
        assert!(hosting.forge.output(&["config", "--global", &key, &header]).await.status.success());
        hosting
    }

    /// git's own `store` helper, which forgets a password that git tells it is wrong.
    async fn with_helper(password: &str) -> Self {
        let hosting = Self::start().await;
        hosting.forge.git("config --global credential.helper store").await;
        let line = format!("http://anyone:{password}@{}\n", hosting.gateway.address);
        fs::write(hosting.forge.path(".git-credentials"), line).unwrap();
        hosting
    }

    fn stored(&self) -> String {
        fs::read_to_string(self.forge.path(".git-credentials")).unwrap()
    }

    fn url(&self, path: &str) -> String {
        self.gateway.url(&format!("/git/http/{path}"))
    }

    async fn clone_to_work(&self, path: &str) {
        self.forge.git(&format!("clone {} work", self.url(path))).await;
    }

    /// Commits all that is in a clone and pushes it.
    async fn publish(&self, clone: &str) {
        for command in ["add .", "commit --allow-empty -m more", "push origin main"] {
            self.forge.git(&format!("-C {clone} {command}")).await;
        }
    }

    async fn assert_in_sync(&self) {
        let tip = async |repository| self.forge.git(&format!("-C {repository} rev-parse main")).await;
        assert_eq!(tip("work").await, tip("project.git").await);
    }

    async fn ls_remote_error(&self, path: &str) -> String {
        let output = self.forge.output(&["ls-remote", &self.url(path)]).await;
        assert!(!output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    fn posts(&self, service: &str) -> Vec<Parts> {
        self.forge.requests.matching(|request| request.uri.path().ends_with(service))
    }
}

#[tokio::test]
async fn git_clones_fetches_and_pushes_in_protocol_2_by_header_and_by_credential_helper() {
    for mut hosting in [GitSetup::with_header().await, GitSetup::with_helper(&token("ada")).await] {
        hosting.clone_to_work("project.git").await;
        hosting.assert_in_sync().await;
        hosting.publish("seed").await;
        hosting.forge.git("-C work pull --ff-only").await;
        hosting.assert_in_sync().await;
        hosting.publish("work").await;
        hosting.assert_in_sync().await;

        // git sends this with a POST only once the server has answered in version 2.
        let fetches = hosting.posts("/git-upload-pack");
        assert!(
            !fetches.is_empty() && fetches.iter().all(|fetch| fetch.headers["git-protocol"] == "version=2")
        );
        let requests = hosting.forge.requests.all();
        assert!(requests.iter().all(|request| !request.headers.contains_key("authorization")));
        assert_eq!(hosting.gateway.final_calls().await.len(), requests.len());
        assert!(
            hosting.gateway.launch.events("auth_failed").is_empty(),
            "an anonymous try is no failed login"
        );
    }
}

#[tokio::test]
async fn a_relay_needs_no_server_and_a_caller_may_be_allowed_only_to_fetch() {
    for policy in [json!({"allow": ["git:fetch"]}), json!({"deny": ["git:push"]})] {
        let mut hosting = GitSetup::with_header().await;
        let upstream =
            json!({"name": "git", "relay_url": format!("http://127.0.0.1:{}", hosting.forge.port)});
        let config = |policy| json!({"clients": [entry("ada", policy)], "upstreams": [upstream]});
        hosting.gateway.reload(config(policy)).await;
        hosting.clone_to_work("project.git").await;
        hosting.forge.git("-C work commit --allow-empty -m more").await;
        let refused = hosting.forge.output(&["-C", "work", "push"]).await;
        assert_mentions(
            String::from_utf8_lossy(&refused.stderr),
            "You may fetch from git with git, but not push",
        );
        let page = hosting.gateway.endpoint("/git/http/project.git/HEAD").with_bearer(&token("ada"));
        assert_eq!(page.send(Method::GET).await.status(), 403);
        assert!(hosting.forge.requests.all().iter().all(|it| !it.uri.to_string().contains("receive-pack")));

        hosting.gateway.reload(config(json!({}))).await;
        hosting.publish("work").await;
        hosting.assert_in_sync().await;
        assert!(hosting.gateway.caller("ada", Profile::LEGACY).await.tools().await.is_empty());
        let directory =
            hosting.gateway.endpoint("/mcps").with_bearer(&token("ada")).with("accept", "text/markdown");
        assert_mentions(directory.page().await, "relayed below `/git/http/`");
        let lines = hosting.gateway.final_calls().await;
        assert_has(&lines[0], json!({"repository": "project.git", "git": "fetch", "ok": true}));
        let pushes = Vec::from_iter(lines.iter().filter(|line| line["git"] == "push"));
        assert_has(pushes[0], json!({"upstream": "git", "decision": "forbidden", "refusal": "fetch_only"}));
        assert_has(pushes[2], json!({"repository": "project.git", "ok": true}));
    }
}

#[tokio::test]
async fn a_clone_of_sixty_branches_passes_its_gzipped_request() {
    let hosting = GitSetup::with_header().await;
    for branch in 0..60 {
        let commit =
            hosting.forge.git(&format!("-C project.git commit-tree -m {branch} main^{{tree}}")).await;
        hosting.forge.git(&format!("-C project.git branch b{branch} {}", commit.trim())).await;
    }
    hosting.clone_to_work("project.git").await;
    assert_eq!(hosting.forge.git("-C work branch --remotes --list origin/b*").await.lines().count(), 60);
    assert_eq!(hosting.posts("/git-upload-pack").pop().unwrap().headers["content-encoding"], "gzip");
}

#[tokio::test]
async fn a_large_push_is_a_probe_and_then_a_chunked_body() {
    let hosting = GitSetup::with_helper(&token("ada")).await;
    hosting.clone_to_work("project.git").await;
    let mut noise = vec![0; 5 << 20];
    aws_lc_rs::rand::fill(&mut noise).unwrap();
    fs::write(hosting.forge.path("work/noise"), noise).unwrap();
    hosting.publish("work").await;
    hosting.assert_in_sync().await;
    let [probe, pack] = &hosting.posts("/git-receive-pack")[..] else { panic!("not two requests") };
    assert_eq!([&probe.headers["content-length"], &pack.headers["transfer-encoding"]], ["4", "chunked"]);
}

#[tokio::test]
async fn git_follows_a_redirect_without_leaving_the_relay() {
    let mut hosting = GitSetup::with_header().await;
    hosting.clone_to_work("moved/project.git").await;
    hosting.assert_in_sync().await;
    assert_eq!(hosting.gateway.final_calls().await.len(), hosting.forge.requests.all().len());
}

#[tokio::test]
async fn the_targets_401_does_not_make_git_erase_the_gateways_token() {
    let hosting = GitSetup::with_helper(&token("ada")).await;
    assert_mentions(hosting.ls_remote_error("locked/project.git").await, "relay_headers");
    assert_mentions(hosting.stored(), &token("ada"));
}

#[tokio::test]
async fn git_shows_why_a_token_is_refused_and_erases_it() {
    let hosting = GitSetup::with_helper("wrong").await;
    assert_mentions(hosting.ls_remote_error("project.git").await, "remote: The token was refused");
    assert_eq!(hosting.stored(), "");
}
