//! `portico bridge`, and `portico watch`, which follows a file that the bridge writes.

use std::path::PathBuf;

use portico_bridge::Settings;
use portico_config::Process;

use crate::{executor, signals};

#[derive(clap::Args)]
#[command(after_help = "Settings:
  GATEWAY_URL                       the gateway, with its path prefix if it has one
  GATEWAY_TOKEN                     the token to present to it
  GATEWAY_INLINE_ROOTS              folders whose files tools may be sent
  GATEWAY_INLINE_EXTENSIONS         which of those files [default: *]
  GATEWAY_INLINE_WRITE_ROOTS        folders in which tools may save files
  GATEWAY_INLINE_WRITE_EXTENSIONS   which files [default: *]
  GATEWAY_INLINE_MAX_BYTES          the largest file, either way [default: 8MiB]
  GATEWAY_EXEC_ROUTES               routes that may run commands on this machine
  GATEWAY_EXEC_TIMEOUT              the longest that one command may take [default: 10m]
  GATEWAY_EXEC_ALLOW_HTTP           true to take commands over plain HTTP from another machine
  GATEWAY_WATCH_DIR                 where watch files are kept

Examples:
  GATEWAY_URL=https://gw.example.com GATEWAY_TOKEN=... portico bridge
  portico bridge --env-file ~/.config/portico/bridge.env")]
pub struct Arguments {
    /// Read settings from this file too. No .env is read unless it is named here
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
}

pub fn run(Arguments { env_file }: Arguments) -> anyhow::Result<()> {
    let mut process = Process::current()?;
    let warnings =
        env_file.as_ref().map(|path| portico_config::read_env_file(&mut process, path)).transpose()?;
    let settings = Settings::read(process, env_file.as_deref())?;
    for warning in warnings.iter().flatten() {
        settings.access.log(warning);
    }

    executor::block_on_threads(2, async {
        let mut stops = signals::to_stop()?;
        // The bridge has nothing to reload. A hang-up is how it learns that the agent's terminal was closed.
        let mut hangups = signals::to_reload()?;
        tokio::select! {
            biased;
            _ = stops.recv() => Ok(()),
            Some(()) = hangups.recv() => Ok(()),
            served = portico_bridge::serve(settings) => served,
        }
    })
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico watch FILE   # the bridge gives the agent this line, with its file")]
pub struct WatchArgs {
    /// The watch file that the bridge named
    file: PathBuf,
}

pub fn watch(WatchArgs { file }: WatchArgs) -> anyhow::Result<()> {
    executor::block_on_threads(1, portico_bridge::follow(&file))
}
