//! What two replicas say to each other about one call.
//!
//! A frame is two lines: a header, and a JSON-RPC response that carries the payload. So parameters and results are
//! never quoted or taken apart, and are read by the same scanner as any other message.

use std::sync::Arc;

use bytes::Bytes;
use portico_protocol::{
    Answer, CallError, FailureReason, Json, LimitExceeded, Message, Object, Outcome, Packet, QuestionKind,
    Refusal, RefusalReason, Unparsed, UpstreamFailure, UpstreamTask,
};
use portico_runtime::Charge;
use serde::{Deserialize, Serialize};

use super::{key::InstanceKey, passed_call::PassedCall};

/// Replicas of different releases run side by side during an upgrade, so the serialised names must not change.
#[derive(Serialize, Deserialize)]
pub enum Header {
    /// Opens a channel with a call. The payload is its parameters.
    Call(Box<PassedCall>),
    /// Opens a channel for a question that an instance has asked outside any call.
    Offer(InstanceKey),
    /// The call was not taken, because another replica has the instance.
    Moved,
    /// The call was not taken, because this replica is stopping or its configuration has no such instance.
    Declined,
    /// The call waits for its instance to start, and will not be sent before `Proceed`.
    Starting,
    Started,
    Proceed,
    /// The subscription is made. Its updates follow as notifications.
    Subscribed,
    Progress,
    Log,
    /// Any other notification, with its method.
    Notification(String),
    /// The payload is the state of this task.
    Task(UpstreamTask),
    /// A client has asked about the task, so its upstream should be asked too.
    PollTask,
    /// A question, with the number by which its answer or its withdrawal names it.
    Question(u64, QuestionKind),
    Answer(u64),
    Withdrawn(u64),
    /// The events so far have been taken, and the next may be sent.
    More,
    /// The payload is the result, or the upstream's own error.
    Done,
    Failed(Failure),
}

/// A [`CallError`] that is not the upstream's own. Any JSON-RPC error in it is the frame's payload.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    Invalid,
    Unknown,
    Upstream { reason: FailureReason, detail: String, sent: bool },
    Limited(LimitExceeded),
    Refused { reason: RefusalReason, message: String },
    Cancelled,
}

pub struct Frame {
    pub header: Header,
    pub payload: Answer,
}

impl From<Header> for Frame {
    fn from(header: Header) -> Self {
        Self::new(header, Object::new())
    }
}

impl Frame {
    pub fn new(header: Header, payload: Object) -> Self {
        Self { header, payload: Ok(payload) }
    }

    pub fn of_outcome(outcome: Outcome) -> Self {
        let failed = |failure, payload| Self { header: Header::Failed(failure), payload };
        match outcome {
            Ok(result) => Self::new(Header::Done, result),
            Err(CallError::Upstream(error)) => Self { header: Header::Done, payload: Err(error) },
            Err(CallError::Invalid(error)) => failed(Failure::Invalid, Err(error)),
            Err(CallError::Unknown(error)) => failed(Failure::Unknown, Err(error)),
            Err(CallError::Failed(UpstreamFailure { reason, detail, sent, .. })) => {
                Header::Failed(Failure::Upstream { reason, detail, sent }).into()
            }
            Err(CallError::Limited(exceeded)) => Header::Failed(Failure::Limited(exceeded)).into(),
            Err(CallError::Refused(refusal)) => {
                Header::Failed(Failure::Refused { reason: refusal.reason, message: refusal.message }).into()
            }
            Err(CallError::Cancelled) => Header::Failed(Failure::Cancelled).into(),
        }
    }

    pub fn is_outcome(&self) -> bool {
        matches!(self.header, Header::Done | Header::Failed(_))
    }

    /// The outcome of a call to this upstream, if the frame is one.
    pub fn into_outcome(self, upstream: &Arc<str>) -> Option<Outcome> {
        Some(match self.header {
            Header::Done => self.payload.map_err(CallError::Upstream),
            Header::Failed(Failure::Invalid) => self.payload.map_err(CallError::Invalid),
            Header::Failed(Failure::Unknown) => self.payload.map_err(CallError::Unknown),
            Header::Failed(Failure::Upstream { reason, detail, sent }) => {
                Err(UpstreamFailure::new(upstream, reason, detail, sent).into())
            }
            Header::Failed(Failure::Limited(exceeded)) => Err(exceeded.into()),
            Header::Failed(Failure::Refused { reason, message }) => {
                Err(Refusal::new(reason, upstream, message).into())
            }
            Header::Failed(Failure::Cancelled) => Err(CallError::Cancelled),
            _ => return None,
        })
    }

    /// Appends the frame to a message.
    pub fn write(self, message: &mut Vec<u8>) {
        let header = Json::of(&self.header);
        let response = Message::response(0.into(), self.payload);
        let pieces = response.encode_shared().unwrap_or_else(|| vec![response.encode()]);
        message.reserve(header.text().len() + pieces.iter().map(Bytes::len).sum::<usize>() + 2);
        message.extend_from_slice(header.text().as_bytes());
        message.push(b'\n');
        pieces.iter().for_each(|piece| message.extend_from_slice(piece));
        message.push(b'\n');
    }

    pub fn into_message(self) -> Vec<u8> {
        let mut message = Vec::new();
        self.write(&mut message);
        message
    }

    /// The frames of a message, or `None` if one cannot be read. The charge lasts as long as any of their payloads.
    pub fn read_all(mut message: Bytes, charge: Option<Charge>) -> Option<Vec<Self>> {
        let charge = charge.map(Arc::new);
        let mut frames = Vec::new();
        while !message.is_empty() {
            let header = serde_json::from_slice(&take_line(&mut message)?).ok()?;
            let mut response = Unparsed::from(take_line(&mut message)?);
            if let Some(charge) = &charge {
                response = response.with_charge(Arc::clone(charge));
            }
            let Ok(Packet::One(Message::Response { outcome, .. })) = response.parse() else { return None };
            frames.push(Self { header, payload: outcome });
        }
        Some(frames)
    }
}

fn take_line(message: &mut Bytes) -> Option<Bytes> {
    let end = memchr::memchr(b'\n', message)?;
    Some(message.split_to(end + 1).slice(..end))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use portico_protocol::{Limit, ListKind, RpcError};

    use super::*;

    #[test]
    fn every_outcome_arrives_with_its_bytes_its_blame_and_whether_it_was_sent() {
        let upstream = "up".into();
        let result = Json::literal(r#"{"z":9007199254740993,"f":[0.60, 1e400],"s":"\u0041\ud83d"}"#);
        let failure = |sent| UpstreamFailure::new(&upstream, FailureReason::Disconnected, "exited\n", sent);
        let limit =
            LimitExceeded { limit: Limit::Concurrency, holder: "it".into(), retry_after: Duration::MAX };
        let outcomes = [
            Ok(result.object().unwrap()),
            Err(CallError::Upstream(RpcError::new(7, "no").with_data(result.object().unwrap()))),
            Err(CallError::invalid_params("wrong")),
            Err(CallError::unknown(ListKind::Resources, "a://b")),
            Err(failure(true).into()),
            Err(failure(false).into()),
            Err(limit.into()),
            Err(Refusal::needs_secret(&upstream, "key").into()),
            Err(CallError::Cancelled),
        ];
        let mut message = Vec::new();
        outcomes.iter().for_each(|outcome| Frame::of_outcome(outcome.clone()).write(&mut message));
        let frames = Frame::read_all(message.into(), None).unwrap();
        let arrived: Vec<_> = frames.into_iter().filter_map(|frame| frame.into_outcome(&upstream)).collect();
        assert_eq!(format!("{arrived:?}"), format!("{outcomes:?}"));
    }
}
