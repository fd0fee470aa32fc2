//! The keys that say how to reach an upstream.

use std::{
    collections::BTreeMap,
    path::{self, Path, PathBuf},
};

use super::{Defaults, Field, Table, personal, remote, sandbox};
use crate::{
    CallerValues, CommandTemplate, Remote, RemoteKind, Result, Secrets, Template,
    isolation::Isolation,
    secrets::literal::REFERENCE_MARK,
    template::{Setting, Variable},
    value::one_of,
};

/// Each `kind` with its remote transport. A child process has none.
pub(super) const KINDS: &[(&str, Option<RemoteKind>)] =
    &[("stdio", None), ("http", Some(RemoteKind::Http)), ("sse", Some(RemoteKind::Sse))];
pub(super) const ISOLATIONS: &[(&str, Isolation)] =
    &[("strict", Isolation::Strict), ("inherit", Isolation::Inherit)];

const CHILD_KEYS: [&str; 5] = ["args", "env", "cwd", "install", "sandbox"];

/// How to reach an upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A child process, spoken to over stdio.
    Command(CommandTemplate),
    /// A server at a URL.
    Remote(Remote),
    /// There is no server, but only a relay.
    RelayOnly,
    /// It cannot start, for this reason: a variable that it needs is unset, say.
    Blocked(String),
}

impl Launch {
    /// Whether each caller reaches it with their own credential, or is named to it.
    pub fn varies_by_caller(&self) -> bool {
        let signs_each_in =
            matches!(self, Self::Remote(Remote { oauth: Some(oauth), .. }) if oauth.varies_by_caller());
        signs_each_in || self.templates().iter().any(|(template, _)| template.is_personal())
    }

    /// Whether there is an MCP server at the other end.
    pub fn is_mcp_server(&self) -> bool {
        !matches!(self, Self::RelayOnly | Self::Remote(Remote { openapi: Some(_), .. }))
    }

    /// The values that may hold personal variables.
    pub(super) fn templates(&self) -> Vec<(&Template, Setting)> {
        match self {
            Self::Command(command) => command.templates().collect(),
            Self::Remote(remote) => remote.caller_headers.templates().collect(),
            Self::RelayOnly | Self::Blocked(_) => Vec::new(),
        }
    }
}

pub(super) fn read(table: &Table<'_>, upstream: &str, defaults: &Defaults<'_>) -> Result<Launch> {
    if let Some(launch) = &defaults.launch {
        return Ok(launch.clone());
    }
    let kind = table.parse("kind", one_of(KINDS))?;
    let isolation =
        table.parse("env_isolation", one_of(ISOLATIONS))?.unwrap_or(defaults.gateway.env_isolation);
    let refuse = |keys: &[&str], needed| match keys.iter().find_map(|key| table.get(key)) {
        Some(field) => Err(field.error(format_args!("is only for an upstream with a `{needed}`"))),
        None => Ok(()),
    };
    let is_remote = remote::ADDRESS_KEYS.iter().any(|key| table.get(key).is_some());
    if !is_remote {
        refuse(&["headers", "oauth", "balance"], "url")?;
    }
    match (table.get("command"), is_remote, kind) {
        (Some(program), false, None | Some(None)) => {
            command(table, program, upstream, isolation, defaults.cwd)
        }
        (None, true, None | Some(Some(_))) => {
            refuse(&CHILD_KEYS, "command")?;
            remote::read(table, upstream, kind.flatten(), defaults.gateway)
        }
        (None, false, None) if table.get("relay_url").or(table.get("relay_port")).is_some() => {
            refuse(&CHILD_KEYS, "command").map(|()| Launch::RelayOnly)
        }
        (Some(_), false, _) => Err(table.error("an upstream of kind `http` or `sse` needs a `url`")),
        (None, true, _) => Err(table.error("an upstream of kind `stdio` needs a `command`")),
        _ => Err(table.error("an upstream needs exactly one of `command` and `url`")),
    }
}

fn command(
    table: &Table<'_>,
    program: Field<'_>,
    upstream: &str,
    isolation: Isolation,
    default_cwd: Option<&Path>,
) -> Result<Launch> {
    let args = table.items("args")?;
    let cwd = table.path_field("cwd");
    let own = table.table("env")?.fields.into_iter().map(|field| variable(table, field, upstream));
    let env: BTreeMap<_, _> = own.collect::<Result<_>>()?;
    let needed = [program].into_iter().chain(args.iter().copied()).chain(cwd).chain(sandbox::values(table)?);
    if let Some(blocked) = blocked(needed, upstream)? {
        return Ok(blocked);
    }
    let own_names = env.keys().map(String::as_str).collect();
    let command = CommandTemplate {
        program: program.parse(|text| match text {
            "" => Err("a program's name or path"),
            _ if text.contains(path::is_separator) => Ok(program.resolve(text)),
            _ => Ok(PathBuf::from(text)),
        })?,
        args: args.into_iter().map(|field| child_value(table, field)).collect::<Result<_>>()?,
        inherited: isolation.inherited(
            table.scope.variables.process,
            &table.scope.credentials.borrow(),
            own_names,
        ),
        env,
        cwd: cwd.map(Field::path_template).transpose()?.or(default_cwd.map(Template::literal)),
        confinement: sandbox::read(table)?,
    };
    table.scope.secrets().include_unmarked(find_secrets(&command));
    Ok(Launch::Command(command))
}

fn find_secrets(command: &CommandTemplate) -> Secrets {
    let mut secrets = Secrets::default();
    let command = command.with_placeholder(REFERENCE_MARK);
    let args: Vec<_> = command.args.iter().map(Template::to_string).collect();
    secrets.consider_arguments(&args);
    args.iter().for_each(|argument| secrets.consider_appearance(argument));
    // What it inherits is as likely to come out in its output as what it is given.
    for (name, value) in command.fill(CallerValues::as_written()).env {
        secrets.consider(&name.to_string_lossy(), &value.to_string_lossy());
    }
    secrets
}

/// An argument, or the value of an environment variable.
fn child_value(upstream: &Table<'_>, field: Field<'_>) -> Result<Template> {
    let value = field.template()?;
    if value.variables().any(|variable| *variable == Variable::Jwt) {
        return Err(
            field.error("cannot hold `${caller.jwt}`, which expires while a child runs; it is for headers")
        );
    }
    personal::refuse_undeclared(upstream, field, &value)?;
    Ok(value)
}

fn variable(table: &Table<'_>, field: Field<'_>, upstream: &str) -> Result<(String, Template)> {
    if field.key.is_empty() || field.key.contains(['=', '\0']) {
        return Err(field.error("is not a variable's name; write `NAME: value`"));
    }
    field.warn_of_unset(&field.expand_but_caller()?.unset, upstream);
    let value = child_value(table, field)?;
    if value.is_personal() {
        personal::find_secrets(field, &value)?;
    } else {
        field.scope.secrets().consider_value_appearance(&value.to_string());
    }
    Ok((field.key.to_owned(), value))
}

/// Why the upstream cannot start, if any of these fields needs an unset variable.
///
/// Going on without it would turn `${DATA}/x` into `/x`, or shift the arguments that follow.
pub(super) fn blocked<'a>(
    fields: impl IntoIterator<Item = Field<'a>>,
    upstream: &str,
) -> Result<Option<Launch>> {
    let mut reasons = Vec::new();
    for field in fields {
        for name in field.expand_but_caller()?.unset {
            let problem = format!("needs the variable {name}, which is not set");
            let warning = field.warning(format_args!("{problem}, so the upstream will not start"));
            field.scope.warn(warning.about(upstream).for_unset(&name));
            reasons.push(format!("`{}` {problem}", field.key));
        }
    }
    reasons.dedup();
    Ok((!reasons.is_empty()).then(|| Launch::Blocked(reasons.join("; "))))
}
