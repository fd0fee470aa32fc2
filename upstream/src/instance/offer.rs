//! What an instance turned out to be.

use portico_protocol::{Era, ListKind};

use super::{Instance, Phase};
use crate::Offer;

impl Instance {
    /// What it offers at this moment, or why it offers nothing. Asking never starts it.
    pub fn current_offer(&self) -> Result<Offer, String> {
        let status = self.status.borrow();
        match (&status.phase, status.published.listing(Era::Legacy)) {
            (Phase::Up(links), Some(listing)) => {
                let mut revisions = Vec::from(links.each_ref().map(|link| link.server().revision));
                revisions.dedup();
                Ok(Offer {
                    transport: links[0].transport(),
                    revisions,
                    counts: ListKind::ALL.map(|kind| listing.entries(kind).len()),
                    own_tools: listing.list(ListKind::Tools).own_names(),
                })
            }
            (Phase::Down { cause, .. }, _) => Err(cause.clone()),
            _ => Err("is not up".into()),
        }
    }
}
