use proptest::prelude::*;
use serde::de::IgnoredAny;

use super::{block::WIDTH, *};
use crate::{MAX_DEPTH, samples::spelt_json, scan::Scanner};

const HEAD: &str = r#"{"result":{"a":"#;

/// Those that other processors run, as far as this one can.
fn lesser_levels() -> impl Iterator<Item = Level> {
    let levels = [
        Some(Level::baseline()),
        #[cfg(target_arch = "x86_64")]
        Level::new().as_sse4_2().map(Level::Sse4_2),
        #[cfg(target_arch = "x86_64")]
        Level::new().as_avx2().map(Level::Avx2),
    ];
    levels.into_iter().flatten()
}

/// What a survey finds in a message that carries this array or object, if it vouches for it.
fn survey(value: &str) -> Option<Findings> {
    let text = format!("{HEAD}{value}}}}}");
    let vouched = Survey::default().finish(text.as_bytes());
    for level in lesser_levels() {
        assert_eq!(vouched, Survey::default().finish_at(level, text.as_bytes()), "{level:?}: {value}");
    }
    vouched.value_at(HEAD.len()).filter(|(end, _)| *end == text.len() - 2).map(|(_, findings)| findings)
}

/// Puts some text in an array, from this place in the message on. A survey has to judge that as `serde_json`
/// does, and to find what the scanner finds.
fn compare(place: usize, inner: &str) {
    let value = format!("[{}{inner}]", " ".repeat(place - HEAD.len() - 1));
    let findings = serde_json::from_str::<IgnoredAny>(&value).is_ok().then(|| {
        let source = value.as_str().into();
        let mut scanner = Scanner::new(&source, MAX_DEPTH);
        scanner.skip().unwrap();
        scanner.findings
    });
    assert_eq!(survey(&value), findings, "at {place}: {inner}");
}

/// The places from which some text lies across the edge of a block or a stretch, or next to it.
fn around_edges(length: usize) -> impl Iterator<Item = usize> {
    [STRETCH, STRETCH + WIDTH].into_iter().flat_map(move |edge| edge - length - 1..=edge + 1)
}

#[test]
fn an_escape_is_judged_alike_wherever_it_falls() {
    let pieces = r#"\u0080 \u007f \u0141 \u1041 \uABcd \ud800 \ug0e9 \u0Ge9 \u00:9 \u00e/ \u00e@ \u00e` \u00e\n
        \u\u0041 \u00e" \\ \\u \\u0041 \\\u0041 \\" \\\" \\\\" \/ \b\f \n\r\t \x \U0041 \é " ","#;
    for piece in pieces.split_whitespace().chain(["\u{1f}", "\n", "\\\n", "\u{7f}"]) {
        for (place, end) in around_edges(piece.len()).flat_map(|place| [(place, 0), (place, STRETCH + WIDTH)])
        {
            compare(place - 1, &format!("\"{piece}{}\"", "n".repeat(end)));
        }
    }
}

#[test]
fn tokens_are_judged_alike_wherever_they_fall() {
    let sound = r#"0|-0|-12.50e+07|1E5|true,false,null|[],{}|[ ] , { }|{"a" : [{"b":{}},1], "":"]"}|{"uri":1}|{"uris":1}"#;
    let unsound = r#"01|-|1.|.5|1.e1|1e|1e+|+1|1.2.3|1x|tru|truee|nulltrue|True|é|\"|1 2|"a""b"|"a"1|1"a"|[]1|1[]|,|1,|,1
        |1,,2|"a":1|[}|{]|[|{|]|{"a"}|{"a":}|{"a":1,}|{,}|{1 :2}|{[]:1}|{"a":1:2}|{"a":"b":2}|{"a","b"}|{"a"::1}|{:1}
        |{"a":1,2}|{"a" "b":1}|{"a":[1,"b":2]}|{"a":[],"b"}|[{},"a":1]"#;
    for piece in sound.split('|').chain(unsound.split('|').map(str::trim)) {
        around_edges(piece.len()).for_each(|place| compare(place, piece));
    }
}

#[test]
fn a_token_is_remembered_across_a_long_run_of_blanks_or_a_long_name() {
    for piece in
        ["[~]", "1,~", "1,~2", "1~2", r#"{"a"~:~1}"#, r#"{"a"~}"#, r#"{"~":1}"#, r#"{"~"}"#, "{~1:1}"]
    {
        compare(STRETCH - 9, &piece.replace('~', &" ".repeat(3 * STRETCH)));
    }
}

#[test]
fn what_it_cannot_follow_is_left_to_the_scanner() {
    let padded = |inner: &str| survey(&format!("[{inner:STRETCH$}]")).is_some();
    let nested = |levels: usize| "[".repeat(levels - 3) + &"]".repeat(levels - 3);
    assert_eq!(
        [62, 63, 64, MAX_DEPTH + 1].map(|levels| padded(&nested(levels))),
        [true, false, false, false]
    );
    assert_eq!(["1, 2", "1,\n2", "1,\t2", &"1".repeat(2 * STRETCH)].map(padded), [true, false, false, false]);
}

#[test]
fn it_lists_only_the_large_values_that_a_message_carries() {
    let large = format!("[[{:WORTH_LISTING$}]]", "");
    let text = format!(r#"{{"result":{{"a":[1],"b":{large},"c":"{large}","d":{{"e":{large}}}}}}}"#);
    let vouched = Survey::default().finish(text.as_bytes());
    let listed: Vec<_> = vouched.values.iter().map(|value| &text[value.clone()]).collect();
    assert_eq!(listed, [&large, &format!(r#"{{"e":{large}}}"#)]);
}

#[test]
fn nearly_all_of_a_text_is_read_before_its_end_has_come() {
    let (text, mut survey) = (format!("[{}", r#"{"a":"\"€\"\n"},"#.repeat(10_000)), Survey::default());
    (0..=text.len()).step_by(4500).for_each(|length| survey.extend(&text.as_bytes()[..length]));
    assert!(text.len() - survey.done < size_of::<Window>(), "{survey:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

    #[test]
    fn valid_json_with_one_change_is_judged_as_serde_judges_it(
        value in spelt_json(),
        at: prop::sample::Index,
        cut in 0..2usize,
        put in r#"[\[\]{},:" \\0e.-]?"#,
        back in 0..WIDTH,
    ) {
        let mut letters: Vec<_> = value.chars().collect();
        let at = at.index(letters.len());
        letters.splice(at..at + cut, put.chars());
        compare(STRETCH - back, &String::from_iter(letters));
    }

    #[test]
    fn runs_of_backslashes_are_judged_as_serde_judges_them(
        back in 0..3 * WIDTH,
        dense in r#""(\\\\|\\\\\\\\|\\"|\\n|\\u00[7-8]f|u|0){0,40}[\\"u]?(\\\\|\\"|u00e9){0,8}""#,
    ) {
        compare(STRETCH - back, &dense);
    }
}
