//! What each edit does to the text of a file.

use std::fs;

use portico_config::edit::{Draft, Edit, EditError, Files, Form, FormKind};

use crate::{Machine, names};

impl Machine {
    #[track_caller]
    pub fn files(&self) -> Files {
        Files::open(&self.sources).unwrap()
    }

    pub fn draft(&self, edit: &Edit) -> Result<Draft, EditError> {
        let files = self.files();
        files.draft(files.version(), edit)
    }

    /// Saves an edit, and gives the config file's new text.
    #[track_caller]
    pub fn save(&self, edit: &Edit) -> String {
        self.draft(edit).unwrap().save().unwrap();
        self.text()
    }

    pub fn text(&self) -> String {
        fs::read_to_string(self.files().path()).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, edit: &Edit, expected: &str) {
        let error = self.draft(edit).err().expect("the edit was accepted").to_string();
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }

    #[track_caller]
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Form)) -> Edit {
        let mut form = self.files().upstream(name).unwrap();
        change(&mut form);
        Edit::Change { name: name.into(), form }
    }
}

pub fn child(name: &str) -> Form {
    Form { name: name.into(), enabled: true, command: "run".into(), ..Form::default() }
}

pub fn enable(name: &str, enabled: bool) -> Edit {
    Edit::Enable { name: name.into(), enabled }
}

fn delete(name: &str) -> Edit {
    Edit::Delete { name: name.into() }
}

pub const YAML: &str = "\
# The gateway.
x-mine: {kept: 1.10}
upstreams:
  # The first.
  - name: a   # short
    command: 'npx'
    args: [-y, \"${PACKAGE:-pkg}\"]
    env:
      LEVEL: 1.10 # as text

  # The second.
  - name: b
    url: http://127.0.0.1:1/mcp
    enabled: false

call_timeout: 5s # the end
";

pub const JSON: &str = r#"{
    // Theirs.
    "theme": 1.10,
    "mcpServers": {
        "a": { "command": "npx", "args": ["-y", 8080], "autoApprove": [] }, // first
        "b c": {
            "url": "http://127.0.0.1:1/mcp",
            "active": false,
        },
    },
}
"#;

#[test]
fn upstreams_read_as_they_are_written() {
    let [a, b] = &Machine::yaml(YAML).files().upstreams()[..] else { panic!() };
    assert_eq!(
        (&a.args, &a.env),
        (&vec!["-y".into(), "${PACKAGE:-pkg}".into()], &vec![("LEVEL".into(), "1.10".into())])
    );
    assert_eq!((a.enabled, b.enabled, b.kind), (true, false, FormKind::Remote));
    let [a, b] = &Machine::json(JSON).files().upstreams()[..] else { panic!() };
    assert_eq!((&*a.args[1], &*b.name, b.enabled), ("8080", "b-c", false));
}

#[test]
fn a_change_touches_only_its_own_bytes() {
    let after = |change: fn(&mut Form)| {
        let machine = Machine::yaml(YAML);
        machine.save(&machine.change("a", change))
    };
    assert_eq!(after(|_| {}), YAML);
    assert_eq!(after(|form| form.name = "z".into()), YAML.replace("name: a ", "name: z "));
    assert_eq!(after(|form| form.env[0].1 = "a: #b".into()), YAML.replace("1.10 #", "\"a: #b\" #"));
    assert_eq!(after(|form| form.env[0].0 = "DEPTH".into()), YAML.replace("LEVEL", "DEPTH"));
    assert_eq!(after(|form| form.args.push("${X:-}".into())), YAML.replace("\"]", "\", \"${X:-}\"]"));
    assert_eq!(after(|form| form.cwd = "src".into()), YAML.replace("as text\n", "as text\n    cwd: src\n"));
    assert_eq!(Machine::yaml(YAML).save(&enable("b", true)), YAML.replace("false", "true"));

    let machine = Machine::json(JSON);
    assert_eq!(
        machine.save(&machine.change("a", |form| form.args[0] = "-q".into())),
        JSON.replace("-y", "-q")
    );
    assert_eq!(Machine::json(JSON).save(&enable("b-c", true)), JSON.replace("false", "true"));
}

#[test]
fn a_new_upstream_takes_the_form_of_the_file() {
    let add = Edit::Add(Form { args: vec!["-y".into()], ..child("c") });
    let entry = "  - name: c\n    command: run\n    args:\n      - -y\n";
    assert_eq!(Machine::yaml(YAML).save(&add), YAML.replace("false\n", &format!("false\n{entry}")));
    for empty in ["upstreams: []\n", "upstreams:\n", ""] {
        assert_eq!(
            Machine::yaml(&format!("# Mine.\n{empty}")).save(&add),
            format!("# Mine.\nupstreams:\n{entry}")
        );
    }
    let text = Machine::yaml(r#"{"upstreams": [{"name": "a", "command": "x"}]}"#).save(&add);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap()["upstreams"][1]["args"][0], "-y");
    for (file, place) in [
        ("{}", "/mcpServers/c"),
        (r#"{"mcp": {"servers": {}}}"#, "/mcp/servers/c"),
        (r#"{"a": {"command": "x"}}"#, "/c"),
    ] {
        let root: serde_json::Value = serde_json::from_str(&Machine::json(file).save(&add)).unwrap();
        assert_eq!(root.pointer(place).unwrap()["command"], "run");
    }
}

#[test]
fn deleting_an_upstream_leaves_the_comments_of_its_neighbours() {
    let text = Machine::yaml(YAML).save(&delete("a"));
    assert!(
        text.ends_with(&YAML[YAML.find("  # The second.").unwrap()..]) && !text.contains("npx"),
        "{text}"
    );
    let only = Machine::yaml("upstreams:\n  - name: a\n    command: x\npage_size: 0\n");
    assert_eq!(only.save(&delete("a")), "upstreams: []\npage_size: 0\n");
    let text = Machine::yaml(YAML).save(&delete("b"));
    assert!(text.starts_with(&YAML[..YAML.find("\n  # The second.").unwrap()]), "{text}");
    assert!(text.ends_with("\ncall_timeout: 5s # the end\n") && !text.contains("url"), "{text}");
}

#[test]
fn comments_outlive_the_values_below_and_beside_them() {
    let emptied = |text: &str, change: fn(&mut Form)| {
        let machine = if text.starts_with('{') { Machine::json(text) } else { Machine::yaml(text) };
        machine.save(&machine.change("a", change))
    };
    let start = "upstreams:\n  - name: a\n    command: x\n";
    assert_eq!(
        emptied(
            &format!("{start}    env:\n      # OLD: 1\n      K: v # its own\n      # NEW: 2\n    cwd: src\n"),
            |form| form.env.clear()
        ),
        format!("{start}      # OLD: 1\n      # NEW: 2\n    cwd: src\n")
    );
    assert_eq!(
        emptied(
            &format!("{start}    description: |\n      Text\n    args:\n      # Why.\n      - one\n"),
            |form| form.args.clear()
        ),
        format!("{start}    description: |\n      Text\n# Why.\n")
    );
    assert_eq!(
        emptied(&format!("{start}    args:\n      - |\n        # A script's own.\n        run\n"), |form| {
            form.args.clear()
        }),
        start
    );
    let json = "{\n  \"a\": {\n    \"command\": \"x\",\n    \"env\": {\n      /* two\n         lines */\n      \"K\": \"v\"\n    }\n  }\n}\n";
    assert_eq!(
        emptied(json, |form| form.env.clear()),
        "{\n  \"a\": {\n    \"command\": \"x\"\n      /* two\n         lines */\n  }\n}\n"
    );

    let twins = "upstreams:\n  - name: a\n    command: x\n    args:\n      #\n      - one\n  #\n  - name: b\n    command: x\n";
    assert_eq!(
        emptied(twins, |form| form.args.clear()),
        twins.replace("    args:\n", "").replace("      - one\n", "")
    );

    let yaml = "upstreams: # mine\n  # - name: old\n  - name: a\n    command: x\n  # - name: next\n\n# Paging.\npage_size: 0\n";
    assert_eq!(
        Machine::yaml(yaml).save(&delete("a")),
        "upstreams: [] # mine\n  # - name: old\n  # - name: next\n\n# Paging.\npage_size: 0\n"
    );
}

#[test]
fn typed_changes_are_joined_with_those_made_elsewhere() {
    let with = |command: &str, env: &[(&str, &str)]| Form {
        command: command.into(),
        env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        ..child("a")
    };
    let shown = with("old", &[("A", "1"), ("B", "1"), ("C", "1")]);
    let typed = with("old", &[("A", "2"), ("C", "1"), ("D", "1")]);
    let current = with("new", &[("A", "1"), ("B", "1"), ("E", "1")]);
    assert_eq!(typed.merged(&shown, &current), (with("new", &[("A", "2"), ("D", "1"), ("E", "1")]), vec![]));

    let current = with("old", &[("A", "3"), ("B", "3"), ("C", "1")]);
    assert_eq!(typed.merged(&shown, &current), (typed.clone(), vec!["A".into(), "B".into()]));
    let remote = Form { kind: FormKind::Http, ..child("a") };
    assert_eq!(typed.merged(&shown, &remote), (typed.clone(), vec!["how it is reached".into()]));
}

#[test]
fn another_kind_drops_the_keys_of_the_old_one() {
    let machine = Machine::json(
        r#"{"a": {"type": "stdio", "command": "x", "env": {"K": "v", "MCP_SERVER_ROUTE": "/r"}}}"#,
    );
    let text = machine.save(
        &machine.change("a", |form| (form.kind, form.url) = (FormKind::Sse, "http://127.0.0.1:1".into())),
    );
    let expected = serde_json::json!({"a": {"type": "sse", "url": "http://127.0.0.1:1", "env": {"MCP_SERVER_ROUTE": "/r"}}});
    assert_eq!(serde_json::from_str::<serde_json::Value>(&text).unwrap(), expected);
}

#[test]
fn what_an_anchor_shares_changes_for_one_upstream_or_not_at_all() {
    let text = "x-base: &base {command: run, cwd: src}\nupstreams:\n  - name: a\n    <<: *base\n    env: &env\n      K: v\n  \
                - name: b\n    <<: *base\n    env: *env\n";
    let machine = Machine::yaml(text);
    machine.refuses(&machine.change("a", |form| form.env[0].1 = "w".into()), "an anchor shares this part");
    let saved =
        machine.save(&machine.change("b", |form| (form.env[0].1, form.cwd) = ("w".into(), String::new())));
    assert_eq!(saved, text.replace("env: *env\n", "env:\n      K: w\n    cwd: null\n"));

    let machine = Machine::yaml(text);
    machine.save(&delete("a"));
    assert_eq!(machine.files().upstreams()[0].env, [("K".into(), "v".into())]);
}

#[test]
fn a_mistake_is_refused_with_its_cause() {
    for machine in [Machine::yaml(YAML), Machine::json(JSON)] {
        machine.refuses(&Edit::Add(child("a")), "already an upstream named `a`");
        machine.refuses(&Edit::Add(child("a b")), "A name must be");
        machine.refuses(
            &Edit::Add(Form { command: " ".into(), enabled: false, ..child("c") }),
            "needs a command",
        );
        machine.refuses(
            &Edit::Add(Form { kind: FormKind::Http, url: "ftp://x".into(), ..child("c") }),
            "`url` must be a URL",
        );
        machine.refuses(
            &Edit::Add(Form { env: vec![("K".into(), String::new()); 2], ..child("c") }),
            "`K` is there twice",
        );
        machine.refuses(&delete("nobody"), "no upstream of this name");
    }
    Machine::yaml("upstreams: [{name: a, command: x, enabled: '${ON:-true}'}]")
        .refuses(&enable("a", false), "A variable");
    let routed = Form { env: vec![("MCP_SERVER_ROUTE".into(), "/c".into())], ..child("c") };
    Machine::json(JSON).refuses(&Edit::Add(routed), "upstream `a`");
}

#[test]
fn a_new_name_escapes_no_rule() {
    let machine =
        Machine::yaml(&format!("{YAML}clients: [{{name: ci, token: 0123456789abcdef0123, deny: [a/get]}}]"));
    machine.refuses(&machine.change("a", |form| form.name = "z".into()), "client `ci`");

    let machine =
        Machine::json(JSON).file("etc/tool_config.json", r#"{"tools": {"a__get": {"enabled": false}}}"#);
    assert_eq!(
        machine.save(&machine.change("a", |form| form.name = "z".into())),
        JSON.replace(r#""a""#, r#""z""#)
    );
    assert_eq!(machine.load().config.upstreams[0].tools.deny, ["get"]);
}

#[test]
fn a_snippet_is_added_however_it_was_copied() {
    let server = r#""@x/y": {"command": "npx", "args": ["-y"], "timeout": 5}, "r": {"serverUrl": "http://127.0.0.1:1", "bearerToken": "${T}"}"#;
    for snippet in [
        format!("```json\r\n{{\"mcpServers\": {{{server}}}}}\r\n```"),
        format!("{{{server}}}"),
        format!("{server},"),
    ] {
        for machine in [Machine::yaml(YAML), Machine::json(JSON)] {
            let machine = machine.var("T", "t");
            let draft = machine.draft(&Edit::Paste(snippet.clone())).unwrap();
            assert_eq!(draft.notes, ["`x-y`: left out `timeout`"]);
            draft.save().unwrap();
            let config = machine.load().config;
            assert_eq!(names(&config), ["a", "x-y", "r"]);
            assert_eq!(crate::headers(&config.upstreams[2]), ["authorization: Bearer t"]);
        }
    }
    let machine = Machine::yaml(YAML);
    machine.save(&Edit::Paste(r#""c": {"command": "x", "env": {"MCP_SERVER_ROUTE": "/see"}}"#.into()));
    assert_eq!(machine.load().config.upstreams[1].route, "/see");
    machine.refuses(&Edit::Paste(r#"{"command": "npx"}"#.into()), "no named server");
    machine.refuses(&Edit::Paste(r#""d": {"command": "npx", "args": "-y"}"#.into()), "`args` must be a list");
    machine.refuses(&Edit::Paste("{\n\"a\" 1}".into()), "the snippet:2: invalid JSON");
}

#[test]
fn a_name_among_the_gateways_own_paths_gets_a_route() {
    let machine = Machine::yaml(YAML);
    machine.save(&Edit::Add(child("mcp")));
    machine.save(&machine.change("a", |form| form.name = "metrics".into()));
    machine.save(&Edit::Paste(r#"{"admin": {"command": "x"}}"#.into()));
    let config = machine.var("PACKAGE", "p").load().config;
    let routes: Vec<_> = config.upstreams.iter().map(|upstream| &*upstream.route).collect();
    assert_eq!(routes, ["/metrics.server", "/mcp.server", "/admin.server"]);
}

#[test]
fn a_refusal_names_no_line_that_was_never_written() {
    let add = Edit::Add(Form { kind: FormKind::Remote, url: "nonsense".into(), ..child("c") });
    for (machine, start) in
        [(Machine::yaml(YAML), "`url` must"), (Machine::json(JSON), "upstream `c`: `url` must")]
    {
        let error = machine.draft(&add).err().unwrap().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn a_snippet_keeps_the_oauth_keys_that_no_form_has() {
    let machine = Machine::yaml("upstreams: [{name: a, command: x}]\n");
    let oauth = r#"{"clientId": "c", "clientSecret": "0123456789", "grant": "client_credentials", "issuer": "https://id.example"}"#;
    machine.save(&Edit::Paste(format!(r#""b": {{"url": "https://b.example/mcp", "oauth": {oauth}}}"#)));
    let saved = std::fs::read_to_string(machine.path("etc/portico.yaml")).unwrap();
    assert!(saved.contains("client_credentials") && saved.contains("https://id.example"), "{saved}");
}
