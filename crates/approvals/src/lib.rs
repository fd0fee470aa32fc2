//! The calls that wait for a person's consent, in the store, so that they outlive a process and every replica sees them.
//!
//! Nothing waits in memory. A call that needs a person is refused, and leaves a [`Request`]. Once that has its answer,
//! the same call takes the answer away with it.
//!
//! ```
//! use portico_approvals::{Answerer, Approvals, Kind, ProposedCall, Standing};
//! use portico_protocol::{Caller, Json};
//!
//! # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
//! # let folder = tempfile::tempdir().unwrap();
//! let approvals = Approvals::new(portico_store::Store::local(folder.path(), None));
//! let ada = Caller::new("ada");
//! let call = ProposedCall::example(&ada, Kind::Confirmation, Json::literal(r#"{"path": "/a"}"#));
//!
//! let (Standing::Asked(request), _) = approvals.present(&call).await.unwrap() else { panic!() };
//! approvals.answer(&request.id, &Answerer::Caller(&ada), true, &[]).await.unwrap();
//! assert!(matches!(approvals.present(&call).await, Ok((Standing::Granted(_), _))));
//! assert!(matches!(approvals.present(&call).await, Ok((Standing::Asked(_), _))));
//! # });
//! ```

mod answerer;
mod approvals;
mod request;
#[cfg(test)]
mod tests;

pub use self::{
    answerer::Answerer,
    approvals::{ApprovalError, Approvals, Standing},
    request::{Answer, Kind, ProposedCall, Request},
};
