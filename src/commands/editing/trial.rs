//! Starting an upstream that is not saved yet, to see whether it comes up.

use anyhow::{Context, bail};
use portico_config::edit::Draft;
use portico_upstream::{UpstreamState, UpstreamStatus};

use crate::one_shot::OneShotGateway;

/// Starts the draft's new upstream once. One that only waits for a sign-in has passed, since that needs it saved.
pub fn run(Draft { loaded, names, .. }: Draft) -> anyhow::Result<UpstreamStatus> {
    let mut config = loaded.config;
    config.upstreams.retain(|upstream| names.contains(&upstream.name));
    let gateway = OneShotGateway::new(config)?;
    let mut statuses = gateway.run("Trying the server", async |stacks| gateway.first_starts(stacks).await)?;
    let status = statuses.pop().context("the server would not be started")?;
    match &status.error {
        Some(cause) if status.state != UpstreamState::NeedsSignIn => bail!(
            "{} {cause}\nNothing was saved. To add it all the same, use --no-check.",
            status.upstream.name
        ),
        _ => Ok(status),
    }
}
