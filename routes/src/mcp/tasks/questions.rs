//! The questions that a task's runner holds while they wait in its record for their answers.

use std::collections::HashMap;

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use portico_protocol::{Question, random_id};

use crate::task_store::record::{StoredQuestion, from_stored};

/// A question that would take a record past either bound is refused.
const MAX_OPEN_QUESTIONS: usize = 64;
const MAX_QUESTION_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct OpenQuestions {
    by_key: HashMap<String, Question>,
    settled: FuturesUnordered<BoxFuture<'static, String>>,
}

impl OpenQuestions {
    pub fn has(&self, key: &str) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn add(&mut self, question: Question, stored: &mut Vec<StoredQuestion>) {
        let params = question.params.to_json().text().to_owned();
        // A question that an earlier runner has asked keeps its key, so that nobody has to answer it twice.
        let key = match stored.iter().find(|earlier| earlier.params == params && !self.has(&earlier.key)) {
            Some(earlier) => earlier.key.clone(),
            None => {
                let bytes = stored.iter().map(|question| question.params.len()).sum::<usize>() + params.len();
                if stored.len() == MAX_OPEN_QUESTIONS || bytes > MAX_QUESTION_BYTES {
                    return tracing::warn!("refused a task's question: too many or too large ones are open");
                }
                let key = random_id();
                stored.push(StoredQuestion { key: key.clone(), kind: question.kind, params, answer: None });
                key
            }
        };
        let own_key = key.clone();
        self.settled.push(question.settled().map(|()| own_key).boxed());
        self.by_key.insert(key, question);
    }

    pub fn pass_on_answers(&mut self, stored: &[StoredQuestion]) {
        for StoredQuestion { key, answer, .. } in stored {
            if let Some(answer) = answer
                && let Some(question) = self.by_key.remove(key)
            {
                question.answer(from_stored(answer));
            }
        }
    }

    /// The key of the next question that has been answered or withdrawn, or `None` if none is open.
    pub async fn next_settled(&mut self) -> Option<String> {
        self.settled.next().await.inspect(|key| drop(self.by_key.remove(key)))
    }
}
