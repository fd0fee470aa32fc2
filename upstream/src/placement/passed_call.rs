//! A call without its parameters, as far as anything behind the router reads it.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use portico_protocol::{
    Call, CallSettings, CallerDetails, Capabilities, Client, Json, LogLevel, Method, Object, RequestId,
    Revision, Target, TaskSupport, Via,
};
use serde::{Deserialize, Serialize};

use super::key::InstanceKey;

#[derive(Serialize, Deserialize)]
pub struct PassedCall {
    pub key: InstanceKey,
    /// The key has only the caller's name and entry, since it is also sent to replicas that have no part in the call.
    #[serde(default, skip_serializing_if = "CallerDetails::is_empty")]
    details: CallerDetails,
    method: String,
    name: String,
    /// This, `meta` and `client_info` are JSON.
    asked_for: Option<String>,
    meta: String,
    client_info: Option<String>,
    revision: String,
    capabilities: u32,
    log_level: Option<LogLevel>,
    via: Via,
    request_id: String,
    wants_progress: bool,
    #[serde(default)]
    is_single_use: bool,
    #[serde(default)]
    task_support: TaskSupport,
    #[serde(default)]
    takes_task: bool,
    #[serde(default)]
    is_skill_file: bool,
    param_headers: Vec<(String, Vec<u8>)>,
}

impl PassedCall {
    pub fn new(call: &Call, target: &Target) -> Self {
        let text = |json: &Json| json.text().to_owned();
        // The other replica is not given the tool's schema, so the headers that it asks for are made here.
        let mirrored =
            target.mirrors.iter().filter_map(|it| Some((it.header.clone(), it.value(&call.params)?)));
        let headers = call.param_headers.iter().cloned().chain(mirrored);
        Self {
            key: InstanceKey::new(&target.upstream, &call.caller),
            details: call.caller.details().clone(),
            method: call.method.name().into(),
            name: target.name.clone(),
            asked_for: call.asked_for.as_ref().map(text),
            meta: text(&call.meta.to_json()),
            client_info: call.client.info.as_ref().map(text),
            revision: call.client.revision.name().into(),
            capabilities: call.client.capabilities.bits(),
            log_level: call.client.log_level,
            via: call.via,
            request_id: call.request_id.to_string(),
            wants_progress: call.wants_progress,
            is_single_use: call.is_single_use,
            task_support: target.task_support,
            takes_task: call.takes_task,
            is_skill_file: target.is_skill_file,
            param_headers: headers.map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect(),
        }
    }

    /// Returns `None` for a call that only a later release would understand.
    pub fn into_call(self, params: Object, settings: Arc<CallSettings>) -> Option<Call> {
        let InstanceKey { upstream, caller } = self.key;
        let caller = caller.with_details(self.details);
        let target = Ok(Arc::new(Target {
            task_support: self.task_support,
            is_skill_file: self.is_skill_file,
            ..Target::new(upstream, &self.name, settings)
        }));
        let request_id = RequestId::given(&self.request_id.parse().ok()?)?;
        let header = |(name, value)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        Some(Call {
            asked_for: self.asked_for.as_deref().and_then(Json::parse),
            params,
            meta: Json::parse(&self.meta)?.object()?,
            client: Client {
                revision: Revision::parse(&self.revision)?,
                capabilities: Capabilities::from_bits_truncate(self.capabilities),
                info: self.client_info.as_deref().and_then(Json::parse),
                log_level: self.log_level,
            },
            wants_progress: self.wants_progress,
            is_single_use: self.is_single_use,
            takes_task: self.takes_task,
            param_headers: self.param_headers.into_iter().filter_map(header).collect(),
            // The name was resolved and the policy applied where the call came in, so it needs no view.
            ..Call::new(Method::parse(&self.method)?, target, caller, Arc::default(), self.via, request_id)
        })
    }
}
