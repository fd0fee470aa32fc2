//! The key of an upstream's saved lists: a digest of all that may decide what it lists.

use std::{
    env,
    ffi::{OsStr, OsString},
    hash::{Hash, Hasher},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_config::{CommandTemplate, Launch, Remote, UpstreamConfig};
use portico_protocol::{Capabilities, Era, glob};
use portico_store::Store;

/// The inherited variables that differ from one start of the gateway to the next. Case is ignored.
const VOLATILE_VARIABLES: [&str; 7] = [
    // Shells and logins. The working directory counts by itself.
    "_ PWD OLDPWD SHLVL LINES COLUMNS TMPDIR TMP TEMP *_PID *_TTY SSH_* SUDO_* DBUS_* XDG_SESSION_* \
     XDG_SEAT* XDG_VTNR SESSION_MANAGER SECURITYSESSIONID SHELL_SESSION_* STARSHIP_* ATUIN_*",
    // Terminals.
    "TERM TERM_* COLORTERM TMUX* STY WINDOW* ZELLIJ* ITERM_* KITTY_* WEZTERM_* ALACRITTY_* KONSOLE_* GHOSTTY_* \
     GNOME_TERMINAL_* WT_* WSL_INTEROP",
    // Desktops and editors.
    "*DISPLAY XAUTHORITY XDG_ACTIVATION_TOKEN DESKTOP_STARTUP_ID XPC_* VSCODE_* CURSOR_TRACE_ID CLAUDE_CODE_SSE_PORT",
    // Package and version managers.
    "NPM_COMMAND NPM_LIFECYCLE_* INIT_CWD FNM_MULTISHELL_PATH DIRENV_* __MISE_*",
    // systemd.
    "INVOCATION_ID JOURNAL_STREAM MANAGERPID* MAINPID WATCHDOG_* LISTEN_* MEMORY_PRESSURE_*",
    // Containers and pods, with the address of each service in the pod's namespace.
    "HOSTNAME POD_* *_POD_* NODE_NAME HOST_IP *_SERVICE_HOST *_SERVICE_PORT* *_PORT_*_TCP* *_PORT_*_UDP* ECS_*",
    // Traces.
    "TRACEPARENT TRACESTATE",
];

/// How one instance is started, and for whom.
pub struct LaunchIdentity {
    pub upstream: Arc<UpstreamConfig>,
    /// Whether it only lists for callers who get instances of their own, and so does not see a shared one's files.
    pub only_lists: bool,
    /// The gateway's only caller, if it has just one. The instance may list what that caller has left in its folders.
    pub sole_caller: Option<String>,
    /// The era of its client, if it has only one.
    pub client_era: Option<Era>,
    pub offer: Capabilities,
    /// Tells the account that it is signed in with from any other.
    pub account: Option<String>,
}

impl LaunchIdentity {
    /// The digest is keyed with the gateway's secret key, so a reader of the store cannot test guesses of a secret
    /// against it. It reads the file system.
    pub(super) fn digest(&self, store: &Store) -> Option<String> {
        let Self { upstream, only_lists, sole_caller, client_era, offer, account } = self;
        let mut input = DigestInput::default();
        (&upstream.name, upstream.protocol as u8, only_lists, sole_caller, client_era, offer.bits(), account)
            .hash(&mut input);
        match &upstream.launch {
            Launch::Command(command) => {
                let gateways_folder = command.cwd.is_none().then(|| env::current_dir().ok());
                (without_volatile_parts(command), gateways_folder).hash(&mut input);
            }
            // `oauth` is part of the account, and the other URLs lead to the same server.
            Launch::Remote(Remote {
                url,
                kind,
                headers,
                caller_headers,
                tls,
                openapi,
                oauth: _,
                other_urls: _,
                balance: _,
            }) => {
                let mut headers: Vec<_> =
                    headers.iter().map(|(name, value)| (name.as_str(), value)).collect();
                headers.sort_unstable();
                (url, kind.map(|kind| kind.name()), headers, caller_headers, tls, openapi).hash(&mut input);
            }
            Launch::RelayOnly | Launch::Blocked(_) => return None,
        }
        let digest = store.key(&format!("lists {}", BASE64_URL_SAFE_NO_PAD.encode(input.0))).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode(digest))
    }
}

fn without_volatile_parts(command: &CommandTemplate) -> CommandTemplate {
    let mut command = command.clone();
    command.inherited.retain(|name, value| !is_volatile(name, value));
    for (_, path) in command.inherited.iter_mut().filter(|(name, _)| name.eq_ignore_ascii_case("PATH")) {
        *path = real_folders(path);
    }
    command
}

fn is_volatile(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    let mut patterns = VOLATILE_VARIABLES.iter().flat_map(|group| group.split(' '));
    // Kubernetes also gives each service's address as `NAME_PORT=tcp://...`.
    let is_service = name.ends_with("_PORT") && value.to_string_lossy().contains("://");
    is_service || patterns.any(|pattern| glob::matches(pattern, &name))
}

/// The folders that a `PATH` leads to. Some version managers give each shell a link of its own to the same folder.
fn real_folders(path: &OsStr) -> OsString {
    let folders = env::split_paths(path).filter_map(|folder| folder.canonicalize().ok());
    env::join_paths(folders).unwrap_or_else(|_| path.to_owned())
}

/// Collects the bytes that values are hashed by. They may differ in another build, which then only misses the cache.
#[derive(Default)]
struct DigestInput(Vec<u8>);

impl Hasher for DigestInput {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
    }

    /// The digest is made from the bytes, and nothing reads this.
    fn finish(&self) -> u64 {
        0
    }
}
