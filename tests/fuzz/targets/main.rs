//! Portico's own parsers under libFuzzer. `FUZZ_TARGET` names one, and each module says what must hold of it.
//!
//! Parsers that their crates keep private are compiled from their source files.

#![no_main]

mod arguments;
mod challenge;
mod envelope;
mod redaction;
mod settings;
mod sse;
mod template;
mod truncation;

use std::sync::LazyLock;

// The configuration's files look for these at the root of their crate.
use settings::{Process, Result, Warning, report, variables};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("envelope") => envelope::check,
    Ok("arguments") => |input| as_text(input, arguments::check),
    Ok("sse") => sse::check,
    Ok("template") => |input| as_text(input, template::check),
    Ok("variables") => |input| as_text(input, settings::check_variables),
    Ok("dotenv") => |input| as_text(input, settings::check_dotenv),
    Ok("challenge") => challenge::check,
    Ok("redaction") => |input| as_text(input, redaction::check),
    Ok("truncation") => truncation::check,
    other => panic!("FUZZ_TARGET names no target: {other:?}"),
});

fn as_text(input: &[u8], check: fn(&str)) {
    check(&String::from_utf8_lossy(input));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET(input));
