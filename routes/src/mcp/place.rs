//! A request's place among all those in flight.

use std::sync::Arc;

use futures_util::FutureExt;
use portico_protocol::{CallError, Era, LimitExceeded, Method, Object, RpcError, View};
use portico_runtime::{Budget, CallPermit, Charge};
use portico_upstream::{Resolved, resolve};

use super::Peer;

/// What a call holds of the gateway's budget, also while it is parked or after its client has left.
pub struct Place {
    _call: CallPermit,
    _body: Option<Arc<Charge>>,
}

impl Peer {
    pub fn budget(&self) -> &Budget {
        &self.gateway.budget
    }

    /// A place for a request, given the upstream that it is for if it has one.
    pub fn place(&self, upstream: Option<&Arc<str>>) -> Result<Place, LimitExceeded> {
        self.place_after(self.budget().admit(self.caller()), upstream, 0)
    }

    fn place_after(
        &self,
        mut verdict: Result<CallPermit, LimitExceeded>,
        upstream: Option<&Arc<str>>,
        bytes: usize,
    ) -> Result<Place, LimitExceeded> {
        if let Some(upstream) = upstream {
            verdict = self.budget().admit_to(upstream, self.caller(), verdict);
            // Room has to be kept only if there is another upstream to use it.
            if bytes > Budget::SMALL && self.gateway.current().config.upstreams.len() > 1 {
                verdict = self.budget().admit_large_request(upstream, self.caller(), bytes, verdict?);
            }
        }
        Ok(Place { _call: verdict?, _body: self.body.clone() })
    }

    /// Resolves a call's name, and finds it a place. Only a call that has one may wait for an upstream to start.
    ///
    /// A call with no place is resolved all the same if that takes no waiting, since it may be the answer that
    /// another call is waiting for. Otherwise it is for the caller of this to refuse it.
    pub(super) async fn enter(
        &self,
        era: Era,
        method: Method,
        params: &mut Object,
    ) -> (Result<Place, LimitExceeded>, Arc<View>, Resolved) {
        let lookup = self.lookup(era);
        let verdict = self.budget().admit(self.caller());
        let resolved = match &verdict {
            Ok(_) => resolve(&lookup, method, params).await,
            Err(refusal) => {
                let asked_for = params.get(method.subject()).cloned();
                let refused = Resolved { target: Err(refusal.clone().into()), asked_for, direct: true };
                resolve(&lookup, method, params).now_or_never().unwrap_or(refused)
            }
        };
        let upstream = resolved.target.as_ref().ok().map(|target| &target.upstream);
        let bytes = self.body.as_ref().map_or(0, |_| params.size());
        (self.place_after(verdict, upstream, bytes), lookup.into_view(), resolved)
    }

    /// One of the gateway's own answers. It needs a place only if it has to wait, and room only if it is large.
    pub(super) async fn within_budget(
        &self,
        era: Era,
        answer: impl Future<Output = Result<Object, RpcError>>,
    ) -> Result<Object, RpcError> {
        let (mut answer, refused) =
            (std::pin::pin!(answer), |refusal| CallError::Limited(refusal).into_rpc(era));
        let result = match answer.as_mut().now_or_never() {
            Some(outcome) => outcome?,
            None => {
                let _place = self.place(None).map_err(refused)?;
                answer.await?
            }
        };
        if result.size() > Budget::SMALL {
            self.budget().admit_reply(self.caller()).map_err(refused)?;
        }
        Ok(result)
    }
}
