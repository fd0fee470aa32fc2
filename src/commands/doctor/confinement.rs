//! What a config leaves open to children, whatever the system can enforce.

use portico_config::{CallerValues, Command, Config, Confinement, Launch};
use portico_sandbox::Summary;

/// Adds to a summary the upstreams that are not confined, and those whose command line shows a secret to all others.
pub fn with_exceptions(mut summary: Summary, config: &Config) -> Summary {
    if let Some(names) = upstreams_where(config, |command| command.confinement == Confinement::Off) {
        summary.message += &format!("; with `sandbox: off`, nothing is kept from {names}");
    }
    if let Some(names) = upstreams_where(config, |command| has_secret_argument(command, config)) {
        summary.message += &format!("; any process can read the secret in the `args` of {names}");
    }
    summary
}

fn has_secret_argument(command: &Command, Config { secrets, .. }: &Config) -> bool {
    let mut values =
        secrets.values.iter().map(String::as_str).chain(secrets.by_name().map(|(_, value)| value));
    values.any(|secret| command.args.iter().any(|argument| argument.to_string_lossy().contains(secret)))
}

/// The names of the upstreams whose command passes a test, if there are any.
fn upstreams_where(config: &Config, test: impl Fn(&Command) -> bool) -> Option<String> {
    let passes = |launch: &Launch| match launch {
        Launch::Command(command) => test(&command.fill(CallerValues::as_written())),
        Launch::Remote(_) | Launch::RelayOnly | Launch::Blocked(_) => false,
    };
    let found = config.upstreams.iter().filter(|upstream| passes(&upstream.launch));
    let names: Vec<_> = found.map(|upstream| &*upstream.name).collect();
    (!names.is_empty()).then(|| names.join(", "))
}
