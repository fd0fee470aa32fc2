//! A call that sends events before its result.

use std::{
    collections::VecDeque,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{Stream, StreamExt, stream::BoxStream};
use portico_protocol::{CallError, Event, Outcome};
use tokio_util::task::task_tracker::TaskTrackerToken;

/// The most notifications that are kept while there is no client to give them to.
const MAX_BUFFERED: usize = 64;
const MAX_BUFFERED_BYTES: usize = 64 << 10;

/// The events of a call, which counts as in flight until they end.
pub struct RunningCall {
    buffered: VecDeque<Event>,
    live: Option<(BoxStream<'static, Event>, Option<TaskTrackerToken>)>,
}

impl RunningCall {
    pub fn new(events: BoxStream<'static, Event>, in_flight: TaskTrackerToken) -> Self {
        Self { buffered: VecDeque::new(), live: Some((events, Some(in_flight))) }
    }

    /// A call that has nothing left but its outcome.
    pub fn ended(outcome: Outcome) -> Self {
        Self { buffered: [Event::Done(outcome)].into(), live: None }
    }

    /// Makes an event that was taken the next one again.
    pub fn put_back(&mut self, event: Event) {
        self.buffered.push_front(event);
    }

    /// Lets the gateway stop without waiting for the call.
    pub fn stop_counting(&mut self) {
        self.live.iter_mut().for_each(|(_, in_flight)| *in_flight = None);
    }

    /// Waits for the end of the call, dropping its other events.
    pub async fn outcome(mut self) -> Outcome {
        loop {
            if let Event::Done(outcome) = self.next().await.ok_or(CallError::Cancelled)? {
                return outcome;
            }
        }
    }

    /// Advances the call while no client is listening. Its upstream's pings are answered, and if it ends,
    /// its slot is freed and only the outcome is kept.
    pub fn poll_into_buffer(&mut self, cx: &mut Context<'_>) {
        while let Some((events, _)) = &mut self.live
            && let Poll::Ready(event) = events.poll_next_unpin(cx)
        {
            if matches!(event, None | Some(Event::Done(_))) {
                self.live = None;
            }
            let is_kept = |event: &Event| {
                let sizes = self.buffered.iter().chain([event]).map(Event::notification_size);
                matches!(event, Event::Question(_) | Event::Done(_))
                    || !matches!(event, Event::Task(_))
                        && sizes.clone().filter(|size| *size > 0).count() <= MAX_BUFFERED
                        && sizes.sum::<usize>() <= MAX_BUFFERED_BYTES
            };
            let kept = event.filter(is_kept);
            self.buffered.extend(kept);
        }
    }
}

impl Stream for RunningCall {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        match (self.buffered.pop_front(), &mut self.live) {
            (None, Some((events, _))) => events.poll_next_unpin(cx),
            (event, _) => Poll::Ready(event),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use futures_util::stream;
    use portico_protocol::{Object, Question, QuestionKind};
    use tokio_util::task::TaskTracker;

    use super::*;

    fn log(bytes: usize) -> Event {
        let padded = |padding| Event::Log(Object::new().with("data", "x".repeat(padding)));
        padded(bytes - padded(0).notification_size())
    }

    #[tokio::test]
    async fn a_parked_call_keeps_64_notifications_or_64_kib_besides_its_questions_and_outcome() {
        let question = || Event::Question(Question::new(QuestionKind::Roots, Object::new()).0);
        for (bytes, kept) in [(512, 64), (16 << 10, 4), ((16 << 10) + 1, 3)] {
            let mut events = vec![question()];
            events.extend((0..=kept).map(|_| log(bytes)));
            events.extend([question(), Event::Done(Ok(Object::new()))]);
            let mut running = RunningCall::new(stream::iter(events).boxed(), TaskTracker::new().token());
            running.poll_into_buffer(&mut Context::from_waker(Waker::noop()));

            let received: Vec<_> = running.collect().await;
            let [Event::Question(_), logs @ .., Event::Question(_), Event::Done(_)] = &received[..] else {
                panic!("a question or the outcome is lost");
            };
            assert_eq!(logs.len(), kept);
        }
    }
}
