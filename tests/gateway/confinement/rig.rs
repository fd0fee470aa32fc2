//! A gateway under a chosen user and kernel, whose children run the scripts that a test sends them.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, lchown},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::harness::{Client, Gateway, Launch, Profile, binary, merged, text_of};

/// What the gateway's files hold in these tests.
pub const SECRET: &str = "the-gateways-own-secret";
/// The user and the supplementary group of a gateway that root starts as someone else.
const USER_ID: u32 = 23456;
pub const GROUP_ID: u32 = 23457;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum User {
    Root,
    Other,
}

/// Who runs the gateway, and whether it may make namespaces.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub user: User,
    pub has_namespaces: bool,
}

impl Host {
    pub const FULL: [Self; 2] =
        [Self { user: User::Root, has_namespaces: true }, Self { user: User::Other, has_namespaces: true }];
    /// These are like a container: there is no user namespace to be had, and root lacks `CAP_SYS_ADMIN`.
    pub const REDUCED: [Self; 2] =
        [Self { user: User::Root, has_namespaces: false }, Self { user: User::Other, has_namespaces: false }];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::FULL.into_iter().chain(Self::REDUCED)
    }

    /// Has a launch run on this host, once all its files have been made. If it has a folder called `volume`, the
    /// gateway finds that at `/srv`, which is outside the home and temporary folders.
    pub fn adopt(self, launch: Launch) -> Launch {
        println!("on {self:?}");
        let mut wrapper = String::new();
        if self.user == User::Other && is_root() {
            for entry in WalkDir::new(launch.folder()) {
                lchown(entry.unwrap().path(), Some(USER_ID), Some(USER_ID)).unwrap();
            }
            wrapper += &format!("setpriv --reuid={USER_ID} --regid={USER_ID} --groups={GROUP_ID} ");
        }
        let mut preparation = String::new();
        if launch.path("volume").exists() {
            preparation += "mount --bind volume /srv && ";
        }
        if !self.has_namespaces {
            preparation += "echo 0 >/proc/sys/user/max_user_namespaces && ";
        }
        if !preparation.is_empty() || self.user == User::Root && !is_root() {
            let (map, lose) = match (self.user, self.has_namespaces) {
                (User::Root, true) => ("--map-root-user", ""),
                (User::Root, false) => ("--map-root-user", "setpriv --bounding-set=-sys_admin"),
                (User::Other, _) => ("--map-current-user --keep-caps", "setpriv --inh-caps=-all"),
            };
            wrapper += &format!("unshare {map} --mount sh -c '{preparation} exec {lose} \"$@\"' - ");
        }
        // Another user may have no way to the folder that the tests were built in.
        let copy = launch.path("portico");
        if !copy.exists() {
            fs::hard_link(binary(), &copy).or_else(|_| fs::copy(binary(), &copy).map(drop)).unwrap();
        }
        launch.under(&["/bin/sh", "-c", &format!("exec {wrapper} \"$@\""), "-", copy.to_str().unwrap()])
    }

    pub async fn start(self, launch: Launch) -> Rig {
        let gateway = self.adopt(launch).start().await;
        Rig { client: gateway.client(Profile::LEGACY).await, gateway }
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// An upstream with the tool `run`, and these further settings.
pub fn shell(name: &str, settings: Value) -> Value {
    merged(json!({"name": name, "command": "sh", "args": ["${HOME}/server.sh"]}), settings)
}

/// A gateway with these upstreams, whose folder is its home and has a `.env`.
pub fn serving(upstreams: &[Value]) -> Launch {
    with_server(Launch::new(json!({"upstreams": upstreams})))
}

pub fn with_server(launch: Launch) -> Launch {
    launch
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
        .file("server.sh", include_str!("server.sh"))
        .file(".env", env_text())
}

pub fn env_text() -> String {
    format!("SOME_TOKEN={SECRET}\n")
}

pub fn with_program(launch: Launch, name: &str, text: &str) -> Launch {
    let launch = launch.file(name, text);
    fs::set_permissions(launch.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    launch
}

pub struct Rig {
    pub gateway: Gateway,
    pub client: Client,
}

impl Rig {
    /// What a script prints, errors included, when an upstream's child runs it.
    pub async fn output_of(&self, upstream: &str, script: &str) -> String {
        run(&self.client, upstream, script).await
    }

    /// The same for the upstream `up`.
    pub async fn output(&self, script: &str) -> String {
        self.output_of("up", script).await
    }

    /// Checks that each of these commands succeeds in the child of `up`.
    pub async fn assert_can(&self, commands: &[&str]) {
        for command in commands {
            let output = self.output(&format!("({command}) && echo succeeded")).await;
            assert!(output.ends_with("succeeded"), "`{command}` failed: {output}");
        }
    }

    /// Checks that each of these commands runs and fails in the child of `up`.
    pub async fn assert_cannot(&self, commands: &[&str]) {
        for command in commands {
            let output = self.output(&format!("({command}); echo status $?")).await;
            let status = output.rsplit_once("status ").unwrap().1;
            assert!(status != "0" && status != "127", "`{command}` ended with {output}");
        }
    }
}

pub async fn run(client: &Client, upstream: &str, script: &str) -> String {
    let arguments = json!({"script": BASE64_STANDARD.encode(script)});
    let result = client.invoke(&format!("{upstream}__run"), arguments).await;
    String::from_utf8_lossy(&BASE64_STANDARD.decode(text_of(&result["result"])).unwrap())
        .trim_end()
        .to_owned()
}
