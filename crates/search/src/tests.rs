use std::sync::Arc;

use proptest::prelude::*;

use crate::{Embeddings, Index, Results, Scope, ToolVectors, Vector, spelled_like};

type Tools<'a> = &'a [(&'a str, &'a str)];

const TOOLS: Tools<'_> = &[
    ("fs__read_file", "Read a file from disk"),
    ("gh__createPullRequest", "Open a pull request in a repository"),
    ("gh__search_repositories", "Find repositories by keyword"),
    ("log__append", "Add a line to a file, which you can read later"),
    ("net__fetchHTTPHeaders", "Show response headers"),
];
const NONE: [&str; 0] = [];

fn scope<'a>(upstreams: &[Tools<'a>], is_shown: fn(&str) -> bool) -> Scope<&'a str> {
    let mut scope = Scope::default();
    for tools in upstreams {
        let index = Arc::new(Index::new(tools.iter().map(|(name, text)| (*name, text.to_string()))));
        scope.add(&index, tools.iter().map(|(name, _)| is_shown(name).then_some(*name)));
    }
    scope
}

fn results<'a>(tools: Tools<'a>, query: &str) -> Results<&'a str> {
    scope(&[tools], |_| true).search(query, None, 10)
}

fn search<'a>(tools: Tools<'a>, query: &str) -> Vec<&'a str> {
    results(tools, query).best
}

fn vectors(all: &[[f32; 2]]) -> Option<ToolVectors> {
    Some(all.iter().map(|numbers| Vector::new(numbers)).collect())
}

#[test]
fn a_word_counts_for_less_the_more_tools_of_any_upstream_have_it_unless_they_are_hidden() {
    let upstreams: [Tools<'_>; 2] = [&[("a", "red"), ("b", "blue")], &[("c", "red"), ("d", "red")]];
    assert_eq!(scope(&upstreams, |_| true).search("red blue", None, 10).best, ["b", "a", "c", "d"]);
    assert_eq!(scope(&upstreams, |name| name < "c").search("red blue", None, 10).best, ["a", "b"]);
}

#[test]
fn snake_case_and_camel_case_find_each_other() {
    assert_eq!(search(TOOLS, "create_pull_request")[0], "gh__createPullRequest");
    assert_eq!(search(TOOLS, "readFile")[0], "fs__read_file");
    assert_eq!(search(TOOLS, "http"), ["net__fetchHTTPHeaders"]);
}

#[test]
fn a_word_in_a_name_beats_the_same_word_in_a_description() {
    assert_eq!(search(TOOLS, "files"), ["fs__read_file", "log__append"]);
    assert_eq!(search(TOOLS, "repo"), ["gh__search_repositories", "gh__createPullRequest"]);
}

#[test]
fn other_forms_of_a_word_match_it_exactly() {
    let tools = &[("one", "Schedules a PDF"), ("two", "Le café")];
    for (query, tool) in [("scheduling", "one"), ("PDFs", "one"), ("ＰＤＦ", "one"), ("cafe", "two")] {
        let found = results(tools, query);
        assert_eq!((found.best, found.has_exact_match), (vec![tool], true), "{query}");
    }
}

#[test]
fn stop_words_match_only_names_and_only_break_ties_unless_there_is_no_other_word() {
    assert_eq!(search(TOOLS, "which weather can you tell me about?"), NONE);
    let tools = &[("turn_off", "Light"), ("turn_on", "Light"), ("who_am_i", "Account")];
    assert_eq!(search(tools, "can I turn on the light"), ["turn_on", "turn_off"]);
    assert_eq!(search(tools, "who am I?"), ["who_am_i"]);
}

#[test]
fn a_typo_is_corrected_but_a_known_word_a_short_one_and_an_identifier_are_not() {
    let tools = &[("one", "file calendar repository v1234"), ("two", "stack"), ("three", "stock")];
    for query in ["flie", "calnedar", "calendr", "repositroy"] {
        let found = results(tools, query);
        assert_eq!((found.best, found.has_exact_match), (vec!["one"], false), "{query}");
    }
    assert_eq!(search(tools, "stock"), ["three"]);
    assert_eq!(search(tools, "fire v1235"), NONE);
}

#[test]
fn a_name_with_inner_capitals_is_found_however_either_side_writes_it() {
    for name in ["GitHub", "YouTube", "MySQL", "PostgreSQL", "OAuth", "iOS", "OpenStreetMap"] {
        let forms = [name.to_owned(), name.to_lowercase(), name.to_uppercase()];
        for (text, query) in forms.iter().flat_map(|text| forms.iter().map(move |query| (text, query))) {
            let tools = [("one", text.as_str()), ("two", "other")];
            let found = results(&tools, query);
            assert_eq!((found.best, found.has_exact_match), (vec!["one"], true), "{query} in {text}");
        }
    }
    assert_eq!(search(&[("listGitHubIssues", ""), ("other", "")], "github"), ["listGitHubIssues"]);
}

#[test]
fn a_typo_that_changes_the_stem_is_corrected_and_finds_every_form_of_the_word() {
    for (query, word, other_form) in [
        ("wirte", "write", "writing"),
        ("naviagte", "navigate", "navigation"),
        ("naviagte", "navigates", "navigating"),
        ("updaet", "update", "updated"),
        ("fiel", "file", "files"),
        ("reomve", "removes", "removing"),
    ] {
        let upstreams: [Tools<'_>; 2] = [&[("one", word)], &[("two", other_form), ("three", "other")]];
        assert_eq!(scope(&upstreams, |_| true).search(query, None, 10).best, ["one", "two"], "{query}");
    }
    assert_eq!(search(&[("one", "file"), ("two", "field")], "fiel"), ["one", "two"]);
}

#[test]
fn a_hidden_tools_spelling_corrects_nothing() {
    let tools: Tools<'_> = &[("shown", "navigation"), ("hidden", "navigate")];
    assert_eq!(scope(&[tools], |name| name == "shown").search("naviagte", None, 10).best, NONE);
}

#[test]
fn remembering_finds_the_tools_that_write_and_recalling_those_that_read() {
    let tools = &[
        ("memory__read_graph", "Returns the whole knowledge graph"),
        ("memory__delete_relations", "Takes relations out of the knowledge graph"),
        ("memory__delete_entities", "Takes entities and their relations out of the knowledge graph"),
        ("memory__delete_observations", "Takes observations off entities of the knowledge graph"),
        ("memory__search_nodes", "Looks through the knowledge graph for nodes that fit a query"),
        ("memory__open_nodes", "Returns the named nodes of the knowledge graph"),
        ("memory__create_entities", "Creates entities in the knowledge graph"),
        ("memory__create_relations", "Creates relations that join entities of the knowledge graph"),
        ("memory__add_observations", "Adds observations to entities of the knowledge graph"),
    ];
    let mut best = search(tools, "remember that I like tea");
    best[..3].sort_unstable();
    assert_eq!(
        best[..3],
        ["memory__add_observations", "memory__create_entities", "memory__create_relations"]
    );
    let mut best = search(tools, "recall what I drink");
    best[..2].sort_unstable();
    assert_eq!(best[..2], ["memory__read_graph", "memory__search_nodes"]);
    assert_eq!(search(&[("remember", "")], "add"), NONE);
}

#[test]
fn a_hidden_tool_does_not_keep_its_words_from_being_corrected() {
    let found = scope(&[&[("shown", "stack"), ("hidden", "stock")]], |name| name == "shown")
        .search("stock", None, 10);
    assert_eq!((found.best, found.matches, found.has_exact_match), (vec!["shown"], 1, false));
}

#[test]
fn a_synonym_matches_but_even_a_rare_one_ranks_after_the_word_itself() {
    let tools = &[("one", "erase"), ("two", "delete"), ("three", "delete"), ("four", "delete")];
    assert_eq!(search(tools, "delete"), ["two", "three", "four", "one"]);
}

#[test]
fn chinese_japanese_and_korean_need_no_spaces() {
    let tools = &[
        ("weather", "查询指定城市的天气预报"),
        ("read", "读取PDF文件的内容"),
        ("mail", "メールを送信します"),
        ("plan", "カレンダーに予定を追加します"),
        ("translate", "문서를 번역합니다"),
    ];
    for (query, tool) in [
        ("北京明天的天气怎么样", "weather"),
        ("请帮我读一下pdf", "read"),
        ("ﾒｰﾙを送りたいです", "mail"),
        ("カレンダーの追加", "plan"),
        ("번역", "translate"),
    ] {
        assert_eq!(search(tools, query), [tool], "{query}");
    }
    assert_eq!(search(tools, "我的猫"), NONE);
    assert!(results(tools, "天气").has_exact_match && !results(tools, "聊天").has_exact_match);
}

#[test]
fn meaning_finds_a_tool_without_the_words_and_words_find_one_without_a_vector() {
    let upstreams: [Tools<'_>; 2] = [&[("far", ""), ("near", ""), ("hidden", "")], &[("plain", "rain")]];
    let tools = vec![vectors(&[[0.0, 1.0], [1.0, 0.5], [1.0, 0.0]]), None];
    let embeddings = Embeddings { query: Vector::new(&[1.0, 0.0]).unwrap(), tools };
    let found = scope(&upstreams, |name| name != "hidden").search("rain", Some(&embeddings), 10);
    assert_eq!((found.best, found.matches), (vec!["plain", "near"], 1));
}

#[test]
fn words_decide_between_tools_that_are_about_as_near_in_meaning() {
    let tools = vec![vectors(&[[1.0, 0.0], [1.0, 0.2], [0.0, 1.0]])];
    let embeddings = Embeddings { query: Vector::new(&[1.0, 0.0]).unwrap(), tools };
    let scope = scope(&[&[("one", "snow"), ("two", "rain"), ("three", "rain")]], |_| true);
    assert_eq!(scope.search("rain", Some(&embeddings), 10).best, ["two", "one", "three"]);
}

#[test]
fn a_vector_needs_a_direction_and_survives_being_saved() {
    for numbers in [&[][..], &[0.0, 0.0], &[1.0, f32::NAN], &[f32::INFINITY], &[1.0; 8193]] {
        assert_eq!(Vector::new(numbers), None);
    }
    let vector = Vector::new(&[0.3, -0.4]).unwrap();
    assert_eq!(Vector::from_bytes(&vector.to_bytes()).as_ref(), Some(&vector));
    assert!((vector.cosine(&Vector::new(&[9.0, 0.0]).unwrap()).unwrap() - 0.6).abs() < 0.005);
    assert_eq!(vector.cosine(&Vector::new(&[1.0]).unwrap()), None);
}

#[test]
fn names_that_are_spelled_alike_come_nearest_first() {
    let near = |asked| {
        spelled_like(asked, ["get_issues", "getIssue", "get_user"].into_iter().map(|name| (name, [name])))
    };
    assert_eq!(near("get-isue"), ["getIssue"]);
    assert_eq!(near("GET_ISSUE"), ["getIssue", "get_issues"]);
    assert_eq!(near(""), NONE);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(0x706f_7274),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn hidden_tools_leave_no_trace_whatever_the_text(
        [shown, hidden, query] in prop::array::uniform3("([a-cs]{1,6} |[A天气のメ_é]|\\PC){0,30}"),
    ) {
        let outcome = |tools: Tools<'_>| {
            let found = scope(&[tools], |name| name != "hidden").search(&query, None, 10);
            (found.best.join(" "), found.matches, found.has_exact_match)
        };
        let without = [("one", &*shown), ("two", "abc cab")];
        prop_assert_eq!(outcome(&[without[0], ("hidden", &hidden), without[1]]), outcome(&without));
    }
}
