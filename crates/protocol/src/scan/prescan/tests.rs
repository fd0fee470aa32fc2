use proptest::prelude::*;
use serde::de::IgnoredAny;

use super::{block::WIDTH, *};
use crate::{MAX_DEPTH, samples::unusual_json, scan::Scanner};

const HEAD: &str = r#"{"result":{"a":"#;

/// Those that other processors run, as far as this one can.
fn lower_levels() -> impl Iterator<Item = Level> {
    let levels = [
        Some(Level::baseline()),
        #[cfg(target_arch = "x86_64")]
        Level::new().as_sse4_2().map(Level::Sse4_2),
        #[cfg(target_arch = "x86_64")]
        Level::new().as_avx2().map(Level::Avx2),
    ];
    levels.into_iter().flatten()
}

/// What a prescan finds in a message that carries this array or object, if it lists it as valid.
fn prescan(value: &str) -> Option<Findings> {
    let text = format!("{HEAD}{value}}}}}");
    let valid_values = Prescan::default().finish(text.as_bytes());
    for level in lower_levels() {
        assert_eq!(valid_values, Prescan::default().finish_at(level, text.as_bytes()), "{level:?}: {value}");
    }
    valid_values.value_at(HEAD.len()).filter(|(end, _)| *end == text.len() - 2).map(|(_, findings)| findings)
}

/// Puts some text in an array, from this position in the message on. A prescan has to judge that as `serde_json`
/// does, and to find what the scanner finds.
fn compare(position: usize, inner: &str) {
    let value = format!("[{}{inner}]", " ".repeat(position - HEAD.len() - 1));
    let findings = serde_json::from_str::<IgnoredAny>(&value).is_ok().then(|| {
        let source = value.as_str().into();
        let mut scanner = Scanner::new(&source, MAX_DEPTH);
        scanner.skip().unwrap();
        scanner.findings
    });
    assert_eq!(prescan(&value), findings, "at {position}: {inner}");
}

/// The positions from which some text lies across the edge of a block or a chunk, or next to it.
fn around_boundaries(length: usize) -> impl Iterator<Item = usize> {
    [CHUNK, CHUNK + WIDTH].into_iter().flat_map(move |boundary| boundary - length - 1..=boundary + 1)
}

#[test]
fn an_escape_is_judged_alike_wherever_it_falls() {
    let pieces = r#"\u0080 \u007f \u0141 \u1041 \uABcd \ud800 \ug0e9 \u0Ge9 \u00:9 \u00e/ \u00e@ \u00e` \u00e\n
        \u\u0041 \u00e" \\ \\u \\u0041 \\\u0041 \\" \\\" \\\\" \/ \b\f \n\r\t \x \U0041 \é " ","#;
    for piece in pieces.split_whitespace().chain(["\u{1f}", "\n", "\\\n", "\u{7f}"]) {
        for (position, end) in
            around_boundaries(piece.len()).flat_map(|position| [(position, 0), (position, CHUNK + WIDTH)])
        {
            compare(position - 1, &format!("\"{piece}{}\"", "n".repeat(end)));
        }
    }
}

#[test]
fn tokens_are_judged_alike_wherever_they_fall() {
    let valid = r#"0|-0|-12.50e+07|1E5|true,false,null|[],{}|[ ] , { }|{"a" : [{"b":{}},1], "":"]"}|{"uri":1}|{"uris":1}"#;
    let invalid = r#"01|-|1.|.5|1.e1|1e|1e+|+1|1.2.3|1x|tru|truee|nulltrue|True|é|\"|1 2|"a""b"|"a"1|1"a"|[]1|1[]|,|1,|,1
        |1,,2|"a":1|[}|{]|[|{|]|{"a"}|{"a":}|{"a":1,}|{,}|{1 :2}|{[]:1}|{"a":1:2}|{"a":"b":2}|{"a","b"}|{"a"::1}|{:1}
        |{"a":1,2}|{"a" "b":1}|{"a":[1,"b":2]}|{"a":[],"b"}|[{},"a":1]"#;
    for piece in valid.split('|').chain(invalid.split('|').map(str::trim)) {
        around_boundaries(piece.len()).for_each(|position| compare(position, piece));
    }
}

#[test]
fn a_token_is_remembered_across_a_long_run_of_blanks_or_a_long_name() {
    for piece in
        ["[~]", "1,~", "1,~2", "1~2", r#"{"a"~:~1}"#, r#"{"a"~}"#, r#"{"~":1}"#, r#"{"~"}"#, "{~1:1}"]
    {
        compare(CHUNK - 9, &piece.replace('~', &" ".repeat(3 * CHUNK)));
    }
}

#[test]
fn what_it_cannot_follow_is_left_to_the_scanner() {
    let padded = |inner: &str| prescan(&format!("[{inner:CHUNK$}]")).is_some();
    let nested = |levels: usize| "[".repeat(levels - 3) + &"]".repeat(levels - 3);
    assert_eq!(
        [62, 63, 64, MAX_DEPTH + 1].map(|levels| padded(&nested(levels))),
        [true, false, false, false]
    );
    assert_eq!(["1, 2", "1,\n2", "1,\t2", &"1".repeat(2 * CHUNK)].map(padded), [true, false, false, false]);
}

#[test]
fn it_lists_only_the_large_values_that_a_message_carries() {
    let large = format!("[[{:MIN_LISTED_BYTES$}]]", "");
    let text = format!(r#"{{"result":{{"a":[1],"b":{large},"c":"{large}","d":{{"e":{large}}}}}}}"#);
    let valid_values = Prescan::default().finish(text.as_bytes());
    let listed: Vec<_> = valid_values.values.iter().map(|value| &text[value.clone()]).collect();
    assert_eq!(listed, [&large, &format!(r#"{{"e":{large}}}"#)]);
}

#[test]
fn nearly_all_of_a_text_is_read_before_its_end_has_come() {
    let text = format!("[{}", r#"{"a":"\"€\"\n"},"#.repeat(10_000));
    let mut prescan = Prescan::default();
    (0..=text.len()).step_by(4500).for_each(|length| prescan.extend(&text.as_bytes()[..length]));
    assert!(text.len() - prescan.done < size_of::<Window>(), "{prescan:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

    #[test]
    fn valid_json_with_one_change_is_judged_as_serde_judges_it(
        value in unusual_json(),
        at: prop::sample::Index,
        cut in 0..2usize,
        put in r#"[\[\]{},:" \\0e.-]?"#,
        back in 0..WIDTH,
    ) {
        let mut letters: Vec<_> = value.chars().collect();
        let at = at.index(letters.len());
        letters.splice(at..at + cut, put.chars());
        compare(CHUNK - back, &String::from_iter(letters));
    }

    #[test]
    fn runs_of_backslashes_are_judged_as_serde_judges_them(
        back in 0..3 * WIDTH,
        dense in r#""(\\\\|\\\\\\\\|\\"|\\n|\\u00[7-8]f|u|0){0,40}[\\"u]?(\\\\|\\"|u00e9){0,8}""#,
    ) {
        compare(CHUNK - back, &dense);
    }
}
