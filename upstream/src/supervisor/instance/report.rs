//! What an instance says of itself: to the probes, the admin UI and the commands.

use std::sync::Arc;

use portico_protocol::{Era, ListKind};

use super::{Instance, Phase, Role};
use crate::{Condition, Health, Offer, Standing};

impl Instance {
    /// The one judgement behind the metric, the admin UI and REST.
    pub fn condition(&self) -> Condition {
        let status = self.status.borrow();
        match (&status.phase, &self.role) {
            _ if status.needs_sign_in => Condition::Locked,
            (Phase::Up(links), _) if links.iter().all(|link| link.is_reachable()) => Condition::Up,
            // A probe is stopped on purpose, so all that counts is how its last start went.
            (_, Role::Probe) if !status.has_failed && status.published.listings.is_some() => Condition::Up,
            // An attempt to reach a silent server hangs for all of its time, and is no reason for hope.
            (Phase::Starting, _) if status.unresponsive_since.is_none() => Condition::Starting,
            _ if status.published.withdrawn => Condition::GivenUp,
            _ => Condition::Down,
        }
    }

    pub fn health(&self) -> Health {
        let condition = self.condition();
        Health {
            upstream: Arc::clone(&self.name),
            is_up: condition == Condition::Up,
            needs_sign_in: condition == Condition::Locked,
            restarts: self.status.borrow().restarts,
        }
    }

    pub fn standing(&self) -> Standing {
        let condition = self.condition();
        let status = self.status.borrow();
        let listing = status.published.listing(Era::Legacy);
        Standing {
            upstream: self.config(),
            condition,
            spoke: status.spoke.clone(),
            counts: ListKind::ALL.map(|kind| listing.map_or(0, |listing| listing.entries(kind).len())),
            restarts: status.restarts,
            last_failure: status.last_failure.clone(),
        }
    }

    /// What it offers at this moment, or why it offers nothing. Asking never starts it.
    pub fn current_offer(&self) -> Result<Offer, String> {
        let is_up = self.condition() == Condition::Up;
        let status = self.status.borrow();
        match (&status.phase, status.spoke.clone().zip(status.published.listing(Era::Legacy))) {
            (_, Some(((transport, revisions), listing))) if is_up => Ok(Offer {
                transport,
                revisions,
                counts: ListKind::ALL.map(|kind| listing.entries(kind).len()),
                own_tools: listing.list(ListKind::Tools).own_names(),
            }),
            (Phase::Down { cause, .. }, _) => Err(cause.clone()),
            _ => Err("is not up".into()),
        }
    }
}
