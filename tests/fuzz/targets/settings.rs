//! Variables and `.env` files: what is escaped or written reads back the same, a variable's value is never
//! expanded again, and an error never quotes the file.

#![allow(dead_code, reason = "the files hold more than their parsers")]

#[path = "../../../config/src/dotenv.rs"]
mod dotenv;
#[path = "../../../config/src/report.rs"]
pub mod report;
#[path = "../../../config/src/variables.rs"]
pub mod variables;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Path, PathBuf},
};

pub use report::{Result, Warning};
use variables::{Variables, escape};

/// As much of the config crate's `Process` as the included files use.
#[derive(Default)]
pub struct Process {
    pub variables: BTreeMap<OsString, OsString>,
    pub home_dir: Option<PathBuf>,
}

pub fn check_variables(text: &str) {
    let process = Process::default();
    let variables = Variables { process: &process, dotenv: [("A".into(), text.into())].into() };
    let expand = |template: &str| variables.expand(template, Path::new("/app"));
    let expanded = expand(text);
    assert!(expanded.unset.iter().all(|name| name != "A" && expanded.mentioned.contains(name)));
    assert!(text.contains("${") || expanded.text == text);
    let escaped = expand(&escape(text));
    assert_eq!((&*escaped.text, escaped.mentioned.len()), (text, 0));
    assert_eq!(expand("<${A}|${B:-${A}}>").text, format!("<{text}|{text}>"));
}

pub fn check_dotenv(text: &str) {
    let parse = |text: &str| dotenv::parse(Path::new(".env"), text, &mut Vec::new());
    if let Err(error) = parse(text) {
        let problems = ["expected NAME=value", "text follows the closing quote", "the quote is never closed"];
        assert!(problems.contains(&error.to_string().split_once(": ").unwrap().1), "{error}");
    }
    let value = text.replace('\r', "");
    let read = parse(&(dotenv::line("A", &value) + "B=1\n")).unwrap();
    assert_eq!(read, [("A".into(), value), ("B".into(), "1".into())].into());
}
