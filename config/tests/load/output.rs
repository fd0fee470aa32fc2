use portico_config::LogFormat;

use crate::Machine;

#[test]
fn the_journal_is_in_the_state_folder_beside_the_file_or_on_standard_error() {
    for (text, file) in [
        ("state_dir: state", Some("etc/state/calls.jsonl")),
        ("log_file: calls.jsonl", Some("etc/calls.jsonl")),
        ("log_file: '-'", None),
        ("log_file: ''", None),
    ] {
        let machine = Machine::yaml(text);
        let config = machine.load().config;
        assert_eq!((config.log_file, config.debug_payload_log), (file.map(|file| machine.path(file)), None));
    }
    assert_eq!(
        Machine::json("{}").var("PORTICO_LOG_FORMAT", "json").load().config.log_format,
        LogFormat::Json
    );
}

#[test]
fn an_output_setting_that_cannot_work_is_an_error() {
    for (text, expected) in [
        ("log_file: a\ndebug_payload_log: a", "the same file"),
        ("log_max_bytes: 100", "4KiB"),
        ("log_format: xml", "json"),
        ("tls: {cert_file: a}", "key_file"),
        ("metrics: {listen_addr: nowhere}", "listen_addr"),
        ("redact: {patterns: ['(']}", "valid regular expressions"),
        ("redact: {patterns: ['a*']}", "empty text"),
        ("redact: {values: ['${UNSET}']}", "UNSET"),
    ] {
        Machine::yaml(text).fails_with(expected);
    }
}

#[test]
fn a_value_is_secret_if_its_name_says_so() {
    for (names, is_secret) in [
        (&["GITHUB_TOKEN", "OPENAI_API_KEY", "clientSecret", "PGPASSWORD", "DB_PASS"][..], true),
        (&["GIT_AUTHOR_EMAIL", "AUTH_MODE", "KEY_FILE", "MAX_TOKENS", "TOKEN_URL", "PUBLIC_KEY"], false),
    ] {
        for name in names {
            let machine =
                Machine::yaml(&format!("upstreams: [{{name: a, command: a, env: {{{name}: value}}}}]"));
            assert_eq!(machine.load().config.secrets.values == ["value"], is_secret, "{name}");
        }
    }
}

#[test]
fn a_reload_goes_on_hiding_what_it_replaces() {
    let with = |value| {
        Machine::yaml("upstreams: [{name: a, command: x, args: ['${OPAQUE}']}]").var("OPAQUE", value).load()
    };
    let running = with("0123456789abcdefghij-old").config;
    let mut next = with("0123456789abcdefghij-new");
    next.replace(&running).unwrap();
    assert!(next.config.secrets.suspects.contains(&"0123456789abcdefghij-old".into()));
}

#[test]
fn a_short_secret_that_a_reload_replaces_keeps_its_name() {
    let with = |value| Machine::yaml("upstreams: []").file("etc/.env", format!("DB_PW={value}")).load();
    let running = with("tiger").config;
    let mut next = with("lion");
    next.replace(&running).unwrap();
    let named: Vec<_> = next.config.secrets.by_name().collect();
    assert!(named.contains(&("DB_PW", "tiger")) && named.contains(&("DB_PW", "lion")), "{named:?}");
}
