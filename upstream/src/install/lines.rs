//! A command's output, as lines that are safe to show.

use std::sync::LazyLock;

use futures_util::{Stream, stream};
use portico_protocol::{printable, redact::Redactor};
use regex::Regex;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader},
    task::coop::consume_budget,
};

const MAX_SHOWN_CHARS: usize = 2000;
/// Far more is kept than is shown, so that a secret which lies across the cut is still recognised.
const MAX_KEPT_BYTES: usize = 32 << 10;

/// Splits output into lines. A progress bar's carriage return ends a line too, and an overlong line is cut.
pub fn read(pipe: impl AsyncRead + Unpin) -> impl Stream<Item = String> {
    stream::unfold((BufReader::new(pipe), true), |(mut pipe, mut follows_line_feed)| async move {
        let mut line = Vec::new();
        while let Ok(read @ [_, ..]) = pipe.fill_buf().await {
            // One read may bring thousands of lines, and calls wait for this thread.
            consume_budget().await;
            let end = memchr::memchr2(b'\n', b'\r', read);
            let length = end.unwrap_or(read.len());
            let ending = end.map(|end| read[end]);
            line.extend_from_slice(&read[..length.min(MAX_KEPT_BYTES - line.len())]);
            pipe.consume(length + usize::from(end.is_some()));
            let Some(ending) = ending else { continue };
            let is_blank_line = ending == b'\n' && follows_line_feed;
            follows_line_feed = ending == b'\n';
            if !line.is_empty() || is_blank_line {
                return Some((String::from_utf8_lossy(&line).into_owned(), (pipe, follows_line_feed)));
            }
        }
        (!line.is_empty()).then(|| (String::from_utf8_lossy(&line).into_owned(), (pipe, follows_line_feed)))
    })
}

/// Removes secrets, colours and anything that could drive a terminal from text about an install.
pub fn shown(text: &str, redactor: &Redactor) -> String {
    static STYLING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\x1b\[[0-?]*[ -/]*[@-~]").expect("the pattern is valid"));
    // Colours go first, since they may stand in the middle of a secret.
    let text = redactor.text(&STYLING.replace_all(text, "")).replace('\t', "    ");
    text.lines().map(|line| printable(line, MAX_SHOWN_CHARS).to_string()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use futures_util::StreamExt;

    use super::*;

    #[tokio::test]
    async fn lines_end_in_any_way_and_have_a_bound() {
        let output = format!("a\r\n\n10%\r20%\r\r\n{}\nlast", "x".repeat(1 << 20));
        let lines: Vec<_> = read(output.as_bytes()).collect().await;
        assert_eq!(lines, ["a", "", "10%", "20%", &"x".repeat(MAX_KEPT_BYTES), "last"]);
    }

    #[tokio::test]
    async fn a_flood_leaves_other_tasks_their_turn() {
        let other = tokio::spawn(async {});
        assert_eq!(read("y\n".repeat(1000).as_bytes()).count().await, 1000);
        assert!(other.is_finished());
    }

    #[test]
    fn a_coloured_secret_is_still_redacted_and_other_escapes_are_inert() {
        let redactor = Redactor::new(&["hunter22".into()], &[], &[], true).unwrap();
        assert_eq!(
            shown("\x1b[31mhunt\x1b[1mer22\x1b[0m\t\x1b]0;x\x07", &redactor),
            r"***    \u{1b}]0;x\u{7}"
        );
    }
}
