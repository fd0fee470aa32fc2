//! A reply's events on their way to another replica, and the answers to its questions on their way back.
//!
//! The sender puts all the events that are ready into one message, and sends the next only when asked for more. So a
//! slow client leaves events in the link's bounded queue, as it does within one replica. The channel stays open after
//! the outcome while a question is, since a legacy upstream does not say which call a question is for.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use futures_util::{
    FutureExt, Stream, StreamExt,
    future::{AbortHandle, Aborted, BoxFuture, abortable},
    stream::{self, BoxStream, FuturesUnordered},
};
use portico_protocol::{Answer, Event, Question, TaskReport};
use portico_runtime::Budget;
use tokio::sync::{Notify, mpsc};

use super::{
    channel::{FrameChannel, PassError},
    frame::{Frame, Header},
};

/// A message takes no further event once it has this many bytes, so that it usually stays a small one.
const BATCH_BYTES: usize = Budget::SMALL / 2;

/// Sends events until they end and their questions are settled, or until the other end goes away.
pub async fn send(mut channel: FrameChannel, events: BoxStream<'static, Event>) -> Result<(), PassError> {
    let mut sender = Sender { events: Some(events), ..Sender::default() };
    let mut is_wanted = true;
    while !sender.is_finished() {
        tokio::select! {
            biased;
            event = async { sender.events.as_mut()?.next().await }, if is_wanted && sender.events.is_some() => {
                let message = sender.batch(event);
                if sender.is_finished() {
                    return channel.close_with_message(message).await;
                }
                is_wanted = false;
                channel.send_message(message).await?;
            }
            frame = channel.receive() => match frame? {
                Frame { header: Header::Answer(number), payload } => sender.answer(number, payload),
                Frame { header: Header::PollTask, .. } => sender.poll_task.notify_one(),
                _ => is_wanted = true,
            },
            Some(number) = sender.settled.next() => {
                if sender.questions.remove(&number).is_some() {
                    channel.send(Header::Withdrawn(number)).await?;
                }
            }
        }
    }
    Ok(())
}

#[derive(Default)]
struct Sender {
    /// This is dropped first, so that a call is cancelled before its questions are refused.
    events: Option<BoxStream<'static, Event>>,
    questions: HashMap<u64, Question>,
    /// Gives the number of each question once it has been answered or withdrawn.
    settled: FuturesUnordered<BoxFuture<'static, u64>>,
    last_number: u64,
    poll_task: Arc<Notify>,
}

impl Sender {
    fn is_finished(&self) -> bool {
        self.events.is_none() && self.questions.is_empty()
    }

    /// A message with this event and those that are ready after it. `None` is the end of the events.
    fn batch(&mut self, first: Option<Event>) -> Vec<u8> {
        let mut message = Vec::new();
        let mut ready = Some(first);
        while let Some(event) = ready {
            if matches!(event, None | Some(Event::Done(_))) {
                self.events = None;
            }
            if let Some(frame) = event.and_then(|event| self.frame(event)) {
                frame.write(&mut message);
            }
            let events = self.events.as_mut().filter(|_| message.len() < BATCH_BYTES);
            ready = events.and_then(|events| events.next().now_or_never());
        }
        message
    }

    fn frame(&mut self, event: Event) -> Option<Frame> {
        Some(match event {
            Event::Progress(params) => Frame::new(Header::Progress, params),
            Event::Log(params) => Frame::new(Header::Log, params),
            Event::Other(method, params) => Frame::new(Header::Notification(method.to_string()), params),
            Event::Question(question) => {
                self.last_number += 1;
                let number = self.last_number;
                let frame = Frame::new(Header::Question(number, question.kind), question.params.clone());
                self.settled.push(question.settled().map(move |()| number).boxed());
                self.questions.insert(number, question);
                frame
            }
            Event::Task(report) => {
                self.poll_task = report.poll_now;
                Frame::new(Header::Task(report.task), report.state)
            }
            Event::Done(outcome) => Frame::of_outcome(outcome),
            // A relayed exchange leaves the stack before the router.
            Event::Relayed(_) => return None,
        })
    }

    fn answer(&mut self, number: u64, answer: Answer) {
        if let Some(question) = self.questions.remove(&number) {
            question.answer(answer);
        }
    }
}

/// The events that the other end sends. They end in [`Event::Done`], which is an error if the channel fails first.
/// Dropping the stream before that closes the channel.
pub fn receive(channel: FrameChannel) -> impl Stream<Item = Event> + Send + use<> {
    let (consumer, mut events) = mpsc::channel(1);
    let receiver = Receiver {
        channel,
        untaken: VecDeque::new(),
        answers: FuturesUnordered::new(),
        withdrawals: HashMap::new(),
        poll_task: Arc::default(),
        has_outcome: false,
    };
    // It has a task of its own, so that answers go back even while nobody reads the events.
    tokio::spawn(receiver.run(consumer));
    stream::poll_fn(move |cx| events.poll_recv(cx))
}

struct Receiver {
    channel: FrameChannel,
    /// This holds the events of one message at most.
    untaken: VecDeque<Event>,
    answers: FuturesUnordered<BoxFuture<'static, (u64, Result<Answer, Aborted>)>>,
    withdrawals: HashMap<u64, AbortHandle>,
    poll_task: Arc<Notify>,
    has_outcome: bool,
}

impl Receiver {
    async fn run(mut self, consumer: mpsc::Sender<Event>) {
        if let Err(error) = self.relay(&consumer).await
            && !self.has_outcome
        {
            self.untaken.push_back(Event::Done(Err(error.into_call_error(&self.channel.key.upstream))));
        }
        self.answers.clear();
        for event in self.untaken {
            drop(consumer.send(event).await);
        }
    }

    async fn relay(&mut self, consumer: &mpsc::Sender<Event>) -> Result<(), PassError> {
        while !(self.has_outcome && self.answers.is_empty()) {
            tokio::select! {
                biased;
                () = consumer.closed(), if !self.has_outcome => break,
                frame = self.channel.receive() => self.take(frame?)?,
                permit = consumer.reserve(), if !self.untaken.is_empty() => {
                    if let (Some(event), Ok(permit)) = (self.untaken.pop_front(), permit) {
                        permit.send(event);
                    }
                    if self.untaken.is_empty() && !self.has_outcome {
                        self.channel.send(Header::More).await?;
                    }
                }
                () = self.poll_task.notified() => self.channel.send(Header::PollTask).await?,
                Some((number, answer)) = self.answers.next() => {
                    self.withdrawals.remove(&number);
                    if let Ok(payload) = answer {
                        self.channel.send(Frame { header: Header::Answer(number), payload }).await?;
                    }
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, frame: Frame) -> Result<(), PassError> {
        if frame.is_outcome() {
            self.has_outcome = true;
            self.untaken.extend(frame.into_outcome(&self.channel.key.upstream).map(Event::Done));
            return Ok(());
        }
        let params = frame.payload.map_err(|_| PassError::Unreadable)?;
        match frame.header {
            Header::Progress => self.untaken.push_back(Event::Progress(params)),
            Header::Log => self.untaken.push_back(Event::Log(params)),
            Header::Notification(method) => self.untaken.push_back(Event::Other(method.into(), params)),
            Header::Task(task) => {
                let report = TaskReport { task, state: params, poll_now: Arc::clone(&self.poll_task) };
                self.untaken.push_back(Event::Task(Box::new(report)));
            }
            Header::Question(number, kind) => {
                let (question, answer) = Question::new(kind, params);
                let (answer, withdrawal) = abortable(answer);
                self.answers.push(answer.map(move |answer| (number, answer)).boxed());
                self.withdrawals.insert(number, withdrawal);
                self.untaken.push_back(Event::Question(question));
            }
            Header::Withdrawn(number) => _ = self.withdrawals.get(&number).inspect(|it| it.abort()),
            _ => return Err(PassError::Unreadable),
        }
        Ok(())
    }
}
