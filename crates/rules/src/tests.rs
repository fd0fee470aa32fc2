use portico_protocol::{Call, Caller, CallerDetails};
use serde_json::json;

use super::*;

fn ada() -> Caller {
    let claims = json!({"groups": "finance", "roles": ["a", "b"], "realm": {"level": 3}});
    let details = json!({"email": "ada@example.com", "claims": claims});
    Caller::new("user:ada").with_details(serde_json::from_value::<CallerDetails>(details).unwrap())
}

fn judge_as(caller: &Caller, source: &str, json: &str) -> Result<bool, String> {
    let condition = Condition::compile(source).unwrap();
    let arguments = Arguments::read(json, &[condition.mentions()]).map_err(|error| error.to_string())?;
    let tool = Call::example("files", "write").target.unwrap();
    condition.holds(&arguments, caller, &tool).map_err(|error| error.to_string())
}

fn judge(source: &str, json: &str) -> Result<bool, String> {
    judge_as(&ada(), source, json)
}

#[test]
fn a_condition_reads_the_arguments_the_caller_and_the_tool() {
    let json =
        r#"{"amount": 100.5, "n": 7, "p\u0061th": "/a/\u0062", "edits": [{"force": false}], "none": null}"#;
    for source in [
        "args.amount > 100 && args.n + 1 == 8 && args.n == 7.0 && args.none == null",
        r#"args.path == "/a/b" && args["path"].startsWith("/a") && "path" in args && !has(args.other)"#,
        r#"args.path.matches("^/[a-z]/") && !matches(args.path, "x") && args.path.upperAscii() == "/A/B""#,
        "args.edits.all(edit, !edit.force) && size(args) == 5 && args.exists(name, name == 'n')",
        "args.?other.orValue(1) == 1 && type(args.path) == string && optional.of(1).hasValue()",
        r#"within(args.path, "/a") && host("https://A.test/") == "a.test""#,
        r#"caller.name == "user:ada" && caller.email.endsWith("@example.com") && caller.claims.realm.level > 2"#,
        r#""finance" in caller.claims.groups && "b" in caller.claims.roles && !has(caller.claims.other)"#,
        r#"caller.claims.groups.exists(group, group == "finance")"#,
        r#""finance" in caller.claims.?groups.orValue([]) && !("a" in caller.claims.?other.orValue([]))"#,
        r#"caller.claims.groups == "finance" && "groups" in caller.claims"#,
        r#"tool.upstream == "files" && tool.name == "write" && tool.destructive && !tool.read_only"#,
    ] {
        assert_eq!(judge(source, json), Ok(true), "{source}");
        assert_eq!(judge(&format!("!({source})"), json), Ok(false), "{source}");
    }
}

#[test]
fn a_mistake_is_found_when_the_condition_is_compiled() {
    for (source, expected) in [
        ("args.amount >", "is not valid CEL, at its character 14"),
        ("true &&\n 'hunter2' ) x", "is not valid CEL, at character 12 of its line 2"),
        ("arg.path == 1", "uses `arg`, but the variables are `args`, `caller` and `tool`"),
        ("args.a.all(x, y)", "uses `y`, but the variables are `args`, `caller` and `tool`"),
        ("withn(args.path, '/')", "calls `withn`, and there is no such function"),
        (
            "tool.readonly",
            "reads `tool.readonly`, but `tool` has `upstream`, `name`, `read_only`, `destructive`",
        ),
        ("caller.groups == 1", "reads `caller.groups`, but `caller` has `name`, `email`, `claims`"),
        ("size(caller.claims) > 0", "must name what it reads of `caller`, as in `caller.claims.groups`"),
        ("args.a.matches(args.b)", "must give `matches` its pattern in quotes"),
        ("args.a.replace('', args.a) == ''", "must give `replace` the text that it inserts in quotes"),
        ("args.a.join(args.b) == ''", "must give `join` the text that it inserts in quotes"),
        ("within(args.a)", "must call `within(path, folder)` and `host(url)` with just those arguments"),
        ("args.a.matches('(')", "gives `matches` an invalid regular expression"),
        ("Thing{a: 1} == 1", "builds a message, and there are no such types"),
    ] {
        assert_eq!(Condition::compile(source).unwrap_err().to_string(), expected);
    }
}

#[test]
fn no_expression_is_deep_enough_to_overflow_the_stack() {
    let repeated = |unit: &str| unit.repeat(8000 / unit.len().max(2));
    for source in [
        format!("{}true{}", repeated("("), repeated(")")),
        format!("args{}", repeated(".a")),
        format!("args{}", repeated("[0]")),
        format!("1{} > 0", repeated("+1")),
        format!("{}1", repeated("1?1:")),
    ] {
        let error = Condition::compile(&source).unwrap_err().to_string();
        assert_eq!(error, "is nested more than 32 levels deep", "{source:.20}");
    }
    assert_eq!(judge(&format!("{}true", "false||".repeat(1000)), "{}"), Ok(true));
    assert_eq!(judge(&format!("1{} == 31", "+1".repeat(30)), "{}"), Ok(true));
}

#[test]
fn a_failure_says_why_and_quotes_no_value() {
    let json = r#"{"amount": "hunter2", "path": "hunter2", "list": [1], "map": {}}"#;
    for (source, expected) in [
        ("args.absent > 1", "`absent` is missing"),
        ("args.map[args.path]", "something that it reads is missing"),
        ("args.list[3] > 1", "something that it reads is missing"),
        ("args.amount > 100", "a value is not of the type that it expects"),
        ("args.amount + 1 > 100", "a value is not of the type that it expects"),
        ("int(args.amount) > 100", "`int` cannot take such a value"),
        ("args.list.matches('a')", "`matches` cannot take such a value"),
        ("args.amount", "its result is neither true nor false"),
        ("within(args.path, '/srv')", "the path is relative and the folder absolute, or the other way round"),
    ] {
        assert_eq!(judge(source, json).unwrap_err(), expected, "{source}");
    }
    let without_address = judge_as(&Caller::new("ci"), "caller.email.endsWith('@example.com')", "{}");
    assert_eq!(without_address.unwrap_err(), "`email` is missing");
}

#[test]
fn the_cost_of_an_evaluation_is_bounded_and_no_operator_hides_that() {
    let list = |length| json!({"list": vec![1; length]}).to_string();
    let source = "args.list.all(a, args.list.all(b, a == b)) || true";
    assert_eq!(judge(source, &list(99)), Ok(true));
    assert_eq!(judge(source, &list(100)).unwrap_err(), "it would visit over 10000 elements");

    let source = "args.list.map(item, args.text + 'x').size() > 0";
    let texts = |count| json!({"list": vec![1; count], "text": "x".repeat(1 << 20)}).to_string();
    assert_eq!(judge(source, &texts(10)), Ok(true));
    assert_eq!(judge(source, &texts(70)).unwrap_err(), "it takes over 1s or 64 MiB");
}

#[test]
fn a_member_that_is_there_twice_is_refused_in_any_spelling_and_at_any_depth() {
    for json in [
        r#"{"path": 1, "path": 2}"#,
        r#"{"path": 1, "p\u0061th": 2}"#,
        r#"{"other": 1, "OTHER": 2}"#,
        r#"{"task": 1, "ta\u017f\u212a": 2}"#,
        r#"{"unread": [{"é": 1, "É": 2}]}"#,
    ] {
        assert!(judge("has(args.path)", json).unwrap_err().contains("twice"), "{json}");
    }
    assert_eq!(judge("has(args.path)", r#"{"path": {"path": 1}, "b": [{"a": 1}, {"a": 2}]}"#), Ok(true));
}

#[test]
fn a_member_that_a_condition_looks_for_cannot_hide_in_another_case() {
    for (source, json) in [
        ("has(args.force)", r#"{"Force": true}"#),
        ("['force', 'all'].exists(name, name in args)", r#"{"Force": true}"#),
        ("args.exists(name, name == 'force')", r#"{"Force": true}"#),
        ("args.flags.exists(name, name in ['force'])", r#"{"flags": {"Force": true}}"#),
        ("'force' in args", r#"{"FORCE": true}"#),
        ("args.?force.orValue(false)", r#"{"Force": true}"#),
        ("has(args.options.force)", r#"{"options": {"Force": true}}"#),
        ("args.edits.exists(edit, has(edit.force))", r#"{"edits": [{"Force": true}]}"#),
        ("[args].exists(all, has(all.force))", r#"{"Force": true}"#),
    ] {
        assert!(judge(source, json).unwrap_err().contains("differs only in case"), "{source}");
    }
    assert_eq!(judge("args.name == 1", r#"{"name": 1, "headers": {"Name": 2}}"#), Ok(true));
}

#[test]
fn only_what_a_condition_reads_counts_against_the_limits() {
    for large in [json!(vec![0; 100_000]), json!("x".repeat((4 << 20) + 1))] {
        let json = json!({"path": "/a", "content": large}).to_string();
        assert_eq!(judge("args.path == '/a'", &json), Ok(true));
        assert!(judge("size(args.content) > 0", &json).unwrap_err().contains("over 100000 values or 4 MiB"));
    }
    let wide = serde_json::Map::from_iter((0..=65_536).map(|number| (number.to_string(), json!(0))));
    assert!(judge("true", &json!({"a": wide}).to_string()).unwrap_err().contains("65536 members"));
}

#[test]
fn what_parsers_disagree_on_is_refused() {
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(200), "]".repeat(200));
    for json in [r#"{"a": 1e999}"#, r#"{"a": "\ud800"}"#, r#"{"\udc00": 1}"#, &deep] {
        assert_eq!(judge("true", json), Err(ArgumentError::Unreadable.to_string()), "{json:.20}");
    }
    assert_eq!(judge("true", r#""{}""#), Err(ArgumentError::NotAnObject.to_string()));
}
