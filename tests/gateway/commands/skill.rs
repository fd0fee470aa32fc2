use insta::assert_snapshot;

use super::printed::Printed;
use crate::harness::{Launch, assert_mentions};

#[tokio::test]
async fn the_built_in_skill_needs_no_config_and_covers_every_catalog_mode() {
    let printed = Printed::by(&Launch::command(&["skill"])).await;
    assert!(printed.success().starts_with("---\nname: portico\ndescription: "), "{printed}");
    for tool in ["github__get_issue", "gate_search_tools", "list_mcps"] {
        assert_mentions(&printed, tool);
    }
    let silent_on_it = Launch::command(&["skill"]).file("portico.yaml", "upstreams: []");
    assert_eq!(Printed::by(&silent_on_it).await.success(), printed.stdout);
}

#[tokio::test]
async fn skill_file_replaces_it_and_stays_text_without_the_variables_of_other_keys() {
    let launch = Launch::command(&["skill", "-c", "etc"])
        .file("etc/portico.yaml", "skill_file: mine.md\nauth_token: ${UNSET}")
        .file("etc/mine.md", "\u{feff}# Ours\r\n\té\x1b[2J\r\n");
    assert_eq!(Printed::by(&launch).await.success(), "# Ours\n\té\\u{1b}[2J\n");
}

#[tokio::test]
async fn a_file_that_was_named_and_is_missing_is_an_error() {
    let launch = Launch::command(&["skill"]).file("portico.yaml", "skill_file: absent.md");
    Printed::by(&launch).await.assert_fails(1, "`skill_file` [folder]/absent.md");
    Printed::by(&launch.args(&["-c", "absent.yaml"])).await.assert_fails(1, "absent.yaml");
}

#[tokio::test]
async fn the_built_in_skill_has_front_matter_and_sections() {
    let printed = Printed::by(&Launch::command(&["skill"])).await;
    let (front, body) = printed.success().split_once("\n---\n").unwrap();
    let headings: Vec<_> = body.lines().filter(|line| line.starts_with('#')).collect();
    assert_snapshot!("outline", format!("{front}\n---\n{}", headings.join("\n")));
}
