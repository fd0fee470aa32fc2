//! What the gateway and the launcher say to each other.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// What the launcher is to do.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Find out what the system allows.
    Probe,
    /// Confine itself, and execute a child's program.
    Launch(Plan),
    /// Put these covers in place for a running child, whose mount namespace is the launcher's standard input. If the
    /// child has its own user namespace, that is the launcher's standard output.
    Renew { covers: Vec<Rule<Cover>>, has_user_namespace: bool },
}

/// How to start one child. Its paths are absolute, and lead through no symbolic link.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    /// This is as it was configured. Without it, the child stays in the gateway's working folder.
    pub cwd: Option<OsString>,
    pub is_sandbox: bool,
    /// Whether it gets a network namespace, in which it reaches only its proxy.
    pub has_own_network: bool,
    /// This is `None` where namespaces are not available.
    pub mounts: Option<Mounts>,
    /// All that Landlock is to allow, or `None` where it is not available.
    pub grants: Option<Vec<Rule<Right>>>,
}

/// What is done in the child's mount namespace.
#[derive(Serialize, Deserialize)]
pub struct Mounts {
    /// A folder comes before what is in it.
    pub covers: Vec<Rule<Cover>>,
    /// The folders and links on the way to the gateway's files, which the child must not rename.
    pub pinned: Vec<OsString>,
    /// The symbolic links on the way to what a sandbox is granted, which its root must have too.
    pub links: Vec<OsString>,
}

/// What is to hold for a path and all beneath it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule<K> {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub kind: K,
}

impl<K> Rule<K> {
    pub fn new(path: impl Into<PathBuf>, kind: K) -> Self {
        Self { path: path.into(), kind }
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.starts_with(&self.path)
    }
}

/// How one of the gateway's paths looks to a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Cover {
    Hidden,
    ReadOnly,
    /// It is as it really is, though a folder above it is hidden.
    Restored,
}

/// What a child may do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    Write,
    Read,
    /// It may see the names in a folder.
    List,
}

/// What the launcher tells the gateway. The channel closes when the launcher executes the program, or exits.
#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The version of Landlock's ABI, which is 0 if there is none.
    Landlock(u8),
    /// The launcher has entered its namespaces. With this come the descriptor of its mount namespace, and that of its
    /// user namespace if it has one of its own.
    Namespaces {
        has_user_namespace: bool,
    },
    /// The launcher has entered a network namespace. With this comes the listener that it has opened there.
    ProxyListener,
    Failed {
        step: String,
        os_error: Option<i32>,
        message: String,
    },
}

/// Serde refuses a `PathBuf` that is not UTF-8, but takes any `OsString`.
mod any_path {
    use super::*;

    pub fn serialize<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
