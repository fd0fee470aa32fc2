//! Which of the gateway's variables a child gets.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use crate::{Process, glob, variables::same_name};

/// What `npx`, `uvx` and `docker` need in order to find, fetch and run a server. Case is ignored.
const BASE: [&str; 9] = [
    // The user and the system.
    "PATH HOME USER LOGNAME SHELL TERM TMPDIR TMP TEMP TZ LANG LANGUAGE LC_* XDG_*",
    // Their Windows equivalents.
    "PATHEXT COMSPEC SYSTEMROOT SYSTEMDRIVE WINDIR OS USERNAME USERPROFILE HOMEDRIVE HOMEPATH APPDATA \
     LOCALAPPDATA PROGRAMDATA PROGRAMFILES* PROGRAMW6432 PROCESSOR_ARCHITECTURE",
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY NODE_USE_ENV_PROXY",
    "SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS NODE_USE_SYSTEM_CA REQUESTS_CA_BUNDLE CURL_CA_BUNDLE",
    // Package settings are listed singly, as `NPM_CONFIG_*` and `UV_*` also hold tokens that can publish.
    "NPM_CONFIG_*REGISTRY NPM_CONFIG_*PROXY NPM_CONFIG_CAFILE NPM_CONFIG_CACHE NPM_CONFIG_PREFIX \
     NPM_CONFIG_USERCONFIG NPM_CONFIG_GLOBALCONFIG",
    "PIP_*INDEX_URL PIP_TRUSTED_HOST PIP_CERT PIP_CONFIG_FILE PIP_CACHE_DIR",
    "UV_INDEX UV_DEFAULT_INDEX UV_*INDEX_URL UV_INDEX_STRATEGY UV_INSECURE_HOST UV_NATIVE_TLS \
     UV_SYSTEM_CERTS UV_CONFIG_FILE UV_*_DIR UV_PYTHON UV_PYTHON_INSTALL_MIRROR UV_OFFLINE",
    "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY",
    // Version managers, whose shims stand in for `node` and `python`.
    "NVM_DIR VOLTA_HOME ASDF_DIR ASDF_DATA_DIR MISE_DATA_DIR PYENV_ROOT",
];

/// Which of the gateway's variables a child inherits. It never gets the gateway's own credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Only those that are needed to find, fetch and run a server.
    Strict,
    /// All of them.
    Inherit,
}

impl Isolation {
    /// What a child inherits from `process`: never `credentials`, nor a variable that it has as its `own`.
    pub(crate) fn inherited(
        self,
        process: &Process,
        credentials: &[String],
        own: Vec<&str>,
    ) -> BTreeMap<OsString, OsString> {
        let withheld = credentials.iter().map(String::as_str).chain(own);
        let is_withheld = |name: &OsStr| withheld.clone().any(|other| same_name(name, other));
        let mut environment = process.variables.clone();
        environment.retain(|name, _| (self == Self::Inherit || is_in_base(name)) && !is_withheld(name));
        environment
    }
}

fn is_in_base(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    BASE.iter().flat_map(|group| group.split(' ')).any(|pattern| glob::matches(pattern, &name))
}
