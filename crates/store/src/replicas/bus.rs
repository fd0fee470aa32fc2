//! Asking one replica, or telling them all.

use std::{collections::HashMap, marker::PhantomData, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures_util::{Stream, StreamExt, stream::BoxStream};
use parking_lot::RwLock;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    ReplicaId, Replicas,
    line::{Channel, Lines, Unanswered},
    mail::{Envelope, Text, Word},
};
use crate::Error;

const ANSWERER_SILENCE: Duration = Duration::from_secs(10);
/// Longer, because an asker says nothing while its own client is slow to read.
const ASKER_SILENCE: Duration = Duration::from_secs(60);
/// How long a replica that hangs holds up what all are told.
const TELL_LIMIT: Duration = Duration::from_secs(2);

/// A kind of request `Q`, whose answers are of type `A`.
pub struct Topic<Q, A>(pub(super) &'static str, PhantomData<fn(Q) -> A>);

impl<Q, A> Topic<Q, A> {
    /// The topic with this name.
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

type Handler = Arc<dyn Fn(&str) -> Option<BoxStream<'static, crate::Result<String>>> + Send + Sync>;

#[derive(Default)]
pub struct Bus {
    handlers: RwLock<HashMap<&'static str, Handler>>,
    pub lines: Lines,
}

fn encode(value: &impl Serialize) -> crate::Result<String> {
    serde_json::to_string(value).map_err(Error::new)
}

impl Replicas {
    /// Answers the other replicas' requests on a topic. The stream is dropped when its asker goes away.
    pub fn serve<Q: DeserializeOwned, A: Serialize, S: Stream<Item = A> + Send + 'static>(
        &self,
        topic: &Topic<Q, A>,
        answer: impl Fn(Q) -> S + Send + Sync + 'static,
    ) {
        let handler = move |json: &str| {
            Some(answer(serde_json::from_str(json).ok()?).map(|answer| encode(&answer)).boxed())
        };
        self.0.bus.handlers.write().insert(topic.0, Arc::new(handler));
    }

    /// One replica's answers to a request. It gives each only when the one before has been taken.
    pub fn ask<Q: Serialize, A: DeserializeOwned + Send + 'static>(
        &self,
        home: ReplicaId,
        topic: &Topic<Q, A>,
        request: &Q,
    ) -> BoxStream<'static, Result<A, Unanswered>> {
        let (replicas, topic, request) = (self.clone(), topic.0, encode(request));
        Box::pin(try_stream! {
            replicas.0.link.settled().await;
            let (request, _parcel) = replicas.0.mail.pack(request?).await?;
            let mut line = Channel::new(&replicas, fastrand::u64(..), Some(home))?;
            line.say(Word::Ask(topic.into(), request)).await?;
            loop {
                match line.hear(ANSWERER_SILENCE).await? {
                    Word::Answer(text) => yield replicas.read(text).await?,
                    Word::End => break,
                    _ => Err(Unanswered::busy())?,
                }
                line.say(Word::More).await?;
            }
        })
    }

    /// Gives a request to every other replica, waits until they have acted on it, and returns their answers.
    pub async fn tell<Q: Serialize, A: DeserializeOwned>(
        &self,
        topic: &Topic<Q, A>,
        request: &Q,
    ) -> Result<Vec<A>, Unanswered> {
        self.0.link.settled().await;
        let (request, parcel) = self.0.mail.pack(encode(request)?).await?;
        let mut line = Channel::new(self, fastrand::u64(..), None)?;
        let receivers = line.say(Word::Tell(topic.0.into(), request)).await?;
        let (deadline, mut answers) = (Instant::now() + TELL_LIMIT, Vec::new());
        for _ in 1..receivers {
            match line.hear_until(deadline).await {
                Some(Word::Answer(text)) => answers.push(self.read(text).await?),
                Some(_) => {}
                None => {
                    parcel.leave();
                    break;
                }
            }
        }
        Ok(answers)
    }

    async fn read<A: DeserializeOwned>(&self, text: Text) -> crate::Result<A> {
        serde_json::from_str(&self.0.mail.unpack(text, false).await?)
            .map_err(|_| Error::new("another replica's answer cannot be read"))
    }

    pub(super) fn run_errand(&self, errand: impl Future<Output = ()> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            self.0.errands.spawn_on(errand, &runtime);
        }
    }

    pub(super) fn receive(&self, Envelope { from, line: id, says }: Envelope) {
        let (topic, request, is_for_all) = match says {
            Word::Ask(topic, request) => (topic, request, false),
            Word::Tell(topic, request) => (topic, request, true),
            word => return self.0.bus.lines.deliver(id, word),
        };
        let (replicas, line) = (self.clone(), Channel::new(self, id, Some(from)));
        self.run_errand(async move {
            let Ok(line) = line else {
                return drop(replicas.0.mail.send(Some(from), id, Word::Refusal).await);
            };
            let handler = replicas.0.bus.handlers.read().get(&*topic).cloned();
            let request = replicas.0.mail.unpack(request, is_for_all).await;
            let outcome = match handler.zip(request.ok()).and_then(|(handler, request)| handler(&request)) {
                Some(answers) => replicas.answer(line, answers, is_for_all).await,
                None => line.say_last(Word::Refusal).await,
            };
            if let Err(why) = outcome {
                tracing::debug!("replica {from} did not get its answer about {topic}: {why}");
            }
        });
    }

    async fn answer(
        &self,
        mut line: Channel,
        mut answers: BoxStream<'static, crate::Result<String>>,
        is_for_all: bool,
    ) -> Result<(), Unanswered> {
        if is_for_all {
            let word = match answers.next().await {
                Some(answer) => {
                    let (text, parcel) = self.0.mail.pack(answer?).await?;
                    parcel.leave();
                    Word::Answer(text)
                }
                None => Word::End,
            };
            return line.say_last(word).await;
        }
        // The last answer's parcel, until the asker has taken it.
        let mut untaken = None;
        loop {
            tokio::select! {
                biased;
                answer = answers.next(), if untaken.is_none() => {
                    let Some(answer) = answer else { return line.say_last(Word::End).await };
                    let (text, parcel) = self.0.mail.pack(answer?).await?;
                    untaken = Some(parcel);
                    line.say(Word::Answer(text)).await?;
                }
                word = line.hear(ASKER_SILENCE) => match word? {
                    Word::More => untaken = None,
                    _ => return Ok(()),
                },
            }
        }
    }
}
