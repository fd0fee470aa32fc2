//! Inputs for property tests.

use proptest::prelude::*;

/// JSON text that would change if it were parsed and printed again.
pub fn unusual_json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        "-?[1-9][0-9]{0,25}(\\.[0-9]{1,20})?([eE][+-]?[0-9]{1,3})?",
        r#""([a-z{}\[\]:, é😀]|\\["\\/nt]|\\u[0-9a-fA-F]{4}){0,12}""#,
        "true|false|null",
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(|items| format!("[{}]", items.join(" , "))),
            prop::collection::vec(("id|name|result|x", inner), 0..4).prop_map(|members| {
                let members: Vec<_> =
                    members.iter().map(|(key, value)| format!("\"{key}\" :{value}")).collect();
                format!("{{{}}}", members.join(","))
            }),
        ]
    })
}
