//! Where the tools that fetch and run servers keep their downloads.
//!
//! Many follow the XDG variables, and would download everything again for each caller. So before those variables
//! move, each tool's own variable is set to the place that it had.

use std::path::{Path, PathBuf};

use self::{Base::*, Content::*};
use super::environment::{CACHE_HOME, DATA_HOME, Environment, STATE_HOME};

/// Each tool's variable, and the folder that it stands for by default.
///
/// Deno is left out, since `DENO_DIR` also holds what its programs store.
const FOLDERS: &[(&str, Base, &str, Content)] = &[
    ("NPM_CONFIG_CACHE", Home, ".npm", Packages),
    ("PNPM_HOME", DataOr(on_macos_or("Library/pnpm", ".local/share/pnpm")), "pnpm", Packages),
    ("pnpm_config_cache_dir", CacheOr(on_macos_or("Library/Caches/pnpm", ".cache/pnpm")), "pnpm", Packages),
    ("YARN_GLOBAL_FOLDER", DataOr(".yarn/berry"), "yarn/berry", Packages),
    ("BUN_INSTALL", CacheOr(".bun"), ".bun", Packages),
    ("BUN_INSTALL_CACHE_DIR", Home, ".bun/install/cache", Packages),
    ("COREPACK_HOME", Cache, "node/corepack", Packages),
    ("PIP_CACHE_DIR", SystemCache, "pip", Packages),
    ("PIPX_HOME", Data, "pipx", Packages),
    ("POETRY_CACHE_DIR", SystemCache, "pypoetry", Installed),
    ("UV_CACHE_DIR", Cache, "uv", Packages),
    ("UV_TOOL_DIR", Data, "uv/tools", Packages),
    ("UV_CREDENTIALS_DIR", Data, "uv/credentials", Packages),
    ("UV_PYTHON_INSTALL_DIR", Data, "uv/python", Runtimes),
    ("GOCACHE", SystemCache, "go-build", Packages),
    ("GOMODCACHE", Home, "go/pkg/mod", Packages),
    ("MISE_DATA_DIR", Data, "mise", Installed),
    ("MISE_STATE_DIR", State, "mise", Installed),
    ("MISE_CACHE_DIR", SystemCache, "mise", Packages),
    ("FNM_DIR", Data, "fnm", Installed),
    ("PLAYWRIGHT_BROWSERS_PATH", SystemCache, "ms-playwright", Runtimes),
    ("PUPPETEER_CACHE_DIR", Home, ".cache/puppeteer", Runtimes),
    ("HF_HOME", Cache, "huggingface", Packages),
];

/// The folder in which a tool makes its own.
#[derive(Clone, Copy, PartialEq)]
enum Base {
    Data,
    State,
    Cache,
    /// As `Cache`, but `~/Library/Caches` on macOS.
    SystemCache,
    /// As `Data` if its variable is set. Otherwise the tool's folder has this path in the home folder.
    DataOr(&'static str),
    /// The same for `Cache`.
    CacheOr(&'static str),
    /// The home folder. Such a tool needs its variable only in a sandbox.
    Home,
}

#[derive(Clone, Copy, PartialEq)]
enum Content {
    /// What the tool must be able to write whenever it runs.
    Packages,
    /// Interpreters and browsers, which it downloads if there are none.
    Runtimes,
    /// What a person has installed. A missing folder is not named, since the tool may have others to look in.
    Installed,
}

const fn on_macos_or(macos: &'static str, elsewhere: &'static str) -> &'static str {
    if cfg!(target_os = "macos") { macos } else { elsewhere }
}

impl Base {
    fn variable(self) -> Option<&'static str> {
        match self {
            Data | DataOr(_) => Some(DATA_HOME),
            State => Some(STATE_HOME),
            SystemCache if cfg!(target_os = "macos") => None,
            Cache | SystemCache | CacheOr(_) => Some(CACHE_HOME),
            Home => None,
        }
    }

    /// The folder of a tool that has `path` in this base.
    fn folder(self, path: &str, environment: &Environment<'_>) -> Option<PathBuf> {
        let in_home = match self {
            Data => Path::new(".local/share").join(path),
            State => Path::new(".local/state").join(path),
            Cache => Path::new(".cache").join(path),
            SystemCache => Path::new(on_macos_or("Library/Caches", ".cache")).join(path),
            DataOr(own) | CacheOr(own) => own.into(),
            Home => path.into(),
        };
        let named = self.variable().and_then(|name| environment.get(name)).filter(|path| path.is_absolute());
        named
            .map(|base| base.join(path))
            .or_else(|| Some(environment.get("HOME").or_else(std::env::home_dir)?.join(in_home)))
    }
}

/// Keeps each tool's folder where it would be without a child's own folders.
pub fn keep_shared(environment: &mut Environment<'_>) {
    // There the XDG variables are not set, so nothing moves.
    if cfg!(windows) {
        return;
    }
    for &(variable, base, path, content) in FOLDERS {
        if base != Home
            && environment.get(variable).is_none()
            && let Some(folder) = base.folder(path, environment)
            && (content != Installed || folder.is_dir())
        {
            environment.set(variable, &folder);
        }
    }
}

/// Has each tool download to `packages`, for a child that may not write to the user's folders.
///
/// What the user has installed already stays in use. Those folders are returned, since the child has to read them.
pub fn confine(environment: &mut Environment<'_>, packages: &Path) -> Vec<PathBuf> {
    let mut readable = Vec::new();
    for &(variable, base, path, content) in FOLDERS {
        let usual = environment.get(variable).or_else(|| base.folder(path, environment));
        match (content, usual.filter(|folder| folder.is_absolute() && folder.is_dir())) {
            (Runtimes | Installed, Some(folder)) => {
                environment.set(variable, &folder);
                readable.push(folder);
            }
            (Installed, None) => {}
            (Packages | Runtimes, _) => environment.set(variable, &packages.join(variable.to_lowercase())),
        }
    }
    readable
}
