//! `portico install`.

use anyhow::{Context, bail};
use portico_sandbox::Launcher;
use portico_upstream::install::{self, Outcome, Progress};

use super::source::Source;
use crate::{confinement, executor, output, signals};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico install github
  TOOLS_FOLDER=/opt/tools portico install github -c config/mcp-servers.json")]
pub struct Arguments {
    /// The upstream whose `install.commands` to run
    name: String,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { name, source }: Arguments) -> anyhow::Result<()> {
    let (config, redactor) = source.load_for_upstream(&name)?;
    let upstreams = &config.upstreams;
    let Some(upstream) = upstreams.iter().find(|upstream| upstream.name == name) else {
        let installable = upstreams.iter().filter(|upstream| upstream.install.is_some());
        let names: Vec<_> = installable.map(|upstream| upstream.name.as_str()).collect();
        let others = if names.is_empty() { String::new() } else { format!("; try {}", names.join(", ")) };
        bail!("no enabled upstream is named `{}`{others}", output::inert(&name));
    };
    let install = upstream.install.as_ref().with_context(|| format!("`{name}` has no `install.commands`"))?;

    let show = |progress| match progress {
        Progress::Command(command) => output::remark(output::styled(output::STRONG, format!("$ {command}"))),
        // A reader that has had enough is no reason to leave the install half done.
        Progress::Output(line) => drop(output::line(line)),
        Progress::Remark(remark) => output::remark(remark),
    };
    let launcher = Launcher::new(confinement::protected(&config));
    let installing = async { Ok(install::run(install, &launcher, &redactor, show).await?) };
    let outcome = executor::block_on(signals::unless_stopped(installing))?;
    let directory = install::shown(&install.directory.to_string_lossy(), &redactor);
    output::remark(match outcome {
        Outcome::Installed => format!("{} {name}", output::styled(output::GOOD, "Installed")),
        Outcome::AlreadyThere => {
            format!("Nothing was run, since {directory} exists. Remove it to install again.")
        }
    });
    Ok(())
}
