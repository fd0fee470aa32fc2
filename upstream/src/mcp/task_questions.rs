//! The questions of a modern task. It lists all that are open each time that it is polled, and takes answers in any order.

use std::{
    collections::{HashMap, HashSet},
    future::pending,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{AbortHandle, Abortable, BoxFuture, abortable},
    stream::FuturesUnordered,
};
use portico_protocol::{Object, Question};

use super::input::{InputRequired, refused};

/// How many questions a task may ask. Their keys are kept, since it may list them again after their answers.
const MAX_QUESTIONS_IN_ALL: usize = 1024;

/// An answer with its question's key, or else a phrase that says what the client refused.
pub type KeyedAnswer = Result<(String, Object), String>;

#[derive(Default)]
pub struct TaskQuestions {
    /// The means to withdraw each question that has been asked, by its key.
    asked: HashMap<String, AbortHandle>,
    answers: FuturesUnordered<Abortable<BoxFuture<'static, KeyedAnswer>>>,
}

impl TaskQuestions {
    /// Withdraws the questions that a task no longer lists, and returns those that are new.
    pub fn update(&mut self, task: &Object) -> Result<Vec<Question>, &'static str> {
        let listed = InputRequired::parse(task).ok_or("asked for input of an unknown kind")?.requests;
        let keys: HashSet<_> = listed.iter().map(|(key, ..)| key).collect();
        self.asked.iter().filter(|(key, _)| !keys.contains(key)).for_each(|(_, question)| question.abort());
        let mut new = Vec::new();
        for (key, kind, params) in listed {
            if self.asked.contains_key(&key) {
                continue;
            }
            if self.asked.len() == MAX_QUESTIONS_IN_ALL {
                return Err("has a task that asks too many questions");
            }
            let (question, answer) = Question::new(kind, params);
            let own_key = key.clone();
            let answer =
                answer.map(move |answer| Ok((own_key, answer.map_err(|error| refused(kind, &error))?)));
            let (answer, withdrawal) = abortable(answer.boxed());
            self.asked.insert(key, withdrawal);
            self.answers.push(answer);
            new.push(question);
        }
        Ok(new)
    }

    /// Lets a question be asked again.
    pub fn forget(&mut self, key: &str) {
        self.asked.remove(key);
    }

    pub async fn next_answer(&mut self) -> KeyedAnswer {
        while let Some(answer) = self.answers.next().await {
            if let Ok(answer) = answer {
                return answer;
            }
        }
        pending().await
    }
}
