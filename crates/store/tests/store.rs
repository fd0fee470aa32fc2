//! What the store promises, tried on its file.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use portico_store::{Change, Store};
use tempfile::tempdir;
use tokio::task::JoinSet;

#[tokio::test]
async fn reading_creates_nothing_and_writing_creates_a_private_file() {
    let folder = tempdir().unwrap();
    let state = folder.path().join("state");
    let table = Store::local(&state, None).table::<u8>("numbers");
    assert_eq!((table.get("a").await.unwrap(), table.count().await.unwrap()), (None, 0));
    assert!(!state.exists());

    table.put("a", &1, None).await.unwrap();
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&state.join("state.db").metadata().unwrap()) & 0o777,
        0o600
    );
    assert_eq!(Store::local(&state, None).table("numbers").list().await.unwrap(), [("a".to_owned(), 1)]);
}

#[tokio::test]
async fn an_expired_value_is_gone() {
    let folder = tempdir().unwrap();
    let table = Store::local(folder.path(), None).table::<u8>("numbers");
    table.put("past", &1, Some(SystemTime::now() - Duration::from_secs(1))).await.unwrap();
    assert_eq!((table.get("past").await.unwrap(), table.count().await.unwrap()), (None, 0));
    assert!(table.list().await.unwrap().is_empty());
    assert!(table.insert("past", &2, Some(SystemTime::now() + Duration::from_secs(60))).await.unwrap());
    assert!(!table.insert("past", &3, None).await.unwrap());
    assert_eq!(table.get("past").await.unwrap(), Some(2));
}

#[tokio::test]
async fn no_update_is_lost_between_connections() {
    let folder = tempdir().unwrap();
    let mut writers = JoinSet::new();
    for _ in 0..8 {
        let table = Store::local(folder.path(), None).table::<u32>("numbers");
        writers.spawn(async move {
            table.update("n", |n| (Change::Put(n.unwrap_or(0) + 1, None), ())).await.unwrap()
        });
    }
    writers.join_all().await;
    assert_eq!(Store::local(folder.path(), None).table("numbers").get("n").await.unwrap(), Some(8));
}

#[tokio::test]
async fn an_encrypted_value_is_not_in_the_file_and_needs_its_key() {
    let folder = tempdir().unwrap();
    let tokens =
        |key: &str| Store::local(folder.path(), Some(key.into())).encrypted_table::<String>("tokens");
    tokens("the first key of two").put("a", &"hunter2".to_owned(), None).await.unwrap();
    assert!(!String::from_utf8_lossy(&fs::read(folder.path().join("state.db")).unwrap()).contains("hunter2"));
    assert_eq!(tokens("the first key of two").get("a").await.unwrap().unwrap(), "hunter2");

    let other = tokens("the second key of two");
    assert!(other.get("a").await.unwrap_err().to_string().contains("another secret_key"));
    assert!(other.remove("a").await.unwrap());
}

#[tokio::test]
async fn a_lease_has_one_holder_and_an_expired_one_releases_nothing() {
    let folder = tempdir().unwrap();
    let store = Store::local(folder.path(), None);
    let minute = Duration::from_secs(60);
    let expired = store.lease("job", Duration::ZERO).await.unwrap().unwrap();
    let held = store.lease("job", minute).await.unwrap().unwrap();
    expired.release().await.unwrap();
    assert!(store.lease("job", minute).await.unwrap().is_none());
    held.release().await.unwrap();
    assert!(store.lease("job", minute).await.unwrap().is_some());
}

#[tokio::test]
async fn a_file_of_the_first_schema_opens_and_one_of_a_later_release_is_refused() {
    let folder = tempdir().unwrap();
    let file = rusqlite::Connection::open(folder.path().join("state.db")).unwrap();
    file.execute_batch(
        "CREATE TABLE records (shelf TEXT NOT NULL, key TEXT NOT NULL, value BLOB NOT NULL,
             expires_ms INTEGER NOT NULL, PRIMARY KEY (shelf, key)) STRICT;
         CREATE INDEX records_by_expiry ON records (expires_ms);
         INSERT INTO records VALUES ('numbers', 'a', CAST('7' AS BLOB), 9223372036854775807);
         PRAGMA user_version = 1;",
    )
    .unwrap();
    let numbers = || Store::local(folder.path(), None).table::<u8>("numbers");
    assert_eq!(numbers().get("a").await.unwrap(), Some(7));

    file.pragma_update(None, "user_version", 99).unwrap();
    assert!(numbers().get("a").await.unwrap_err().to_string().contains("a later Portico wrote it"));
}

#[tokio::test]
async fn a_damaged_record_does_not_hide_the_others() {
    let folder = tempdir().unwrap();
    let store = Store::local(folder.path(), None);
    store.table("numbers").put("bad", &"text".to_owned(), None).await.unwrap();
    let numbers = store.table::<u8>("numbers");
    numbers.put("good", &1, None).await.unwrap();
    assert_eq!(numbers.list().await.unwrap(), [("good".to_owned(), 1)]);
    assert!(numbers.get("bad").await.is_err());
}

#[tokio::test]
async fn an_error_keeps_its_cause() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("state.db"), "no database ".repeat(100)).unwrap();
    let error = Store::local(folder.path(), None).table::<u8>("numbers").get("a").await.unwrap_err();
    assert!(error.is_damage());
    assert!(std::error::Error::source(&error).unwrap().is::<rusqlite::Error>());
}
