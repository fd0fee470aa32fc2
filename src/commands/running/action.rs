//! `portico reload` and `portico restart`.

use anyhow::{bail, ensure};
use serde::Serialize;
use serde_json::json;

use super::gateways::Gateways;
use crate::{
    commands::source::Source,
    control::message::{Answer, Identity, Request},
    executor,
    output::{self, BAD, inert, styled},
    render,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico reload
  portico reload -c gateway/portico.yaml --json")]
pub struct ReloadArgs {
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico restart github
  portico restart github -c gateway/portico.yaml --json")]
pub struct RestartArgs {
    /// The upstream's name
    name: String,
    #[command(flatten)]
    source: Source,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn reload(ReloadArgs { source, json }: ReloadArgs) -> anyhow::Result<()> {
    run(source, &Request::Reload, json)
}

pub fn restart(RestartArgs { name, source, json }: RestartArgs) -> anyhow::Result<()> {
    run(source, &Request::Restart(name), json)
}

fn run(source: Source, request: &Request, json: bool) -> anyhow::Result<()> {
    let sources = source.sources()?;
    let answers = executor::block_on(async {
        Ok(Gateways::find(&sources).await?.require_any()?.require_one_config()?.ask(request).await)
    })?;
    let outcomes = Outcomes::from(answers);
    let printed =
        if json { output::line(render::json(&json!({"gateways": outcomes}))?) } else { outcomes.print() };
    outcomes.check().and(printed)
}

/// What each gateway made of a request.
#[derive(Default, Serialize)]
pub struct Outcomes(Vec<Outcome>);

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    gateway: Identity,
    ok: bool,
    message: String,
}

impl From<Vec<(Identity, Answer<String>)>> for Outcomes {
    fn from(answers: Vec<(Identity, Answer<String>)>) -> Self {
        let outcome = |(gateway, answer): (_, Answer<String>)| {
            let ok = answer.is_ok();
            let (Ok(message) | Err(message)) = answer;
            Outcome { gateway, ok, message }
        };
        Self(answers.into_iter().map(outcome).collect())
    }
}

impl Outcomes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Prints a line for each gateway. The failure of an only gateway is left to [`Self::check`].
    pub fn print(&self) -> anyhow::Result<()> {
        for Outcome { gateway, ok, message } in &self.0 {
            let message = inert(message);
            match (ok, self.0.len()) {
                (true, 1) => output::line(message)?,
                (true, _) => output::line(format_args!("process {}: {message}", gateway.pid))?,
                (false, 1) => {}
                (false, _) => {
                    output::remark(format_args!("{} process {}: {message}", styled(BAD, "FAIL"), gateway.pid))
                }
            }
        }
        Ok(())
    }

    /// Fails if any gateway did.
    pub fn check(&self) -> anyhow::Result<()> {
        if let [Outcome { ok: false, message, .. }] = self.0.as_slice() {
            bail!("{}", inert(message));
        }
        let failed = self.0.iter().filter(|outcome| !outcome.ok).count();
        ensure!(failed == 0, "{failed} of {} gateways failed", self.0.len());
        Ok(())
    }
}
