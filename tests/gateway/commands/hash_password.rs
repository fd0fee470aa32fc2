use argon2::{
    Argon2,
    password_hash::{PasswordVerifier, phc::PasswordHash},
};
use insta::assert_snapshot;

use super::printed::Printed;
use crate::harness::Launch;

async fn hash(input: &str) -> Printed {
    Printed::given(&Launch::command(&["hash-password"]), input).await
}

#[tokio::test]
async fn only_a_salted_argon2id_hash_of_the_line_is_printed() {
    let mut seen = Vec::new();
    for input in [" pä$$ word ", " pä$$ word \n", "\u{feff} pä$$ word \r\n"] {
        let printed = hash(input).await;
        let line = printed.success().strip_suffix('\n').unwrap();
        assert!(line.starts_with("$argon2id$v=19$") && printed.stderr.is_empty(), "{printed}");
        Argon2::default()
            .verify_password(" pä$$ word ".as_bytes(), &PasswordHash::new(line).unwrap())
            .unwrap();
        assert!(!seen.contains(&printed.stdout));
        seen.push(printed.stdout);
    }
}

#[tokio::test]
async fn input_that_is_not_one_password_is_refused() {
    for (input, words) in [("\n", "empty"), ("one\ntwo\n", "several lines"), (&"x".repeat(5000), "longer")] {
        hash(input).await.assert_fails(1, words);
    }
}

#[tokio::test]
async fn the_hash_names_its_costs_and_a_refusal_says_what_to_do() {
    let mut printed = hash("secret").await;
    let costs = printed.success().rsplitn(3, '$').last().unwrap();
    printed.stdout = format!("{costs}$[salt]$[hash]\n");
    assert_snapshot!("output", format!("{printed}\n{}", hash("\n").await));
}
