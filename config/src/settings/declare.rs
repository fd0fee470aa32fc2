//! How keys are declared. One row gives a key its field, its parser, its default, its entry in the JSON Schema, its
//! place among the suggestions for a misspelt key, and what a reload does about it.

/// A key of the YAML file, as the JSON Schema and the `PORTICO_` variables know it.
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub description: &'static str,
}

impl Key {
    pub const fn new(name: &'static str, shape: Shape, description: &'static str) -> Self {
        Self { name, shape, description }
    }
}

/// The kind of value that a key takes.
pub enum Shape {
    /// Any single value.
    Text,
    /// One value, or a list of them.
    Texts,
    Switch,
    Count,
    Number,
    /// One of these words.
    Choice(fn() -> Vec<&'static str>),
    List(&'static Shape),
    /// A map whose keys the user chooses.
    Map(&'static Shape),
    /// A map with these keys.
    Nested(&'static [Key]),
    /// A map with these keys, or the word `off`.
    NestedOrOff(&'static [Key]),
}

/// Declares a struct of settings, with `KEYS`, which lists its keys, and `read`, which parses them in order.
///
/// A row is one line of documentation, which is also the key's description in the JSON Schema, and then
/// `name: Type { ... }`. Its expressions may use the fields above it. The braces hold, in this order:
///
/// - `shape`, the key's [`Shape`], with `parse` for its text or `each` for the items of a list. `one_of`, a table of
///   words, stands for both. A row with neither is a field but no key.
/// - `read`, an expression for the value, if none of those gives it.
/// - `default`, or `required` with the error for a missing key. Without them the field is an `Option`.
/// - `reload`, which `Config` and `UpstreamConfig` do not compile without: `in_place`, `restart_upstream` or
///   `restart_gateway`. A nested struct has none, since it is compared whole as a field of its parent.
///
/// A row without a type is a key but no field. `part_of` names the field that reads it, whose `reload` applies.
macro_rules! declare {
    (
        $(#[$attribute:meta])*
        pub struct $struct:ident $(reloaded as $role:ident)?, read from ($table:ident $(, $input:ident: $input_type:ty)*) {$(
            #[doc = $description:literal]
            $name:ident
            $(: $type:ty {
                $(shape: $shape:expr; $(parse: $parse:expr;)? $(each: $each:expr;)?)?
                $(one_of: $words:expr;)?
                $(read: $read:expr;)?
                $(default: $default:expr;)?
                $(required: $missing:expr;)?
                $(reload: $reload:ident;)?
            })?
            $({ shape: $part_shape:expr; $(part_of: $owner:ident;)? })?
        )*}
    ) => {
        $(#[$attribute])*
        pub struct $struct {
            $($(#[doc = $description] pub $name: $type,)?)*
        }

        impl $struct {
            pub(crate) const KEYS: &[super::declare::Key] = {
                use super::declare::{Key, Shape::*};
                &[$(
                    $($(Key::new(stringify!($name), $shape, $description),)?)?
                    $($(Key::new(stringify!($name), Choice(|| crate::value::words($words)), $description),)?)?
                    $(Key::new(stringify!($name), $part_shape, $description),)?
                )*]
            };

            pub(super) fn read($table: &super::Table<'_> $(, $input: $input_type)*) -> crate::Result<Self> {
                $table.refuse_unknown(Self::KEYS)?;
                $($(let $name: $type =
                    $($($table.parse(stringify!($name), $parse)?)? $($table.list(stringify!($name), $each)?)?)?
                    $($table.parse(stringify!($name), crate::value::one_of($words))?)?
                    $($read)?
                    $(.unwrap_or($default))?
                    $(.ok_or_else(|| $table.error($missing))?)?;
                )?)*
                $($($(let _is_a_field = &$owner;)?)?)*
                // The type is mentioned so that only the rows that have one are repeated.
                Ok(Self { $($($name: std::convert::identity::<$type>($name),)?)* })
            }
        }

        super::declare::declare_reload!($struct $($role)?: $($($name $($reload)?;)?)*);
    };
}

/// Turns each field's `reload` into a comparison. If no rule here matches, a row lacks its `reload`.
macro_rules! declare_reload {
    ($struct:ident: $($name:ident;)*) => {};
    ($struct:ident gateway: $($name:ident $reload:ident;)*) => {
        impl $struct {
            /// Puts back the `running` value of each key that needs a restart, and names those that differed.
            pub(crate) fn keep_until_restart(&mut self, running: &Self) -> Vec<String> {
                let changes = [$((stringify!($name), $reload(&mut self.$name, &running.$name))),*];
                changes.into_iter().filter(|(_, has_changed)| *has_changed).map(|(key, _)| key.into()).collect()
            }
        }
    };
    ($struct:ident upstream: $($name:ident $reload:ident;)*) => {
        impl $struct {
            /// Whether a process or session that was started for `other` can go on serving under these settings.
            pub fn launches_like(&self, other: &Self) -> bool {
                ![$($reload(&self.$name, &other.$name)),*].contains(&true)
            }
        }
    };
}
pub(super) use declare;
pub(super) use declare_reload;

/// The `reload` of a key that applies at once, because its users read it from the current configuration.
pub fn in_place<New, Running>(_: New, _: Running) -> bool {
    false
}
