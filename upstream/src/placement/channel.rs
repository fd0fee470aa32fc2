//! Frames over a channel to another replica, within the budget.

use std::{collections::VecDeque, sync::Arc};

use futures_util::future::BoxFuture;
use portico_protocol::{CallError, FailureReason, LimitExceeded, UpstreamFailure};
use portico_runtime::{Budget, Quota};
use portico_store::{Channel, ChannelError, Incoming};

use super::{frame::Frame, key::InstanceKey};

/// Why a passed call has no outcome. Each message is a phrase that follows the upstream's name.
#[derive(Debug, thiserror::Error)]
pub enum PassError {
    #[error("runs at another replica, which {}", what_became_of(.0))]
    Channel(#[from] ChannelError),
    #[error("runs at another replica, whose reply cannot be read")]
    Unreadable,
    #[error("sent a reply that does not fit in buffer_limit, since earlier ones are not being read")]
    NoRoom(#[from] LimitExceeded),
}

/// Clients are told nothing about the store. The operator learns of it from an incident.
fn what_became_of(error: &ChannelError) -> &'static str {
    match error {
        ChannelError::Absent | ChannelError::Departed => "has stopped or does not answer",
        ChannelError::Refused => "is too busy to take the call",
        ChannelError::Closed => "has given the call up",
        ChannelError::Store(_) => "cannot be reached",
    }
}

impl PassError {
    /// The call counts as sent unless the other replica certainly never read it.
    pub fn into_call_error(self, upstream: &Arc<str>) -> CallError {
        let (reason, sent) = match self {
            Self::Channel(ChannelError::Absent) => (FailureReason::Unavailable, false),
            Self::Channel(ChannelError::Refused) => (FailureReason::Overloaded, false),
            Self::Channel(_) => (FailureReason::Disconnected, true),
            Self::Unreadable => (FailureReason::BadResponse, true),
            Self::NoRoom(_) => (FailureReason::Overloaded, true),
        };
        UpstreamFailure::new(upstream, reason, self.to_string(), sent).with_source(self).into()
    }
}

/// One end of the channel for one call, subscription or question. Dropping it ends that at the other end.
pub struct FrameChannel {
    pub key: InstanceKey,
    channel: Channel,
    /// What large messages are charged to.
    quota: Arc<Quota>,
    reading: Option<BoxFuture<'static, Result<Vec<Frame>, PassError>>>,
    unread: VecDeque<Frame>,
}

impl FrameChannel {
    pub fn new(key: InstanceKey, channel: Channel, quota: &Arc<Quota>) -> Self {
        Self { key, channel, quota: Arc::clone(quota), reading: None, unread: VecDeque::new() }
    }

    pub async fn send(&mut self, frame: impl Into<Frame>) -> Result<(), PassError> {
        self.send_message(frame.into().into_message()).await
    }

    pub async fn send_message(&mut self, message: Vec<u8>) -> Result<(), PassError> {
        Ok(self.channel.send(message).await?)
    }

    pub async fn close_with(self, frame: impl Into<Frame>) -> Result<(), PassError> {
        self.close_with_message(frame.into().into_message()).await
    }

    pub async fn close_with_message(self, message: Vec<u8>) -> Result<(), PassError> {
        Ok(self.channel.send_last(message).await?)
    }

    /// The next frame. None is lost if the future is dropped.
    pub async fn receive(&mut self) -> Result<Frame, PassError> {
        loop {
            if let Some(frame) = self.unread.pop_front() {
                return Ok(frame);
            }
            match &mut self.reading {
                Some(reading) => {
                    let frames = reading.await;
                    self.reading = None;
                    self.unread = frames?.into();
                }
                None => {
                    let incoming = self.channel.receive().await?;
                    self.reading = Some(Box::pin(read(incoming, Arc::clone(&self.quota), self.key.clone())));
                }
            }
        }
    }

    /// Has `receive` return this frame next.
    pub fn put_back(&mut self, frame: Frame) {
        self.unread.push_front(frame);
    }

    /// Resolves once the other end has gone, at a time when it has nothing to say.
    pub async fn closed(&mut self) -> PassError {
        self.receive().await.err().unwrap_or(PassError::Unreadable)
    }
}

async fn read(incoming: Incoming, quota: Arc<Quota>, key: InstanceKey) -> Result<Vec<Frame>, PassError> {
    let charge = match incoming.size() {
        ..=Budget::SMALL => None,
        size => Some(quota.wait_for(&key.caller, size).await?),
    };
    Frame::read_all(incoming.read().await?.into(), charge).ok_or(PassError::Unreadable)
}
