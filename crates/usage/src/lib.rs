//! Totals of calls for each day, which outlive the journal and cover every replica.
//!
//! A [`Counter`] adds calls up in memory, so a call waits for no write. Now and then it hands them to the [`History`],
//! which has one record in the store for each day.
//!
//! ```
//! use std::time::{Duration, SystemTime};
//!
//! use portico_usage::{Counter, Day, History, Labels};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! # let folder = tempfile::tempdir().unwrap();
//! let history = History::new(&portico_store::Store::local(folder.path(), None));
//! let counter = Counter::default();
//! let now = SystemTime::now();
//! let labels = Labels { caller: "ada", upstream: "github", tool: Some("search"), is_ok: true };
//! counter.count(labels, now, Duration::from_millis(20));
//! counter.save(&history).await.unwrap();
//!
//! assert_eq!(history.read(Day::of(now)).await.unwrap().unwrap().calls(), 1);
//! # });
//! ```

mod counter;
mod day;
mod history;
mod rows;
mod totals;

pub use self::{
    counter::Counter,
    day::{Day, KEPT_DAYS},
    history::History,
    rows::Rows,
    totals::{Durations, FORGOTTEN, Labels, OTHER, Totals, UNROUTED},
};
