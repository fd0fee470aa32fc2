//! The Skills extension. Each request becomes calls to the upstreams that have skills, so it meets every layer.

use std::{collections::BTreeMap, sync::Arc};

use futures_util::{future::join_all, stream};
use portico_protocol::{
    Answer, CallError, Era, Json, Method, Object, RpcError, Target, code, printable,
    redact::holds_marker,
    server::{ClientRequest, Outbound},
    translate,
};
use portico_upstream::{Skills, resolve};

use super::{
    client_call::{ClientCall, own_request},
    respond,
};
use crate::{admission::within_budget, context::RequestContext, session::Replies};

/// The cursor of each upstream that has more pages, as JSON.
type Cursors = BTreeMap<String, String>;

pub fn answer(context: RequestContext, request: ClientRequest, method: Method) -> Replies {
    Box::pin(stream::once(async move {
        let asking = Asking { context: &context, request: &request, method };
        let outcome = within_budget(&context, request.era(), asking.answer()).await;
        Outbound::One(respond(&context, &request, outcome))
    }))
}

struct Asking<'a> {
    context: &'a RequestContext,
    request: &'a ClientRequest,
    method: Method,
}

impl Asking<'_> {
    async fn answer(&self) -> Answer {
        let skills = Skills::new(self.context.lookup(self.request.era())).await;
        if self.method == Method::ListSkills { self.list(&skills).await } else { self.find(&skills).await }
    }

    async fn ask(&self, target: Result<Arc<Target>, CallError>, params: Object) -> Answer {
        let mut request = own_request(self.method, params, self.request.client.clone());
        request.id = self.request.id.clone();
        request.meta = self.request.meta.clone();
        let mut call = ClientCall::unnamed(self.context.clone(), request, self.method);
        let outcome = call.start_at(target).outcome().await;
        call.answer(outcome)
    }

    /// One page has one of each upstream's. An upstream that fails is left out, unless all do.
    async fn list(&self, skills: &Skills<'_>) -> Answer {
        let cursors = self.cursors()?;
        let mut targets = skills.at_each_upstream("");
        targets
            .retain(|target| cursors.as_ref().is_none_or(|cursors| cursors.contains_key(&*target.upstream)));
        let pages = join_all(targets.iter().map(|target| {
            let cursor = cursors.as_ref().and_then(|cursors| Json::parse(cursors.get(&*target.upstream)?));
            self.ask(
                Ok(Arc::clone(target)),
                cursor.map(|it| Object::new().with("cursor", it)).unwrap_or_default(),
            )
        }))
        .await;
        if let Some(Err(error)) = pages.first().filter(|_| pages.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut listed = Vec::new();
        let mut next = Cursors::new();
        for (target, page) in targets.iter().zip(&pages) {
            let Ok(page) = page else { continue };
            let entries = page.get("skills").and_then(Json::items).unwrap_or_default();
            // A client would discard a skill whose entry has been redacted, since it no longer matches its file.
            let intact = entries.iter().filter_map(Json::object).filter(|skill| !holds_marker(skill));
            listed.extend(intact.map(|skill| Json::from(skills.listed(&target.upstream, skill))));
            if let Some(cursor) = page.get("nextCursor").filter(|cursor| cursor.string().is_some()) {
                next.insert(target.upstream.to_string(), cursor.text().into());
            }
        }
        let mut result = Object::new().with("skills", Json::array(listed));
        if !next.is_empty() {
            result.set("nextCursor", self.context.gateway.signer.sign(&[self.method.name()], &next));
        }
        if self.request.era() == Era::Modern {
            let ttl_of = |page: &Answer| page.as_ref().ok()?.get("ttlMs")?.read::<u64>();
            result.set("ttlMs", pages.iter().map(ttl_of).min().flatten().unwrap_or(0));
            translate::fill_cache_fields(&mut result);
        }
        Ok(result)
    }

    fn cursors(&self) -> Result<Option<Cursors>, RpcError> {
        let Some(cursor) = self.request.params.get("cursor").filter(|cursor| **cursor != Json::NULL) else {
            return Ok(None);
        };
        let cursors =
            cursor.string().and_then(|it| self.context.gateway.signer.verify(&[self.method.name()], &it));
        cursors.map(Some).ok_or_else(|| RpcError::invalid_params("Invalid cursor"))
    }

    /// Gets a skill or reads a folder, from the first upstream that has it.
    async fn find(&self, skills: &Skills<'_>) -> Answer {
        let mut params = self.request.params.clone();
        let routed = resolve(&self.context.lookup(self.request.era()), self.method, &mut params).await.target;
        let Some(uri) = self.request.params.string("uri") else { return self.ask(routed, params).await };
        let candidates = skills.candidates(&uri, routed.ok());
        let unknown =
            RpcError::invalid_params(format_args!("Unknown skill or folder: {}", printable(&uri, 200)));
        if candidates.is_empty() {
            return self.ask(Err(CallError::Unknown(unknown)), params).await;
        }
        for target in candidates {
            params.set_ignoring_case("uri", target.name_json.clone());
            let mut result = match self.ask(Ok(Arc::clone(&target)), params.clone()).await {
                Err(error)
                    if matches!(
                        error.code(),
                        code::INVALID_PARAMS | code::METHOD_NOT_FOUND | code::RESOURCE_NOT_FOUND
                    ) =>
                {
                    continue;
                }
                // An upstream that is down may have it, so another's skill of the same URI must not stand in.
                answer => answer?,
            };
            match result.object("skill") {
                Some(skill) if holds_marker(&skill) => {
                    return Err(RpcError::new(
                        code::INTERNAL_ERROR,
                        "This skill is withheld: its entry holds a secret",
                    ));
                }
                Some(mut skill) => {
                    skills.found(&target, &uri, &mut skill);
                    result.set("skill", skill);
                }
                None => skills.found(&target, &uri, &mut result),
            }
            return Ok(result);
        }
        Err(unknown)
    }
}
