//! What a command writes to one of its streams.

use tokio::io::{self, AsyncRead, AsyncReadExt};

use crate::bridge::access::Access;

const LIMIT: usize = 1 << 20;
/// Servers look for these very words.
const CUT: &str = "\n[sortie tronquée à 1048576 octets]";

#[derive(Default)]
pub struct Output(Vec<u8>);

impl Output {
    /// Keeps the start and reads on to the end, so that the command never waits on a full pipe.
    pub async fn gather(&mut self, stream: Option<impl AsyncRead + Unpin>) {
        let Some(mut stream) = stream else { return };
        // Enough to complete a character that lies across the limit.
        drop((&mut stream).take(LIMIT as u64 + 4).read_to_end(&mut self.0).await);
        drop(io::copy(&mut stream, &mut io::sink()).await);
    }

    pub fn text(&self, access: &Access) -> String {
        let text = String::from_utf8_lossy(&self.0);
        if text.len() <= LIMIT {
            return access.redact(&text).into_owned();
        }
        // Before an ellipsis, the redactor also knows the start of a token that the cut went through.
        let start = format!("{}…", &text[..text.floor_char_boundary(LIMIT)]);
        let start = access.redact(&start);
        [start.strip_suffix('…').unwrap_or(&start), CUT].concat()
    }
}
