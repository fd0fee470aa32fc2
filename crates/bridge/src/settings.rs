//! The bridge's settings, which are all environment variables.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use portico_config::Process;

use super::{access::Access, exec::Commands, files::Confinement, tool::Route};

const MAX_FILE: ByteSize = ByteSize::mib(8);
const STEP_TIMEOUT: Duration = Duration::from_mins(10);

/// What the bridge is configured to reach and to allow.
pub struct Settings {
    /// The gateway's URL and token.
    pub access: Arc<Access>,
    pub(super) reading: Confinement,
    pub(super) writing: Confinement,
    pub(super) commands: Commands,
    /// This is `None` if the user has no home folder.
    pub(super) watch_dir: Option<PathBuf>,
}

impl Settings {
    /// Reads the settings from the environment, and from `env_file` if there is one.
    pub fn read(process: Process, env_file: Option<&Path>) -> anyhow::Result<Self> {
        let variables = Variables(Arc::new(process));
        let url =
            variables.text("GATEWAY_URL")?.context("GATEWAY_URL is not set; it says where the gateway is")?;
        let watch_dir =
            (variables.text("GATEWAY_WATCH_DIR")?.map(|folder| variables.0.resolve(folder.as_ref())))
                .or_else(|| Some(variables.0.state_dir.as_ref()?.join("portico").join("watch")));
        let reserved = env_file.map(|path| variables.0.resolve(path)).into_iter().chain(watch_dir.clone());
        let access = Arc::new(Access::new(without_endpoint(url), variables.text("GATEWAY_TOKEN")?)?);
        Ok(Self {
            reading: variables.confinement("GATEWAY_INLINE_ROOTS", "GATEWAY_INLINE_EXTENSIONS")?,
            writing: Confinement {
                reserved: reserved.collect(),
                ..variables.confinement("GATEWAY_INLINE_WRITE_ROOTS", "GATEWAY_INLINE_WRITE_EXTENSIONS")?
            },
            commands: variables.commands(Arc::clone(&access))?,
            access,
            watch_dir,
        })
    }
}

/// Drops a final `/mcp`, since people often paste the URL for MCP clients. A host named `mcp` is left alone.
fn without_endpoint(url: &str) -> &str {
    url.trim_end_matches('/').strip_suffix("/mcp").filter(|base| !base.ends_with('/')).unwrap_or(url)
}

struct Variables(Arc<Process>);

impl Variables {
    /// A variable that is empty counts as unset.
    fn text(&self, name: &str) -> anyhow::Result<Option<&str>> {
        let Some(value) = self.0.variables.get(OsStr::new(name)) else { return Ok(None) };
        let text = value.to_str().with_context(|| format!("{name} is not UTF-8"))?.trim();
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    fn list(&self, name: &str) -> anyhow::Result<impl Iterator<Item = &str>> {
        Ok(self.text(name)?.unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty()))
    }

    fn confinement(
        &self,
        roots_variable: &'static str,
        extensions_variable: &'static str,
    ) -> anyhow::Result<Confinement> {
        let max_bytes = match self.text("GATEWAY_INLINE_MAX_BYTES")?.map_or(Ok(MAX_FILE), str::parse) {
            Ok(ByteSize(bytes @ 1..)) => bytes,
            _ => bail!("GATEWAY_INLINE_MAX_BYTES must be a size above zero, such as 1048576 or 20MiB"),
        };
        // To a shell an empty entry is the working directory, which a stray separator must not open up.
        let roots = env::split_paths(self.text(roots_variable)?.unwrap_or_default())
            .filter(|root| !root.as_os_str().is_empty())
            .map(|root| self.0.resolve(&root));
        let extensions: Vec<_> = self.list(extensions_variable)?.collect();
        let endings = extensions
            .iter()
            .map(|entry| format!(".{}", entry.trim_start_matches(['*', '.']).to_lowercase()));
        Ok(Confinement {
            process: Arc::clone(&self.0),
            roots: roots.collect(),
            roots_variable,
            extensions: if extensions.contains(&"*") { Vec::new() } else { endings.collect() },
            extensions_variable,
            max_bytes,
            reserved: Vec::new(),
        })
    }

    fn commands(&self, access: Arc<Access>) -> anyhow::Result<Commands> {
        let routes = self.list("GATEWAY_EXEC_ROUTES")?.zip(1..).map(|(entry, position)| {
            Route::parse(entry).filter(|_| entry.starts_with('/')).with_context(|| {
                format!(
                    "entry {position} of GATEWAY_EXEC_ROUTES is no route; a route starts with /, as /git does"
                )
            })
        });
        let given = self.text("GATEWAY_EXEC_TIMEOUT")?;
        let step_timeout = given.map_or(Ok(STEP_TIMEOUT), humantime::parse_duration).unwrap_or_default();
        ensure!(
            !step_timeout.is_zero(),
            "GATEWAY_EXEC_TIMEOUT must be a duration above zero, such as 90s or 30m"
        );
        let allow_http = self.text("GATEWAY_EXEC_ALLOW_HTTP")?.map_or(Ok(false), str::parse);
        Ok(Commands {
            routes: routes.collect::<Result<_, _>>()?,
            allow_http: allow_http.ok().context("GATEWAY_EXEC_ALLOW_HTTP must be true or false")?,
            step_timeout,
            launch_dir: self.0.working_dir.clone(),
            access,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_last_segment_called_mcp_is_dropped() {
        let urls = ["http://gw/mcp/", "http://gw/mcp/mcp", "http://mcp", "http://gw/my-mcp"];
        assert_eq!(
            urls.map(without_endpoint),
            ["http://gw", "http://gw/mcp", "http://mcp", "http://gw/my-mcp"]
        );
    }
}
