use std::fs;

use insta::assert_snapshot;

use super::printed::Printed;
use crate::harness::{Launch, assert_mentions, assert_omits};

#[tokio::test]
async fn the_page_lists_the_commands_that_users_run() {
    let page = Printed::by(&Launch::command(&["man"])).await;
    assert_mentions(page.success(), ".TH portico 1");
    assert_mentions(&page, r"portico\-client\-config(1)");
    assert_omits(&page, r"demo\-upstream");
}

#[tokio::test]
async fn a_folder_gets_a_page_for_each_command() {
    let launch = Launch::command(&["man", "--dir", "man/man1"]);
    assert_eq!(Printed::by(&launch).await.success(), "");
    assert_mentions(fs::read_to_string(launch.path("man/man1/portico-import.1")).unwrap(), r"\-\-dry\-run");
    Printed::by(&Launch::command(&["man", "--dir", "file"]).file("file", ""))
        .await
        .assert_fails(1, "cannot write");
}

#[tokio::test]
async fn the_page_begins_with_a_name_and_a_synopsis() {
    let page = Printed::by(&Launch::command(&["man"])).await;
    let (head, _) = page.success().split_once(".SH DESCRIPTION").unwrap();
    assert_snapshot!("head", head.replace(env!("CARGO_PKG_VERSION"), "[version]"));
}
