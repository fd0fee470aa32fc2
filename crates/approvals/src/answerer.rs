//! Who may see a request, and who may say yes to it.

use std::sync::Arc;

use portico_config::CallRule;
use portico_protocol::{Caller, Via};

use crate::{Kind, Request};

/// Someone who looks at requests, by the way in which they have shown who they are.
#[derive(Clone, Copy)]
pub enum Answerer<'a> {
    /// A caller, at `/account` or in their client's dialog.
    Caller(&'a Caller),
    /// Whoever has logged in to the admin UI under this name.
    Admin(&'a str),
    /// Whoever runs `portico approvals`, and so can read the store.
    Operator,
}

impl Answerer<'_> {
    /// Their name in the journal. No caller can have the admin's or the operator's, since those have a colon.
    pub fn name(&self) -> String {
        match self {
            Self::Caller(caller) => caller.name().into(),
            Self::Admin(user) => format!("admin:{user}"),
            Self::Operator => "operator:shell".into(),
        }
    }

    /// Whether the call is their own.
    pub fn made(&self, request: &Request) -> bool {
        match self {
            Self::Caller(caller) => caller.lasting_name() == request.owner,
            // There is one admin, whose name may have changed since.
            Self::Admin(_) => request.via == Via::Admin,
            // The person behind a gateway on stdio is the one at this machine's shell.
            Self::Operator => matches!(request.via, Via::Command | Via::Stdio),
        }
    }

    /// Whether they may say yes. `rules` are those in force now, so an approver who has been removed is one no longer.
    pub fn may_grant(&self, request: &Request, rules: &[Arc<CallRule>]) -> bool {
        match (request.kind, self) {
            (Kind::Confirmation, _) => self.made(request),
            (Kind::Approval, _) if self.made(request) => false,
            (Kind::Approval, Self::Caller(caller)) => {
                rules.iter().any(|rule| rule.name == request.rule && rule.has_approver(caller))
            }
            (Kind::Approval, Self::Admin(_) | Self::Operator) => true,
        }
    }

    /// Whether they may see it with its arguments. Whoever may see a request may also say no to it.
    pub fn may_see(&self, request: &Request, rules: &[Arc<CallRule>]) -> bool {
        matches!(self, Self::Operator) || self.made(request) || self.may_grant(request, rules)
    }
}
