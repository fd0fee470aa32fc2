//! The rows of a report on calls.

use std::collections::{BTreeMap, btree_map};

use crate::OTHER;

/// Callers choose names and each row has a histogram, so the rows are limited.
const MAX_ROWS: usize = 10_000;

/// Values by their names, up to a limit on the rows. Any further names share one row, with [`OTHER`] for each name.
#[derive(Default)]
pub struct Rows<T>(BTreeMap<Vec<String>, T>);

impl<T: Default> Rows<T> {
    /// The value of these names, which starts as the default.
    pub fn get_mut(&mut self, names: Vec<String>) -> &mut T {
        let has_room = self.0.len() < MAX_ROWS || self.0.contains_key(&names);
        self.0.entry(if has_room { names } else { vec![OTHER.into(); names.len()] }).or_default()
    }
}

impl<T> IntoIterator for Rows<T> {
    type Item = (Vec<String>, T);
    type IntoIter = btree_map::IntoIter<Vec<String>, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
