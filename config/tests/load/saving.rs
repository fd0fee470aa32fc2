//! How an edit reaches the disk.

use std::fs;

use portico_config::edit::EditError;

use crate::{Machine, editing::enable};

const ON: &str = "# Ünïcode\nupstreams:\n  - name: a\n    command: x\n";

#[test]
fn a_draft_writes_nothing() {
    let machine = Machine::yaml(ON);
    assert!(machine.draft(&enable("a", false)).unwrap().loaded.config.upstreams.is_empty());
    assert_eq!(machine.text(), ON);
}

#[test]
fn a_file_changed_meanwhile_is_a_conflict() {
    let machine = Machine::yaml(ON);
    let seen = machine.files();
    let draft = machine.draft(&enable("a", false)).unwrap();
    let machine = machine.file("etc/portico.yaml", format!("{ON}# Theirs.\n"));
    assert_eq!(draft.save(), Err(EditError::Conflict));
    assert_eq!(machine.files().draft(seen.version(), &enable("a", false)).err(), Some(EditError::Conflict));
    assert!(machine.text().ends_with("# Theirs.\n"));
    assert_eq!(fs::read_dir(machine.path("etc")).unwrap().count(), 1);

    let machine = Machine::json(r#"{"a": {"command": "x"}}"#);
    let draft = machine.draft(&enable("a", false)).unwrap();
    let _machine = machine.file("etc/tool_config.json", "{}");
    assert_eq!(draft.save(), Err(EditError::Conflict));
}

#[test]
fn the_encoding_and_the_line_endings_stay() {
    let spellings: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace('\n', "\r").into(),
        |text| text.replacen('\n', "\r\n", 1).into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for spell in spellings {
        let machine = Machine::yaml("").file("etc/portico.yaml", spell(ON));
        machine.draft(&enable("a", false)).unwrap().save().unwrap();
        assert_eq!(
            fs::read(machine.path("etc/portico.yaml")).unwrap(),
            spell(&format!("{ON}    enabled: false\n"))
        );
    }
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_link_stays_a_link_and_its_file_keeps_its_mode() {
        let machine = Machine::new().file("dotfiles/real.yaml", ON).config("portico.yaml");
        let real = machine.path("dotfiles/real.yaml");
        fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&real, machine.path("portico.yaml")).unwrap();
        assert_eq!(machine.files().read_only(), None);
        machine.save(&enable("a", false));
        assert!(
            machine.path("portico.yaml").is_symlink() && fs::read_to_string(&real).unwrap().contains("false")
        );
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }

    #[test]
    fn a_read_only_config_says_why() {
        let mounted = Machine::new().file("..2026_01_01/portico.yaml", ON).config("portico.yaml");
        symlink("..2026_01_01", mounted.path("..data")).unwrap();
        symlink("..data/portico.yaml", mounted.path("portico.yaml")).unwrap();
        let marked = Machine::yaml(ON);
        fs::set_permissions(marked.path("etc/portico.yaml"), fs::Permissions::from_mode(0o444)).unwrap();
        for (machine, cause) in [(mounted, "ConfigMap"), (marked, "marked read-only")] {
            let why = machine.files().read_only().unwrap();
            assert!(why.contains(cause), "{why}");
            assert_eq!(machine.draft(&enable("a", false)).unwrap().save(), Err(EditError::ReadOnly(why)));
            assert_eq!(machine.text(), ON);
        }
    }
}
