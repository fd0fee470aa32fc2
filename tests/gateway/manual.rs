//! The manual keeps up with the code.

use std::{fs, path::Path};

use portico_config::{Process, Sources};
use tempfile::TempDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn value_of(variable: &str) -> String {
    let scheme = if variable.ends_with("WEBHOOK_URL") { "https://" } else { "" };
    format!("{scheme}the-value-of-{variable}")
}

#[test]
fn every_config_block_loads_without_a_warning() {
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let text: String = pages.chain(["README.md".into()]).map(read).collect();
    let blocks: Vec<_> =
        text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    let of_kind =
        |kind| blocks.iter().filter(move |(language, _)| *language == kind).map(|(_, block)| *block);
    assert_eq!(of_kind("yaml").count(), text.matches("```yaml").count());
    let servers: Vec<_> = of_kind("json").filter(|block| block.contains(r#""mcpServers""#)).collect();
    assert!(!servers.is_empty());
    let files = of_kind("yaml").map(|block| ("portico.yaml", block));
    for (file, block) in files.chain(servers.into_iter().map(|block| ("mcp.json", block))) {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join(file), block).unwrap();
        let names = block.split("${").skip(1).filter_map(|rest| rest.split_once('}')).map(|(name, _)| name);
        let process = Process {
            working_dir: folder.path().into(),
            state_dir: Some(folder.path().into()),
            variables: names.map(|name| (name.into(), value_of(name).into())).collect(),
            ..Process::default()
        };
        let loaded = portico_config::load(&Sources { config: Some(file.into()), ..Sources::new(process) })
            .unwrap_or_else(|error| panic!("{error}{block}"));
        for warning in loaded.warnings {
            assert!(warning.to_string().contains("no upstream"), "{warning}{block}");
        }
    }
}

#[test]
fn every_test_that_the_security_page_cites_exists() {
    let page = read("docs/security.md");
    let promises = page.lines().filter(|line| line.starts_with("| ") && line.contains("::"));
    let cited: Vec<_> =
        promises.flat_map(|row| row.split('`').filter_map(|code| code.rsplit_once("::"))).collect();
    assert!(!cited.is_empty());
    for (module, name) in cited {
        assert!(!module.contains('/'), "`cargo test {module}` would run nothing");
        let path = format!("tests/gateway/{}", module.replace("::", "/"));
        let is_folder = Path::new(ROOT).join(&path).is_dir();
        let source = read(format!("{path}{}.rs", if is_folder { "/mod" } else { "" }));
        assert!(source.contains(&format!("test]\nasync fn {name}()")), "there is no {module}::{name}");
    }
}
