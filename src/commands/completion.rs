//! `portico completion`.

use clap_complete::Shell;

use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(portico completion bash)
  portico completion zsh > ~/.zfunc/_portico
  portico completion fish > ~/.config/fish/completions/portico.fish")]
pub struct Arguments {
    /// The shell to complete in
    shell: Shell,
}

pub fn run(Arguments { shell }: Arguments, cli: clap::Command) -> anyhow::Result<()> {
    // The generators offer hidden commands too, and panic on a closed pipe.
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut cli = clap::Command::new("portico")
        .version(env!("CARGO_PKG_VERSION"))
        .args(cli.get_arguments())
        .subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut cli, "portico", &mut script);
    output::print(String::from_utf8(script)?)
}
