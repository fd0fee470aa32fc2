//! The conditions of `rules`: [CEL](https://cel.dev) over a call's arguments, its caller and its tool. It does no I/O.
//!
//! ```
//! use portico_protocol::{Call, Json};
//! use portico_rules::{Arguments, Condition};
//!
//! let condition = Condition::compile(r#"within(args.path, "/srv/docs")"#).unwrap();
//! let call = Call::example("files", "read");
//! let json = Json::literal(r#"{"path": "/srv/docs/../../etc/passwd"}"#);
//! let arguments = Arguments::read(json.text(), &[condition.mentions()]).unwrap();
//!
//! assert_eq!(condition.holds(&arguments, &call.caller, &call.target.unwrap()), Ok(false));
//! ```

mod arguments;
mod condition;
mod functions;
mod mentions;
mod reader;
#[cfg(test)]
mod tests;

pub use self::{
    arguments::Arguments,
    condition::{CompileError, Condition, EvaluationError},
    mentions::Mentions,
    reader::{ArgumentError, differs_only_in_case},
};
