//! A request for consent, as `/account` and the admin UI both show it.

use std::sync::Arc;

use http::StatusCode;
use portico_approvals::{Answerer, ApprovalError, Kind, Request};
use portico_config::CallRule;

/// An approver sees the oldest, and the others as those are answered.
const MAX_LISTED: usize = 200;

/// A request, with what the person who looks at it may do.
pub struct RequestCard {
    pub request: Request,
    /// This is empty in a list.
    pub arguments: String,
    pub may_grant: bool,
}

impl RequestCard {
    pub fn new(
        (request, arguments): (Request, String),
        person: &Answerer<'_>,
        rules: &[Arc<CallRule>],
    ) -> Self {
        Self { may_grant: request.answer.is_none() && person.may_grant(&request, rules), request, arguments }
    }

    /// The cards of a list, with those that wait for this person first.
    pub fn all(requests: Vec<Request>, person: &Answerer<'_>, rules: &[Arc<CallRule>]) -> Vec<Self> {
        let mut cards: Vec<_> =
            requests.into_iter().map(|it| Self::new((it, String::new()), person, rules)).collect();
        cards.sort_by_key(|card| !card.may_grant);
        cards.truncate(MAX_LISTED);
        cards
    }

    /// The word on the button that says yes.
    pub fn verb(&self) -> &'static str {
        match self.request.kind {
            Kind::Confirmation => "Confirm",
            Kind::Approval => "Approve",
        }
    }

    /// The tone and the text of its badge.
    pub fn badge(&self) -> (&'static str, &'static str) {
        match (self.request.kind, self.request.answer.is_some()) {
            (Kind::Confirmation, true) => ("good", "Confirmed"),
            (Kind::Approval, true) => ("good", "Approved"),
            (Kind::Confirmation, false) => ("warn", "Needs confirmation"),
            (Kind::Approval, false) if self.may_grant => ("warn", "Needs approval"),
            (Kind::Approval, false) => ("", "Needs another person"),
        }
    }
}

/// What a person is told once their answer has been recorded.
pub fn outcome_of(request: &Request) -> String {
    match request.answer.as_ref().filter(|answer| answer.is_yes).map(|_| request.kind) {
        Some(Kind::Confirmation) => {
            "Confirmed. Go back to your app, and ask it to make the call again.".into()
        }
        Some(Kind::Approval) => format!("Approved. The call runs when {} makes it again.", request.caller),
        None => "Declined. The call will not run.".into(),
    }
}

/// Reads the button that was pressed.
pub fn is_yes(answer: &str) -> Option<bool> {
    matches!(answer, "yes" | "no").then_some(answer == "yes")
}

pub fn status_of(error: &ApprovalError) -> StatusCode {
    match error {
        ApprovalError::Unknown => StatusCode::NOT_FOUND,
        ApprovalError::Answered => StatusCode::CONFLICT,
        _ => StatusCode::FORBIDDEN,
    }
}
