//! Profiles, which narrow what a caller may use, and roles, which add to it.

mod audience;
mod narrowing;
mod operating;
mod roles;

use serde_json::{Value, json};

use crate::{
    fixture::{Fixture, Script},
    harness::{Client, Gateway, Profile, entry, merged, token},
};

/// The profile `support` has `docs` and the `get_*` tools of `crm`. All that is outside it has `hidden` in its name.
/// `ada` is unrestricted, `bob` may use only `crm/get_deal` and `hidden`, and `eve` only `hidden`.
struct Setup {
    docs: Fixture,
    crm: Fixture,
    hidden: Fixture,
}

impl Setup {
    async fn new() -> Self {
        let instructed = |name, text| Script { instructions: Some(text), ..Script::remote(name) };
        Self {
            docs: instructed("docs", "Read the docs.").start().await,
            crm: Script::remote("crm")
                .tools(&["get_deal", "get_user", "get_hidden", "put_hidden"])
                .start()
                .await,
            hidden: instructed("hidden", "Keep it hidden.").start().await,
        }
    }

    /// The configuration, with changes to the profile.
    fn config(&self, changes: Value) -> Value {
        let support = json!({"name": "support", "allow": ["docs", "crm/get_*"], "deny": ["crm/get_hidden"]});
        let upstreams =
            [&self.docs, &self.crm, &self.hidden].map(|fixture| fixture.with(json!({"instance": "shared"})));
        json!({
            "clients": [
                entry("ada", json!({})),
                entry("bob", json!({"allow": ["crm/get_deal", "hidden"]})),
                entry("eve", json!({"allow": ["hidden"]})),
            ],
            "profiles": [merged(support, changes)],
            "upstreams": upstreams,
        })
    }

    fn assert_untouched(&self) {
        for method in
            ["tools/call", "prompts/get", "resources/read", "resources/subscribe", "completion/complete"]
        {
            assert!(self.crm.got(method).is_empty() && self.hidden.got(method).is_empty(), "{method}");
        }
    }
}

const SUPPORT_TOOLS: [&str; 3] = ["docs__run", "crm__get_deal", "crm__get_user"];

/// A caller's client of `/mcp/<name>`.
async fn client_at(gateway: &Gateway, name: &str, caller: &str, era: Profile) -> Client {
    Client::over_http(gateway.endpoint(&format!("/mcp/{name}")).with_bearer(&token(caller)), era).await
}
