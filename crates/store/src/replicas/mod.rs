//! What replicas do together, besides sharing shelves.
//!
//! Something that lives in one process has a [`label`](Replicas::label) that names its [`ReplicaId`]. Whichever
//! replica is given it [`ask`](Replicas::ask)s that one, or [`tell`](Replicas::tell)s them all where a client
//! holds no label. What every replica must know without asking is on a [`ReplicatedLog`]. Limits are budgets that
//! the server keeps.

mod board;
mod budget;
mod bus;
mod line;
mod mail;

use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

pub use self::{board::ReplicatedLog, budget::Slot, bus::Topic, line::Unanswered};
use self::{budget::Slots, bus::Bus, mail::Mail};
use crate::{Result, redis::Link, seal::Seal};

const LABEL_END: char = '-';
const HOME_DIGITS: usize = 12;
/// The longest wait, as a replica stops, for its last words to reach the others.
const PARTING: Duration = Duration::from_secs(1);

/// One process among the replicas. It has another name each time that it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicaId(u64);

impl ReplicaId {
    fn of(label: &str) -> Option<Self> {
        let digits = label.get(..=HOME_DIGITS)?.strip_suffix(LABEL_END)?;
        u64::from_str_radix(digits, 16).ok().map(Self)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0HOME_DIGITS$x}", self.0)
    }
}

/// This replica's place among the others.
#[derive(Clone)]
pub struct Replicas(Arc<Member>);

struct Member {
    link: Arc<Link>,
    mail: Mail,
    bus: Bus,
    slots: Slots,
    /// The boards that have yet to be read for the first time.
    unread: TaskTracker,
    /// What should be finished before the process ends.
    errands: TaskTracker,
}

impl fmt::Debug for Replicas {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicas").field(&self.0.mail.home).finish()
    }
}

impl Replicas {
    pub(crate) fn join(link: Arc<Link>, seal: Seal) -> Self {
        let home = ReplicaId(fastrand::u64(..1 << (4 * HOME_DIGITS)));
        let replicas = Self(Arc::new(Member {
            mail: Mail::new(Arc::clone(&link), seal, home),
            link,
            bus: Bus::default(),
            slots: Slots::default(),
            unread: TaskTracker::new(),
            errands: TaskTracker::new(),
        }));
        let receiver = replicas.clone();
        replicas.0.link.start(Some(replicas.0.mail.subscription(move |letter| receiver.receive(letter))));
        tokio::spawn(replicas.clone().renew_slots());
        replicas
    }

    /// Resolves once the boards have been read, or the store has proved to be away.
    pub async fn joined(&self) {
        self.0.unread.close();
        tokio::join!(self.0.unread.wait(), self.0.link.tried());
    }

    /// Resolves once the answers and slots that are on their way have reached the store.
    pub async fn part(&self) {
        self.0.errands.close();
        drop(tokio::time::timeout(PARTING, self.0.errands.wait()).await);
    }

    /// Whether the store can be used at this moment.
    pub fn is_connected(&self) -> bool {
        self.0.link.is_up()
    }

    /// How many other replicas are connected to the store.
    pub async fn others(&self) -> Result<usize> {
        Ok(self.0.mail.listeners().await?.saturating_sub(1))
    }

    /// An id for something that lives in this process, from which any replica can tell that.
    pub fn label(&self, id: &str) -> String {
        format!("{}{LABEL_END}{id}", self.0.mail.home)
    }

    /// The replica that made a label, unless it was this one.
    pub fn elsewhere(&self, label: &str) -> Option<ReplicaId> {
        ReplicaId::of(label).filter(|home| *home != self.0.mail.home)
    }

    /// The id in a label that this replica made. Anything else stays as it is.
    pub fn unlabelled<'a>(&self, label: &'a str) -> &'a str {
        if ReplicaId::of(label) == Some(self.0.mail.home) { &label[HOME_DIGITS + 1..] } else { label }
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;

    use super::*;

    /// A replica whose store refuses connections for as long as the socket is kept.
    pub fn cut_off() -> (Replicas, TcpSocket) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let link = Link::new(&format!("redis://{}", socket.local_addr().unwrap()), &[0; 32]).unwrap();
        (Replicas::join(Arc::new(link), Seal::new(&[0; 32]).unwrap()), socket)
    }

    #[test]
    fn only_a_label_names_a_home() {
        assert_eq!(ReplicaId::of(&format!("{}-id", ReplicaId(0xbeef))), Some(ReplicaId(0xbeef)));
        for text in ["", "9f2c41d07ab3e655", "00000000beef", "00000000bee*-id", "00000000beefé", "ééééééé-"]
        {
            assert_eq!(ReplicaId::of(text), None, "{text}");
        }
    }
}
