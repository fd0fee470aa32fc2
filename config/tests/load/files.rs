use std::{error::Error, io, sync::Arc};

use crate::{Machine, command};

#[test]
fn each_place_is_preferred_to_the_ones_after_it() {
    let mut machine = Machine::new();
    machine.fails_with(&machine.path("bin").join("config.yaml").display().to_string());
    for (file, variable) in [
        ("bin/config.yaml", None),
        ("home/.config/portico.yaml", None),
        ("home/.config/portico/portico.yaml", None),
        ("config/mcp_server.json", None),
        ("config/mcp-servers.json", None),
        ("portico.yaml", None),
        ("old/mcp-servers.json", Some(("GATEWAY_CONFIG_DIR", "old"))),
        ("home/new.yaml", Some(("PORTICO_CONFIG", "~/new.yaml"))),
    ] {
        machine = variable.into_iter().fold(machine.file(file, "{}"), |m, (name, value)| m.var(name, value));
        assert_eq!(machine.load().path, Some(machine.path(file)));
    }
    let machine = machine.config("bin");
    assert_eq!(machine.load().path, Some(machine.path("bin/config.yaml")));
}

#[test]
fn a_named_file_that_is_missing_is_an_error() {
    Machine::new().file("portico.yaml", "").config("absent.yaml").fails_with("absent.yaml");
    let mut machine = Machine::yaml("");
    machine.sources.env_file = vec!["absent.env".into()];
    machine.fails_with("absent.env");
}

#[test]
fn the_nearest_dotenv_wins_and_a_flag_replaces_them_all() {
    let port = |machine: &Machine| machine.load().config.listen_addr.port();
    let machine = Machine::new().file("etc/a.yaml", "").file(".env", "PORTICO_CONFIG=etc/a.yaml\nPORT=1");
    assert_eq!(port(&machine), 1);
    let machine = machine.config("etc/a.yaml");
    assert_eq!(port(&machine), 1);
    let mut machine = machine.file("etc/.env", "PORT=2").file("other", "PORT=3");
    assert_eq!(port(&machine), 2);
    machine.sources.env_file = vec!["other".into()];
    assert_eq!(port(&machine), 3);
}

#[test]
fn a_folder_called_dotenv_is_passed_over() {
    Machine::yaml("").file("etc/.env/pyvenv.cfg", "").warns_of(&["no upstream"]);
}

#[test]
fn files_saved_on_windows_give_the_same_result() {
    let encodings: [fn(String) -> Vec<u8>; 3] = [
        String::into_bytes,
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let save = |text: &str| encode(format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
        for (name, text) in [
            ("a.yaml", "upstreams:\n- name: a\n  command: x\n  args:\n  - é${V}"),
            ("a.json", "{\"a\": {\n\"command\": \"x\", // why\n\"args\": [\"é${V}\"]}}"),
        ] {
            let machine = Machine::new().file(name, save(text)).file(".env", save("V=ü")).config(name);
            assert_eq!(command(&machine.load().config.upstreams[0]).args, ["éü"]);
        }
    }
}

#[test]
fn another_encoding_is_named_as_the_cause() {
    for bytes in [&b"# caf\xe9"[..], b"{\0}\0"] {
        Machine::new().file("portico.yaml", bytes).fails_with("save it as UTF-8");
    }
}

#[test]
fn an_unreadable_file_keeps_its_cause() {
    let error = portico_config::load(&Machine::new().config("absent.yaml").sources).unwrap_err();
    let cause = error.source().unwrap().downcast_ref::<Arc<io::Error>>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::NotFound);
    assert!(error.to_string().ends_with(&format!("absent.yaml: {cause}")), "{error}");
}
