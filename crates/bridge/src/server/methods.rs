//! The requests that the bridge answers, in each era.

use portico_protocol::{
    Era, Json, ListKind, Message, Method, Object, Request, Revision, RpcError, Target, code, meta, printable,
    translate,
};

use super::session::Session;

const CAPABILITIES: Json = Json::literal(r#"{"tools":{"listChanged":true}}"#);

impl Session {
    /// A modern request names its revision. Any other has the one that `initialize` settles.
    pub fn revision_of(&self, Request { method, params, .. }: &Request) -> Result<Revision, RpcError> {
        let own = params.object("_meta").unwrap_or_default();
        let lacks = |what| RpcError::invalid_params(format_args!("{method:.100} needs \"{what}\""));
        let is_modern_only = matches!(&**method, "server/discover" | "subscriptions/listen");
        match own.string(meta::REVISION).map(|name| (Revision::parse(&name), name)) {
            Some((Some(Revision::MODERN), _)) => own
                .object(meta::CLIENT_CAPABILITIES)
                .map(|_| Revision::MODERN)
                .ok_or_else(|| lacks(meta::CLIENT_CAPABILITIES)),
            Some((known, name)) if known.is_none() || is_modern_only => Err(unsupported(&name)),
            None if is_modern_only => Err(lacks(meta::REVISION)),
            _ if method == "initialize" => {
                let proposed = params.string("protocolVersion").ok_or_else(|| lacks("protocolVersion"))?;
                let revision = Revision::parse(&proposed).unwrap_or(Revision::LAST_LEGACY);
                Ok(*self.negotiated.lock().insert(revision.min(Revision::LAST_LEGACY)))
            }
            _ => Ok(self.negotiated.lock().unwrap_or(Revision::LAST_LEGACY)),
        }
    }

    pub async fn answer(&self, request: &Request, revision: Revision) -> Result<Object, RpcError> {
        let (era, introduction) = (revision.era(), Object::new().with("capabilities", CAPABILITIES));
        let cacheable = |mut result| {
            if era == Era::Modern {
                translate::fill_cache_fields(&mut result);
            }
            result
        };
        let mut result = match (era, &*request.method) {
            (Era::Legacy, "initialize") => {
                introduction.with("protocolVersion", revision.name()).with("serverInfo", meta::IDENTITY)
            }
            (Era::Legacy, "ping") => Object::new(),
            (Era::Modern, "server/discover") => {
                cacheable(introduction.with("supportedVersions", supported()))
            }
            (Era::Modern, "subscriptions/listen") => self.listen(request).await?,
            (_, "tools/list") => cacheable(Object::new().with("tools", self.toolbox.exposition.list().await)),
            (Era::Modern, "tools/call") => self.toolbox.call(&request.params).await?,
            (Era::Legacy, "tools/call") => {
                let mut result = self.toolbox.call(&request.params).await?;
                // The gateway has wrapped whatever needs it, so no particular target is called for.
                translate::to_legacy(
                    &mut result,
                    Method::CallTool,
                    &Target::new(Target::GATEWAY.into(), "", Default::default()),
                    revision,
                );
                result
            }
            (_, method) => return Err(RpcError::method_not_found(method)),
        };
        if era == Era::Modern {
            translate::to_modern(&mut result);
        }
        Ok(result)
    }

    async fn listen(&self, Request { id, params, .. }: &Request) -> Result<Object, RpcError> {
        let wanted = params.object("notifications");
        let wanted =
            wanted.ok_or_else(|| RpcError::invalid_params("subscriptions/listen needs \"notifications\""))?;
        let (tools, mut changes) = (ListKind::Tools, self.toolbox.exposition.changes());
        let wants_tools = wanted.flag(tools.filter());
        let honoured = if wants_tools { Object::new().with(tools.filter(), true) } else { Object::new() };
        let tag = Object::new().with("_meta", Object::new().with(meta::SUBSCRIPTION_ID, id.clone()));

        let acknowledgement = tag.clone().with("notifications", honoured);
        self.send(&Message::notification("notifications/subscriptions/acknowledged", acknowledgement)).await;
        while let Some(Ok(())) = self.ended.run_until_cancelled(changes.changed()).await {
            if wants_tools {
                self.send(&Message::notification(tools.changed(), tag.clone())).await;
            }
        }
        Ok(tag)
    }
}

fn supported() -> Json {
    Json::of(&[Revision::MODERN.name()])
}

fn unsupported(requested: &str) -> RpcError {
    let requested = printable(requested, 100).to_string();
    let error =
        RpcError::new(code::UNSUPPORTED_REVISION, format_args!("Unsupported protocol version: {requested}"));
    error.with_data(Object::new().with("requested", requested).with("supported", supported()))
}
