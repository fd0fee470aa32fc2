//! The `clients` entries that apply to one caller, as the text that tokens carry and replicas pass on.
//!
//! Usually that is one entry's name. Once an `additive` entry matches, it names every entry that matches: first those
//! whose `allow` counts, joined by `+`, and then, each after a `!`, those of which only the `deny` does. No name has
//! either character, so whatever takes the text for a single name finds no entry, and allows nothing.
//!
//! ```
//! use portico_protocol::entries;
//!
//! assert_eq!(entries::join([("staff", false), ("anyone", false)]).unwrap(), "staff");
//! let joined = entries::join([("staff", false), ("anyone", false), ("data", true)]).unwrap();
//! assert_eq!(joined, "staff+data!anyone");
//! assert!(entries::granting(&joined).eq(["staff", "data"]));
//! ```

/// The text for the entries that match a caller, each given with whether it is additive, in the order of the
/// configuration. `None` if there are none.
pub fn join<'a>(matching: impl IntoIterator<Item = (&'a str, bool)>) -> Option<String> {
    let (additive, ordinary): (Vec<_>, Vec<_>) =
        matching.into_iter().partition(|(_, is_additive)| *is_additive);
    let mut ordinary = ordinary.into_iter().map(|(name, _)| name);
    let first = ordinary.next();
    if additive.is_empty() {
        return first.map(str::to_owned);
    }
    let granting =
        Vec::from_iter(first.into_iter().chain(additive.into_iter().map(|(name, _)| name))).join("+");
    Some(ordinary.fold(granting, |text, name| text + "!" + name))
}

/// The entries whose `allow`, limits and `metrics` count.
pub fn granting(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split('!').next().unwrap_or_default().split('+')
}

/// All the entries. The `deny` of each counts.
pub fn all(text: &str) -> impl Iterator<Item = &str> {
    text.split(['+', '!'])
}

/// Whether the text names more than one entry.
pub fn are_several(text: &str) -> bool {
    all(text).nth(1).is_some()
}
