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
    ("NPM_CONFIG_CACHE", AlwaysHome, ".npm", Packages),
    ("PNPM_HOME", Data, "pnpm", Packages),
    ("pnpm_config_cache_dir", SystemCache, "pnpm", Packages),
    ("YARN_GLOBAL_FOLDER", Home, ".yarn/berry", Packages),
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
    ("GOMODCACHE", AlwaysHome, "go/pkg/mod", Packages),
    ("MISE_DATA_DIR", Data, "mise", Installed),
    ("MISE_STATE_DIR", State, "mise", Installed),
    ("MISE_CACHE_DIR", SystemCache, "mise", Packages),
    ("FNM_DIR", Data, "fnm", Installed),
    ("PLAYWRIGHT_BROWSERS_PATH", SystemCache, "ms-playwright", Runtimes),
    ("PUPPETEER_CACHE_DIR", AlwaysHome, ".cache/puppeteer", Runtimes),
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
    /// The home folder. The tool would leave it once a child's XDG variables are set.
    Home,
    /// The home folder, whatever the XDG variables say.
    AlwaysHome,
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

impl Base {
    fn variable(self) -> Option<&'static str> {
        match self {
            Data => Some(DATA_HOME),
            State => Some(STATE_HOME),
            SystemCache if cfg!(target_os = "macos") => None,
            Cache | SystemCache => Some(CACHE_HOME),
            Home | AlwaysHome => None,
        }
    }

    fn path(self, environment: &Environment<'_>) -> Option<PathBuf> {
        let in_home = match self {
            Data => ".local/share",
            State => ".local/state",
            SystemCache if cfg!(target_os = "macos") => "Library/Caches",
            Cache | SystemCache => ".cache",
            Home | AlwaysHome => "",
        };
        let named = self.variable().and_then(|name| environment.get(name)).filter(|path| path.is_absolute());
        named.or_else(|| Some(environment.get("HOME").or_else(std::env::home_dir)?.join(in_home)))
    }
}

/// Keeps each tool's folder where it would be without a child's own folders.
pub fn keep_shared(environment: &mut Environment<'_>) {
    // There the XDG variables are not set, so nothing moves.
    if cfg!(windows) {
        return;
    }
    for &(variable, base, path, content) in FOLDERS {
        if base != AlwaysHome
            && environment.get(variable).is_none()
            && let Some(folder) = base.path(environment).map(|base| base.join(path))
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
        let usual = environment.get(variable).or_else(|| Some(base.path(environment)?.join(path)));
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
