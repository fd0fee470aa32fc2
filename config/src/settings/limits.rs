//! The keys that limit calls. An upstream's own replace the gateway's, and 0 turns one off.

use std::{fmt, time::Duration};

use portico_protocol::{CallSettings, Limits, Rate, Retry};

use super::{
    Defaults, Field, Scope, Table,
    declare::{Key, Shape},
};
use crate::{ConfigError, Launch, RemoteKind, Result, document::Node, report::Location, value};

/// Room for the truncation marker and the members around it.
const SMALLEST_RESULT: usize = 512;
const MAX_RETRIES: u32 = 20;

pub const RATE: &[Key] = &[
    Key::new("rps", Shape::Number, "Calls a second; 0 is off"),
    Key::new("burst", Shape::Count, "Calls that may start at once"),
];
pub const RETRY: &[Key] = &[
    Key::new("max_retries", Shape::Count, "Attempts after the first"),
    Key::new("base_delay", Shape::Text, "The first wait, which then doubles"),
];

/// The settings that the layers apply to one upstream's calls.
pub fn call_settings(table: &Table<'_>, launch: &Launch, defaults: &Defaults<'_>) -> Result<CallSettings> {
    let gateway = defaults.gateway;
    let kind = match launch {
        Launch::Remote(remote) if remote.kind == Some(RemoteKind::Sse) => "Sse",
        Launch::Remote(_) | Launch::RelayOnly => "Http",
        Launch::Command(_) | Launch::Blocked(_) => "Stdio",
    };
    Ok(CallSettings {
        call_timeout: table.parse("call_timeout", value::timeout)?.unwrap_or(gateway.call_timeout),
        limits: limits(table, Limits { rate: gateway.rate_limit, max_concurrent: gateway.max_concurrent })?,
        queue_timeout: table.parse("queue_timeout", value::wait)?.unwrap_or(gateway.queue_timeout),
        max_result_bytes: table.parse("max_result_bytes", result_size)?.unwrap_or(gateway.max_result_bytes),
        retry: retry(table, retry_of_kind(kind, table.scope, defaults.proxy, gateway.retry)?)?,
    })
}

pub fn limits(table: &Table<'_>, inherited: Limits) -> Result<Limits> {
    Ok(Limits {
        rate: rate(table, inherited.rate)?,
        max_concurrent: table.parse("max_concurrent", value::cap)?.unwrap_or(inherited.max_concurrent),
    })
}

pub fn rate(parent: &Table<'_>, inherited: Option<Rate>) -> Result<Option<Rate>> {
    let Some(table) = parent.get("rate_limit").map(Field::table).transpose()? else { return Ok(inherited) };
    table.refuse_unknown(RATE)?;
    let in_range = |rps: &f64| *rps == 0.0 || (1e-5..=1e6).contains(rps);
    let rps = table.parse("rps", |text| {
        text.parse().ok().filter(in_range).ok_or("0, or a number from 0.00001 to 1000000")
    })?;
    let rps = rps.ok_or_else(|| table.error("`rate_limit` needs `rps`"))?;
    let burst = table.parse("burst", |text| {
        value::count(text).ok().filter(|burst| *burst <= 1_000_000).ok_or("a whole number up to 1000000")
    })?;
    let burst = burst.filter(|burst| *burst > 0).unwrap_or(rps.ceil() as u32);
    // The limiter counts nanoseconds in 64 bits.
    if rps > 0.0 && f64::from(burst) / rps > 1e9 {
        return Err(table.error("this `burst` would take decades to refill"));
    }
    Ok((rps > 0.0).then(|| Rate { interval: Duration::from_secs_f64(rps.recip()), burst }))
}

pub fn result_size(text: &str) -> Result<Option<usize>, String> {
    match value::size(text) {
        _ if text == "0" => Ok(None),
        Ok(bytes) if bytes >= SMALLEST_RESULT => Ok(Some(bytes)),
        _ => Err(format!("0, or a size from {SMALLEST_RESULT} bytes to 1GiB")),
    }
}

fn retries(text: &str) -> Result<u32, String> {
    let count = value::count(text).ok().filter(|count| *count <= MAX_RETRIES);
    count.ok_or_else(|| format!("a whole number from 0 to {MAX_RETRIES}"))
}

pub fn retry(table: &Table<'_>, inherited: Retry) -> Result<Retry> {
    let table = table.table("retry")?;
    table.refuse_unknown(RETRY)?;
    Ok(Retry {
        max_retries: table.parse("max_retries", retries)?.unwrap_or(inherited.max_retries),
        base_delay: table.parse("base_delay", value::delay)?.unwrap_or(inherited.base_delay),
    })
}

/// The retry settings that apply to every upstream of one kind: `Stdio`, `Http` or `Sse`. They come from
/// the environment, or else from the `proxy` object of a JSON file.
pub fn retry_of_kind(kind: &str, scope: &Scope<'_>, proxy: Option<&Node>, inherited: Retry) -> Result<Retry> {
    let upper = kind.to_ascii_uppercase();
    let lower = kind.to_ascii_lowercase();
    let mut switch = format!("RETRY_{upper}_TOOL_CALL");
    if kind == "Sse" && scope.variables.non_empty(&switch).is_none() {
        switch += "_ON_DISCONNECT";
    }
    let proxy =
        Table::new(scope, Location::Setting("proxy"), proxy.and_then(Node::as_map).unwrap_or_default());
    let enabled = variable_or_key(&proxy, &switch, &format!("retry{kind}ToolCall"), value::boolean)?;

    let variable = format!("{upper}_TOOL_CALL_MAX_RETRIES");
    let max_retries = variable_or_key(&proxy, &variable, &format!("{lower}ToolCallMaxRetries"), retries)?;

    let variable = format!("{upper}_TOOL_CALL_RETRY_DELAY_BASE_MS");
    let millis =
        variable_or_key(&proxy, &variable, &format!("{lower}ToolCallRetryDelayBaseMs"), value::count)?;
    Ok(Retry {
        max_retries: if enabled == Some(false) { 0 } else { max_retries.unwrap_or(inherited.max_retries) },
        base_delay: millis.map_or(inherited.base_delay, |millis| Duration::from_millis(millis.into())),
    })
}

fn variable_or_key<T, E: fmt::Display>(
    table: &Table<'_>,
    variable: &str,
    key: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>> {
    let Some(text) = table.scope.variables.non_empty(variable) else { return table.parse(key, parse) };
    parse(text.trim())
        .map(Some)
        .map_err(|expected| ConfigError::new(format_args!("{variable} must be {expected}")))
}
