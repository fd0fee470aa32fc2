//! The keys that say how to reach an upstream.

use std::{
    collections::BTreeMap,
    num::NonZeroU16,
    path::{self, Path, PathBuf},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{
    Defaults, Field, Table,
    headers::{Headers, sensitive},
    personal, sandbox, upstream_oauth,
};
use crate::{
    CallerValues, CommandTemplate, Config, HeaderTemplates, Result, Secrets, Template, UpstreamOAuth,
    debug::debug_only,
    isolation::Isolation,
    secrets::literal::REFERENCE_MARK,
    template::{Setting, Variable},
    value::{self, one_of},
};

/// Each `kind` with its remote transport. A child process has none.
pub(super) const KINDS: &[(&str, Option<RemoteKind>)] =
    &[("stdio", None), ("http", Some(RemoteKind::Http)), ("sse", Some(RemoteKind::Sse))];
pub(super) const ISOLATIONS: &[(&str, Isolation)] =
    &[("strict", Isolation::Strict), ("inherit", Isolation::Inherit)];

/// How to reach an upstream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A child process, spoken to over stdio.
    Command(CommandTemplate),
    /// A server at a URL.
    Remote(Remote),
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

    /// The values that may hold personal variables.
    pub(super) fn templates(&self) -> Vec<(&Template, Setting)> {
        match self {
            Self::Command(command) => command.templates().collect(),
            Self::Remote(remote) => remote.caller_headers.templates().collect(),
            Self::Blocked(_) => Vec::new(),
        }
    }
}

/// A server at a URL.
#[derive(Clone, PartialEq, Eq)]
pub struct Remote {
    /// An `http` or `https` URL. A user and password in it have moved to `headers`.
    pub url: Url,
    /// Its transport, or `None` to find out by probing.
    pub kind: Option<RemoteKind>,
    /// Sent with every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// The other headers, which differ from caller to caller.
    pub caller_headers: HeaderTemplates,
    /// How the gateway signs in to it, if it does.
    pub oauth: Option<Box<UpstreamOAuth>>,
}

// URLs hold secrets too often to be printed.
debug_only!(Remote { kind });

/// The transport of a remote upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteKind {
    /// Streamable HTTP.
    Http,
    /// HTTP+SSE.
    Sse,
}

impl RemoteKind {
    /// Whether the transport exists only in the revisions before 2026-07-28.
    pub fn is_legacy_only(self) -> bool {
        match self {
            Self::Http => false,
            Self::Sse => true,
        }
    }

    /// The word for it in an upstream's `kind`.
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|(_, kind)| *kind == Some(self)).map_or("", |(name, _)| name)
    }
}

/// An upstream's own HTTP server.
#[derive(Clone, Debug)]
pub struct Relay {
    /// The base that no request leaves. It has no user, query or fragment.
    pub url: Url,
    /// Set on every request. The values are marked sensitive.
    pub headers: HeaderMap,
    /// The other headers, which differ from caller to caller.
    pub caller_headers: HeaderTemplates,
    /// Whether `relay_port` gave the URL, rather than `relay_url`.
    pub is_port: bool,
    /// How long an exchange may move no data.
    pub idle_timeout: Duration,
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
    match (table.get("command"), table.get("url"), kind) {
        (Some(program), None, None | Some(None)) => {
            refuse(&["headers", "oauth"], "url")?;
            command(table, program, upstream, isolation, defaults.cwd)
        }
        (None, Some(url), None | Some(Some(_))) => {
            refuse(&["args", "env", "cwd", "install", "sandbox"], "command")?;
            remote(table, url, upstream, kind.flatten(), defaults.gateway)
        }
        (Some(_), None, _) => Err(table.error("an upstream of kind `http` or `sse` needs a `url`")),
        (None, Some(_), _) => Err(table.error("an upstream of kind `stdio` needs a `command`")),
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

fn remote(
    table: &Table<'_>,
    url: Field<'_>,
    upstream: &str,
    kind: Option<RemoteKind>,
    gateway: &Config,
) -> Result<Launch> {
    let mut headers = Headers::read(table, "headers", upstream)?;
    if let Some(blocked) = blocked([url].into_iter().chain(upstream_oauth::credentials(table)?), upstream)? {
        return Ok(blocked);
    }
    let url = address(url, &mut headers)?;
    let caller_headers = HeaderTemplates::new(headers.personal, upstream, &url, gateway.public_url.as_ref());
    let remote = Remote { url, kind, headers: headers.common, caller_headers, oauth: None };
    Ok(Launch::Remote(Remote {
        oauth: upstream_oauth::read(table, &remote, gateway)?.map(Box::new),
        ..remote
    }))
}

/// The upstream's own HTTP server, if it has one.
pub(super) fn relay(table: &Table<'_>, upstream: &str, gateway: &Config) -> Result<Option<Relay>> {
    let port = table
        .parse("relay_port", |text| text.parse::<NonZeroU16>().map_err(|_| "a port, from 1 to 65535"))?;
    let mut headers = Headers::read(table, "relay_headers", upstream)?;
    let url = match (port, table.get("relay_url")) {
        (Some(port), None) => {
            Url::parse(&format!("http://127.0.0.1:{port}")).map_err(|error| table.error(error))?
        }
        (None, Some(field)) => Some(address(field, &mut headers)?)
            .filter(|url| url.query().is_none() && url.fragment().is_none())
            .ok_or_else(|| field.error("must be a URL without a query or a fragment"))?,
        (Some(_), Some(field)) => return Err(field.error("cannot go with `relay_port`")),
        (None, None) => {
            let orphan = table.get("relay_headers").or(table.get("relay_idle_timeout"));
            return orphan.map_or(Ok(None), |field| Err(field.error("needs `relay_port` or `relay_url`")));
        }
    };
    Ok(Some(Relay {
        caller_headers: HeaderTemplates::new(headers.personal, upstream, &url, gateway.public_url.as_ref()),
        url,
        headers: headers.common,
        is_port: port.is_some(),
        idle_timeout: table.parse("relay_idle_timeout", value::timeout)?.unwrap_or(Duration::from_secs(300)),
    }))
}

/// A URL, whose user and password move to `headers`.
fn address(url: Field<'_>, headers: &mut Headers) -> Result<Url> {
    let mut address = url.parse(value::http_url)?;
    url.scope.secrets().consider_text("", address.as_str());
    url.scope.secrets().consider_appearance(address.as_str());
    if let Some(basic) = take_user(&mut address)
        && !headers.has(&AUTHORIZATION)
    {
        url.scope.secrets().consider(AUTHORIZATION.as_str(), basic.to_str().unwrap_or_default());
        headers.common.try_insert(AUTHORIZATION, basic).map_err(|_| url.error("adds one header too many"))?;
    }
    Ok(address)
}

/// Moves a URL's user and password into a `Basic` credential.
fn take_user(url: &mut Url) -> Option<HeaderValue> {
    if !url.authority().contains('@') {
        return None;
    }
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_password(None).and_then(|()| url.set_username("")).ok()?;
    sensitive(&format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>())))
}

/// Why the upstream cannot start, if any of these fields needs an unset variable.
///
/// Going on without it would turn `${DATA}/x` into `/x`, or shift the arguments that follow.
fn blocked<'a>(fields: impl IntoIterator<Item = Field<'a>>, upstream: &str) -> Result<Option<Launch>> {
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
